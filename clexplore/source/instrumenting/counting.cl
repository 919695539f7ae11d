// Work-items count in private variables. Most end with the same counts, so the host says what to
// expect, and only one that differs tells its warp's tally.

$APART void $tell(volatile __global uint *tally, ulong count) {
    uint low = count, high = count >> 32;
    atomic_add(tally, count ? 1 : 0x10001);
    if (!count) return;
    high += atomic_add(tally + 1, low) + low < low;
    if (high) atomic_add(tally + 2, high);
    low = min(count, (ulong)UINT_MAX);
    if (tally[3] < low) atomic_max(tally + 3, low);
}

$INLINE ulong $warp($CONTEXT) { return $context->group * $WARPS_IN_GROUP + $context->item / 32; }
