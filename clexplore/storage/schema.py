"""The saved format: for each record, the keys that a file holds.

A key is also the attribute's name, unless it is written `key=attribute`. So renaming a field
changes only what follows the `=`, and never the files. A key that is added needs a default.
"""

from clexplore.model import (
    check,
    comparison,
    errors,
    findings,
    inspection,
    lines,
    program,
    sweep,
    timing,
    trace,
)
from clexplore.model.device import Device
from clexplore.model.footprint import Footprint, Sketch
from clexplore.model.launch import ImageFormat, Sampler
from clexplore.model.ndrange import NDRange
from clexplore.model.recording import KeptArgument, KeptLaunch, KernelSource, Recording
from clexplore.model.run import Run

FORMAT = 1

KEYS: dict[type, str] = {
    Run: """kernel_name device ndrange source_hash timing outputs findings printed params
        verifications events overheads work warnings notes shown comparison check watch timeline
        traffic lines roofline code in_flags trace is_sequence parts footprint complete""",
    sweep.Sweep: """kernel_name device source_hash rows axes problem_axes verified untried
        duration_s notes comparison first in_flags footprint interrupted search seed resumed
        checked""",
    sweep.Row: """params status timing reason problem tied differs work events explanation
        skips_work macros turn device doubt is_unchecked""",
    Device: """name kind vendor platform family driver version compute_units clock_mhz
        max_work_group_size max_work_item_sizes local_mem_bytes constant_mem_bytes global_mem_bytes
        max_alloc_bytes cache_bytes timer_resolution_ns address_bits non_uniform_groups extensions
        max_image2d max_image3d compute_capability position has_int64 tick_ns""",
    NDRange: "global_size local_size offset requested_size",
    errors.Explanation: "problem remedies lists_source",
    program.Excerpt: "line text file column",
    program.Diagnostic: "severity message excerpt hint",
    timing.Timing: "median_ns interval_ns samples_ns resolution_ns stopped wall_ns cold is_by_host",
    timing.Event: "kind name queued_ns submitted_ns start_ns end_ns nbytes",
    timing.Overheads: "build_ns first_launch_ns upload_ns download_ns",
    timing.Work: "bytes flops python_ns",
    trace.Trace: "activities which start_ns end_ns",
    trace.Activity: "kind name queue ndrange nbytes origin variant",
    Recording: """title wall_ns trace devices findings cautions kept unkept limit_bytes error
        is_data_left_out in_flags""",
    KeptLaunch: "step source ndrange arguments data",
    KernelSource: "name text options folder pasted",
    KeptArgument: "kind place offset nbytes image sampler",
    ImageFormat: "order channel_type size",
    Sampler: "normalized addressing filter",
    findings.Finding: "kind line message remedy excerpts step",
    findings.Difference: "index got expected",
    findings.Verification: """subject passed message wrong shape differences where only_unwritten
        is_partial largest is_unsure""",
    findings.LargestError: "ulps relative absolute typical_ulps",
    comparison.Comparison: "contenders interleaved in_flags gate",
    comparison.Gate: "percent noise_percent passed",
    comparison.Contender: """label device timing speedup ok outputs_agree about_outputs elements
        figures""",
    comparison.Speedup: "ratio interval verdict difference doubt",
    Footprint: "inputs outputs work_items source strides arguments macros steps",
    Sketch: "name shape size nbytes used span digest before rtol sums magnitudes extremes",
    check.Check: "ndrange faults coverage simulated seconds is_replay checkers outputs",
    check.Fault: "finding groups roles",
    check.Role: "label local_ids",
    check.Coverage: "subject groups limit is_extra",
    check.Watch: "work_item group local_id steps total_steps failure cautions remedy",
    check.Step: "number excerpt kind subject value",
    inspection.Timeline: """unavailable unit start_ns end_ns num_groups units lanes clock straggler
        overhead overhead_interval outputs notes""",
    inspection.Unit: "groups busy_ns done_ns resident",
    inspection.Straggler: "group duration_ns typical_ns delay_ns",
    inspection.Traffic: """unavailable accesses buffers flops sampled_items total_items uncounted
        notes""",
    inspection.Access: """buffer space kind expression excerpt count bytes requests steps
        fewest_steps items offsets first most workers""",
    inspection.BufferTraffic: "name space size read_bytes written_bytes excess",
    lines.Lines: "unavailable rows source marks uncounted notes",
    lines.Line: """line file executions read_bytes written_bytes operations lane_use
        is_lane_use_estimated assembly most workers""",
    lines.Mark: "kind excerpt evidence",
    inspection.Roofline: "unavailable ceilings time_ns bytes flops is_double notes",
    inspection.Ceilings: """bandwidth flops double_flops upload download empty_kernel_ns launch_ns
        measured_on measuring_ns was_busy""",
    inspection.Amount: "value source",
    inspection.Code: """unavailable log options binary_bytes language assembly registers
        spill_store_bytes spill_load_bytes local_mem_bytes private_mem_bytes occupancy build_ns
        first_launch_ns later_launch_ns notes""",
    inspection.Occupancy: "allowed warps_in_group most_warps",
}
DERIVED: dict[type, tuple[str, ...]] = {
    Run: ("ok",),
    sweep.Sweep: ("ok", "complete", "space_size"),
    comparison.Comparison: ("same_problem", "outputs_agree"),
    NDRange: ("num_groups",),
    Recording: ("shares", "kernels", "transfers"),
}
"""Written for other readers of the JSON, and ignored on the way back."""


def attributes(kind: type) -> dict[str, str]:
    """Each key of a record, with the attribute that it is for."""
    return {word.partition("=")[0]: word.rpartition("=")[2] for word in KEYS[kind].split()}
