// The diary of one work-item: two counts, then its first entries, then a ring of its last ones.

$APART void $write_down(__global ulong *diary, uint site, uint is_step,
                        __private const uchar *bytes, uint size) {
    ulong count = diary[0]++;
    __global ulong *entry = diary + 2 + $ENTRY_WORDS * (count < $KEPT ? count : $KEPT + count % $KEPT);
    entry[0] = site;
    entry[1] = diary[1] += is_step;
    for (uint at = 0; at < size && at < 8 * ($ENTRY_WORDS - 2); at++)
        ((__global uchar *)(entry + 2))[at] = bytes[at];
}

$INLINE bool $is_watched($CONTEXT) {
    return $who($context) == $context->watched && !$context->away;
}
