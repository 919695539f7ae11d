// Reports, the guards of accesses, and the votes that guard barriers.

#define $FENCES (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE | $IMAGE_FENCE)

// Every work-item reports each kind of fault at each site once. All are counted, and the first
// so many are kept, as is any that comes from an earlier work-item than those before it.
$APART void $log_fault(volatile __global uint *counts, __global ulong *log, uint site, uint kind,
                       uint array, ulong who, long offset, ulong extent, ulong detail) {
    volatile __global uint *own = counts + $HEADER + 2 * (site * $KINDS + kind);
    uint before = atomic_inc(own), rank = ~(uint)min(who, (ulong)UINT_MAX - 1);
    bool is_earliest = own[1] < rank && atomic_max(own + 1, rank) < rank;
    if (before && (counts[$LOGGED] >= $MOST_LOGGED || (before >= $MOST_AT_A_SITE && !is_earliest)))
        return;
    uint at = atomic_inc(counts + $LOGGED);
    if (at >= $LOG_LENGTH) return;
    log += 5 * at;
    log[0] = site | (ulong)kind << 24 | (ulong)array << 32;
    log[1] = who;
    log[2] = offset;
    log[3] = extent;
    log[4] = detail;
}

$INLINE ulong $who($CONTEXT) { return $context->group << $ITEM_BITS | $context->item; }

$INLINE void $report($CONTEXT, uint site, uint kind, uint array, long offset, ulong extent,
                     ulong detail) {
    ulong bit = 1UL << ((site + 23 * kind) & 63);
    if (!($context->reported & bit))
        $log_fault($context->counts, $context->log, site, kind, array, $who($context), offset,
                   extent, detail);
    $context->reported |= bit;
}

// It is not a fault, but the site was not checked.
$INLINE void $doubt($CONTEXT, uint site) {
    $context->counts[$HEADER + 2 * (site * $KINDS + $DOUBT)] = 1;
}

// Other work-items can tell a pointer's array only while it is inside.
$INLINE void $share($CONTEXT, uint site, $Array array, ulong pointer) {
    if ($FINDS && pointer && pointer - array.base >= array.size) $doubt($context, site);
}

$INLINE long $within_reach(long index, uint index_bytes, ulong element_bytes) {
    long most = $FARTHEST_BYTES / element_bytes + 1;
    return index_bytes <= 4 ? index : index > most ? most : index < -most ? -most : index;
}

// The site is 0 for a call whose value is not used.
$INLINE void $take_result($CONTEXT, uint site) {
    if (site && $context->unreturned)
        $report($context, site, $UNRETURNED, 0, 0, 0, $context->unreturned);
    $context->unreturned = 0;
}

// The pixel that a sampler finds at a coordinate, or -1. A linear one may touch the far edge.
$INLINE int $pixel_along(float at, int length, uint sampling) {
    if (sampling & $NORMALIZED) at *= length;
    if ((sampling & $LINEAR) && at == length) return length - 1;
    return at >= 0 && at < length ? (int)at : -1;
}

$INLINE bool $in_range($CONTEXT, uint site, long index, ulong extent) {
    if (__builtin_expect((ulong)index < extent, 1)) return true;
    $context->strays++;
    $report($context, site, $INDEX, 0, index, extent, 0);
    return false;
}

$INLINE bool $inside($CONTEXT, uint site, $Array array, ulong address, ulong size, ulong pointer,
                     ulong alignment) {
    ulong offset = address - array.base, room = array.size < size ? 0 : array.size - size + 1;
    bool is_aligned = !((pointer - array.base) & (alignment - 1));
#if $FINDS
    if (array.how == $UNPLACED || (array.how == $GUESSED && offset < room)) $doubt($context, site);
#endif
    if (__builtin_expect((offset < room) & is_aligned, 1)) return true;
    $context->strays++;
#if $FINDS
    if (array.how == $UNPLACED) return false;
#endif
    $report($context, site, offset < room ? $MISALIGNED : $OUTSIDE, array.id, offset, array.size,
            size);
    return false;
}

// A loop that looks for a value may never end once its reads are suppressed.
$INLINE bool $gives_up($CONTEXT) { return $context->strays > 4096; }

// A group has two ballots, used in turn, so one barrier is enough for each vote. A mark counts
// only if it has the vote's number, so none needs clearing.
$INLINE volatile __global ulong *$ballot($CONTEXT) {
    return $context->ballots + 4 * $context->group + 2 * (++$context->votes & 1);
}

// After a divergence a loop may never end, so then nobody goes on.
$INLINE bool $anyone($CONTEXT, bool does) {
    volatile __global ulong *ballot = $ballot($context);
    if (does && !$context->has_diverged) ballot[0] = $context->votes;
    barrier($FENCES);
    return ballot[0] == $context->votes;
}

$INLINE void $arrive($CONTEXT, uint site) {
    volatile __global ulong *ballot = $ballot($context);
    ballot[$context->away != 0] = (ulong)$context->away << 32 | $context->votes;
    barrier($FENCES);
    ulong present = ballot[0], absent = ballot[1];
    if (present != $context->votes || (uint)absent != $context->votes) return;
    if (!$context->away && !$context->has_waited) {
        $report($context, site, $DIVERGENCE, 0, 0, 0, absent >> 32);
        $context->has_waited = true;
    }
    $context->has_diverged = true;
}

$INLINE void $agree($CONTEXT, uint site, ulong value) {
    volatile __global ulong *ballot = $ballot($context);
    value |= 1UL << 63; // So it is never taken for a mark.
    if ($context->item == 0) ballot[0] = value;
    barrier($FENCES);
    if (ballot[0] != value && !$context->away && !$context->has_diverged)
        $report($context, site, $DISAGREEMENT, 0, 0, 0, 0);
}

$INLINE void $pass($CONTEXT, uint flags) {
    $context->local_epoch += !$context->away && (flags & CLK_LOCAL_MEM_FENCE);
    $context->global_epoch += !$context->away && (flags & CLK_GLOBAL_MEM_FENCE);
    $context->image_epoch += !$context->away && (flags & $IMAGE_FENCE);
}

// A short table is gone through whole, so that the loop unrolls.
#define $EACH_COPY(n) for (int n = 0; n < ($COPIES <= $FEW_COPIES ? $COPIES : $context->most_copies); n++)

$INLINE $Side $side(uint site, $Array array, ulong address, uint writes) {
    $Side side = {address - array.base, array.id, site, writes};
    return side;
}

// An asynchronous copy is made at once, but counts as under way until its own event is waited for.
$INLINE int $start_copy($CONTEXT, uint site, $Side near, $Side far, uint size, ulong count,
                        ulong stride, int event) {
    if ($context->away) return event;
    if (!event) event = ++$context->events;
    for (int n = 0; n < $COPIES; n++) {
        if ($context->copies[n].event) continue;
        $Copy copy = {near, far, count, stride, size, event};
        $context->copies[n] = copy;
        $context->most_copies = max($context->most_copies, n + 1);
        return event;
    }
    $doubt($context, site);
    return event;
}

$INLINE void $await($CONTEXT, int event) {
    if ($context->away) return;
    bool is_busy = false;
    $EACH_COPY(n) {
        if ($context->copies[n].event == event) $context->copies[n].event = 0;
        is_busy |= $context->copies[n].event != 0;
    }
    if (!is_busy) $context->unwaited = 0;
}
