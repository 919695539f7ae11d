"""Compiles programs and reads their kernels' signatures."""

import contextlib
import os
import time
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from clexplore.engine.protocol import Code, Compiled
from clexplore.engine.worker import quirks
from clexplore.engine.worker.devices import Connection
from clexplore.model.signature import AddressSpace, Parameter, Signature

_ARGUMENT_INFO = "-cl-kernel-arg-info"
_SPACES: dict[Any, AddressSpace] = {
    cl.kernel_arg_address_qualifier.GLOBAL: "global",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "local",
}


@dataclass(frozen=True)
class LoadedProgram:
    handle: Any
    kernels: dict[str, cl.Kernel]
    report: Compiled


def load(connection: Connection, code: Code, binary: bytes | None = None) -> LoadedProgram:
    started = time.perf_counter_ns()
    ask_names = not os.environ.get("CLEXPLORE_NO_ARGUMENT_INFO")
    built = False
    if binary is not None:
        # A driver may refuse even its own binary, which says nothing about the source.
        with contextlib.suppress(cl.Error):
            handle, built, log = _compile(connection, code, binary, ask_names)
    if not built:
        handle, built, log = _compile(connection, code, None, ask_names)
    if not built and ask_names and quirks.retry_without_argument_info(connection.device, log):
        ask_names = False
        handle, built, log = _compile(connection, code, None, ask_names)
    if not built:
        return LoadedProgram(handle, {}, Compiled(log, None, 0))
    has_kernels = handle.get_info(cl.program_info.NUM_KERNELS)
    kernels = (
        {quirks.own_name(kernel.function_name): kernel for kernel in handle.all_kernels()}
        if has_kernels
        else {}
    )
    signatures = tuple(_signature(connection, kernel, ask_names) for kernel in kernels.values())
    return LoadedProgram(
        handle, kernels, Compiled(log, signatures, time.perf_counter_ns() - started)
    )


def _compile(
    connection: Connection, code: Code, binary: bytes | None, ask_names: bool
) -> tuple[Any, bool, str]:
    # pyopencl's public Program adds an -I of its own, which PoCL rejects if the environment's
    # path has a space, and hides the log of a failed build. This is the plain handle below it.
    create: Any = cl._cl._Program
    if binary is None:
        handle = create(connection.context, code.text + "\n")
    else:
        handle = create(connection.context, [connection.handle], [binary])
    options = " ".join([*code.options, *([_ARGUMENT_INFO] if ask_names else [])])
    try:
        handle._build(options.encode(), [connection.handle])
        built = True
    except cl.Error:
        built = False
    log = handle.get_build_info(connection.handle, cl.program_build_info.LOG)
    return handle, built, quirks.own_name(log)


def _signature(connection: Connection, kernel: cl.Kernel, ask_names: bool) -> Signature:
    def limit(name: str) -> Any:
        query = getattr(cl.kernel_work_group_info, name)
        return kernel.get_work_group_info(query, connection.handle)

    required = tuple(limit("COMPILE_WORK_GROUP_SIZE"))
    return Signature(
        name=quirks.own_name(kernel.function_name),
        parameters=tuple(_parameter(kernel, i, ask_names) for i in range(kernel.num_args)),
        max_group_size=quirks.max_group_size(connection.device, limit("WORK_GROUP_SIZE")),
        reported_group_size=limit("WORK_GROUP_SIZE"),
        preferred_multiple=max(limit("PREFERRED_WORK_GROUP_SIZE_MULTIPLE"), 1),
        required_local_size=required if any(required) else None,
        local_mem_bytes=limit("LOCAL_MEM_SIZE"),
        private_mem_bytes=limit("PRIVATE_MEM_SIZE"),
    )


def _parameter(kernel: cl.Kernel, index: int, ask_names: bool) -> Parameter:
    def info(name: str) -> Any:
        return kernel.get_arg_info(index, getattr(cl.kernel_arg_info, name))

    try:
        name = quirks.own_name(info("NAME")) if ask_names else ""
    except cl.Error:
        name = ""
    if not name:
        return Parameter("", "", "private", is_pointer=False)
    spelling = quirks.type_spelling(info("TYPE_NAME"))
    space = _SPACES.get(info("ADDRESS_QUALIFIER"), "private")
    qualifiers = info("TYPE_QUALIFIER")
    if qualifiers & cl.kernel_arg_type_qualifier.PIPE:
        spelling = f"pipe {spelling}"
    is_read_only_image = info("ACCESS_QUALIFIER") == cl.kernel_arg_access_qualifier.READ_ONLY
    is_const = bool(qualifiers & cl.kernel_arg_type_qualifier.CONST) or space == "constant"
    is_handle = info("ACCESS_QUALIFIER") != cl.kernel_arg_access_qualifier.NONE
    return Parameter(
        name,
        spelling,
        space,
        # A typedef can hide the star, but only a pointer has an address space.
        is_pointer=space != "private" and not is_handle,
        read_only=is_const or is_read_only_image,
    )
