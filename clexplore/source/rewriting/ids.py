"""Lets part of an NDRange run while every work-item function still gives its true value.

Macros redirect the calls, so they reach helper functions and the user's own macros too. Names
start with two underscores, which C reserves, so that no macro of the user's can change them.
"""

from collections.abc import Mapping, Sequence

from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.program import Program


def for_pieces(program: Program, whole: NDRange) -> Program:
    """For launches of any box of `whole`'s groups, placed there by a global offset."""
    assert whole.local_size
    skipped = f"(get_global_offset(__d) - {_pick(whole.offset, 0)}) / {_pick(whole.local_size, 1)}"
    return with_prelude(program, _prelude(whole, {"group_id": f"get_group_id(__d) + {skipped}"}))


def for_zero_offset(program: Program, whole: NDRange) -> Program:
    """For a launch of all of `whole`'s groups that leaves its offset out."""
    body = f"get_global_id(__d) + {_pick(whole.offset, 0)}"
    return with_prelude(program, _prelude(whole, {"global_id": body}))


def for_groups(program: Program, whole: NDRange, groups: Sequence[Shape]) -> Program:
    """For one launch, with no offset, whose nth group along dimension 0 plays `groups[n]`."""
    assert whole.local_size
    rank = whole.dimensions
    numbers = ", ".join(f"{index}UL" for group in groups for index in group)
    group = f"(__d < {rank} ? __clexplore_groups[get_group_id(0) * {rank} + __d] : 0)"
    start = f" + {_pick(whole.offset, 0)}" if any(whole.offset) else ""
    bodies = {
        "group_id": group,
        "global_id": f"{group} * {_pick(whole.local_size, 1)} + get_local_id(__d){start}",
    }
    table = f"__constant ulong __clexplore_groups[] = {{{numbers}}};"
    return with_prelude(program, f"{table}\n{_prelude(whole, bodies)}")


def with_prelude(program: Program, prelude: str) -> Program:
    """`__LINE__`, and the lines in Oclgrind's reports, stay those of `program`."""
    return program.wrapped(before=f"{prelude}\n#line 1")


def _pick(values: Shape, beyond: int) -> str:
    """C for `values[__d]`."""
    return f"({''.join(f'__d == {d} ? {value}UL : ' for d, value in enumerate(values))}{beyond}UL)"


def _prelude(whole: NDRange, bodies: Mapping[str, str]) -> str:
    assert whole.num_groups
    bodies = {
        **bodies,
        "num_groups": _pick(whole.num_groups, 1),
        "global_size": _pick(whole.global_size, 1),
        "global_offset": _pick(whole.offset, 0),
    }
    linear = "0"
    for d in reversed(range(whole.dimensions)):
        linear = f"({linear}) * {whole.global_size[d]}UL + get_global_id({d}) - {whole.offset[d]}UL"
    return "\n".join(
        [
            # OpenCL C 1.1 has no `static`.
            *(
                f"__attribute__((__always_inline__)) size_t __clexplore_{name}(uint __d) "
                f"{{ return {body}; }}"
                for name, body in bodies.items()
            ),
            *(f"#undef get_{name}\n#define get_{name} __clexplore_{name}" for name in bodies),
            # Before 2.0 the name is free, and some programs define it themselves.
            "#if __OPENCL_C_VERSION__ >= 200",
            "#undef get_global_linear_id",
            f"#define get_global_linear_id() ((size_t)({linear}))",
            "#endif",
        ]
    )
