"""How many work-groups fit on one compute unit of an NVIDIA GPU."""

from clexplore.model.inspection import WARP, Occupancy

# By compute capability: the warps, groups and KiB of local memory that one unit holds.
_UNITS = {
    (5, 0): (64, 32, 64),
    (5, 2): (64, 32, 96),
    (5, 3): (64, 32, 64),
    (6, 0): (64, 32, 64),
    (6, 1): (64, 32, 96),
    (6, 2): (64, 32, 64),
    (7, 0): (64, 32, 96),
    (7, 2): (64, 32, 96),
    (7, 5): (32, 16, 64),
    (8, 0): (64, 32, 164),
    (8, 6): (48, 16, 100),
    (8, 7): (48, 16, 164),
    (8, 9): (48, 24, 100),
    (9, 0): (64, 32, 228),
    (10, 0): (64, 32, 228),
    (10, 1): (48, 24, 228),
    (10, 3): (64, 32, 228),
    (11, 0): (48, 24, 228),
    (12, 0): (48, 24, 100),
    (12, 1): (48, 24, 100),
}
_REGISTERS = 65536


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _warps_by_registers(registers: int, schedulers: int) -> int:
    # A warp takes its registers 256 at a time, all from the file of one scheduler.
    return _REGISTERS // schedulers // _round_up(max(registers, 1) * WARP, 256) * schedulers


def occupancy(
    capability: tuple[int, ...], group_size: int, registers: int, local_bytes: int
) -> Occupancy | None:
    """None for a GPU that is not in the table."""
    if capability not in _UNITS:
        return None
    most_warps, most_groups, local_kib = _UNITS[capability[0], capability[1]]
    warps = _round_up(group_size, WARP) // WARP
    fitting = _warps_by_registers(registers, 4)
    if capability == (6, 0) and fitting >= warps:
        # It has two schedulers, but refuses a group that the other Pascals could not hold.
        fitting = _warps_by_registers(registers, 2)
    allowed = {
        "work-items": most_warps // warps,
        "registers": fitting // warps,
        "group slots": most_groups,
    }
    if local_bytes:
        # Since Ampere the driver keeps 1 KiB of each group's local memory for itself.
        reserved, step = (1024, 128) if capability >= (8, 0) else (0, 256)
        allowed["local memory"] = local_kib * 1024 // _round_up(local_bytes + reserved, step)
    return Occupancy(allowed, warps, most_warps)
