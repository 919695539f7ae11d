// Logs a sample of each site's requests. The sample goes by warp and turn, so it holds whole ones.
// For each site, `plan` has the sample's mask, and the warp that starts the site's picture.

$APART void $log_access(volatile __global uint *taken, __global ulong *log, ulong head, ulong who,
                        uint turn, long offset, int place_in_picture) {
    uint is_pictured = place_in_picture >= 0 && taken[1 + place_in_picture]++ < $PICTURED_TURNS;
    if (!(head & 1) && !is_pictured) return;
    uint at = taken[0] < $LOG_LENGTH ? atomic_inc(taken) : $LOG_LENGTH;
    if (at >= $LOG_LENGTH) return;
    log += 4 * at;
    log[0] = head | is_pictured << 1;
    log[1] = who;
    log[2] = turn;
    log[3] = offset;
}

$INLINE void $trace($CONTEXT, uint site, uint turn, $Array array, ulong address, ulong size) {
    ulong warp = $warp($context), past = warp - $context->plan[2 * site + 1];
    uint mixed = ((uint)warp * 0x9E3779B1u + turn) * 0x85EBCA6Bu;
    uint is_sampled = !((mixed ^ mixed >> 15) * 0xC2B2AE35u & (uint)$context->plan[2 * site]);
    if (is_sampled || past < 2)
        $log_access($context->taken, $context->log, size << 40 | (ulong)array.id << 24 | site << 2 | is_sampled,
                    $context->group << 16 | $context->item, turn, address - array.base,
                    past < 2 ? 64 * site + 32 * (int)past + $context->item % 32 : -1);
}
