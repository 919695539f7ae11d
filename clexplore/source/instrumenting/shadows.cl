// Finds races and unset elements. Each cell of up to 4 bytes has one word of shadow, which sums
// up all accesses to it so far, so what is found does not depend on their order:
//
//   NOW      the kinds of access since the group's last barrier, and whether MANY made them
//   EVER     the kinds in all, and whether several GROUPS made them
//   SET      it holds a value
//   a slice of the last value written, since writers that agree do not race
//   the epoch, which counts barriers; and a witness: a site and a work-item
//
// A read just before an atomic that tests the value again has no kind, so only writes clash with it.

#if !$LOCKS
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

enum { $READ = 1, $WRITE = 2, $ATOMIC = 4, $NOW = 7, $MANY = 8, $EVER = 0x70, $GROUPS = 0x80 };
enum { $SET = 0x100, $LOCKED = 0x200, $CLASHES = $MANY };
enum { $KEEPS, $SETS, $CLEARS };

#define $MASK(first, end) ((1UL << (end)) - (1UL << (first)))
#define $SITE_MASK $MASK($SITE_AT, $VALUE_AT)
#define $VALUE_MASK $MASK($VALUE_AT, $EPOCH_AT)
#define $EPOCH_MASK $MASK($EPOCH_AT, $WHO_AT)
#define $WITNESS_MASK ($SITE_MASK | ~0UL << $WHO_AT)

$INLINE bool $is_foreign(ulong old, ulong mine) {
    return (old & $GROUPS) || (old ^ mine) >> ($WHO_AT + $ITEM_BITS);
}

$INLINE uint $rank(uint kinds) { return kinds & $WRITE ? 8 : kinds; }

$INLINE ulong $next(ulong old, ulong mine, uint sets) {
    uint kinds = mine & $NOW;
    ulong set = sets == $KEEPS ? old & $SET : sets == $SETS ? $SET : 0;
    if (!(old & $SITE_MASK)) return mine | kinds << 4 | set;
    ulong next = (old & ~(ulong)$SET) | set | kinds << 4 | kinds;
    bool is_foreign = $is_foreign(old, mine);
    bool is_later = !is_foreign && ((old ^ mine) & $EPOCH_MASK);
    if (is_later) next = (next & ($EVER | $SET | $VALUE_MASK)) | (mine & ~$VALUE_MASK);
    else if (is_foreign) next |= $GROUPS;
    else if ((mine & $MANY) || (old ^ mine) >> $WHO_AT) next |= $MANY;
    if ($rank(kinds) > $rank(old & $NOW)) next = (next & ~$WITNESS_MASK) | (mine & $WITNESS_MASK);
    if (kinds & $WRITE) {
        // A cell that has held two values can be raced on by a write of either.
        if ((old & $WRITE << 4) && ((old ^ mine) & $VALUE_MASK))
            next |= $READ << 4 | (!is_later && (old & $WRITE) ? $READ : 0);
        next = (next & ~$VALUE_MASK) | (mine & $VALUE_MASK);
    }
    return next;
}

// The old word, with CLASHES set if it is a race, and then the others' kinds in place of NOW.
$INLINE ulong $verdict(volatile __global uint *counts, ulong old, ulong mine) {
    ulong quiet = old & ~(ulong)($CLASHES | $NOW);
    bool is_foreign = $is_foreign(old, mine);
    bool is_other = ((old | mine) & $MANY) || (old ^ mine) >> $WHO_AT;
    bool is_beside = is_other && !((old ^ mine) & $EPOCH_MASK);
    if (!(old & $SITE_MASK) || !(is_foreign || is_beside)) return quiet;
    uint kinds = mine & $NOW, seen = (is_foreign ? old >> 4 : old) & $NOW, both = kinds | seen;
    if (kinds == $WRITE && seen == $WRITE && !((old ^ mine) & $VALUE_MASK)) {
        if (!counts[$EXCUSED]) counts[$EXCUSED] = 1;
        return quiet;
    }
    bool clashes = (both & $WRITE) || (kinds && seen && both == ($READ | $ATOMIC));
    return clashes ? quiet | $CLASHES | seen : quiet;
}

#if $LOCKS
// Without 64-bit atomics, a bit of the word's low half locks it. A GPU may never run the holder
// while its neighbours wait, so the wait has an end, and the check is then not complete.
#define $UPDATE_IN(space, name) \
    $APART ulong name(volatile __global uint *counts, volatile space ulong *cell, ulong old, \
                      ulong mine, uint sets) { \
        volatile space uint *halves = (volatile space uint *)cell; \
        uint is_done = 0; \
        for (uint tries = 0; tries < 20000 && !is_done; tries++) { \
            uint low = atomic_or(halves, $LOCKED); \
            if (!(low & $LOCKED)) { \
                mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); \
                old = upsample(atomic_or(halves + 1, 0), low); \
                ulong next = $next(old, mine, sets); \
                atomic_xchg(halves + 1, (uint)(next >> 32)); \
                mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); \
                is_done = atomic_xchg(halves, (uint)next) & $LOCKED; \
            } \
        } \
        if (is_done) return $verdict(counts, old, mine); \
        counts[$GAVE_UP] = 1; \
        return $SET; \
    }
#else
// No work-item waits for another here: an exchange only fails when someone else's succeeded.
#define $UPDATE_IN(space, name) \
    $APART ulong name(volatile __global uint *counts, volatile space ulong *cell, ulong old, \
                      ulong mine, uint sets) { \
        for (;;) { \
            ulong next = $next(old, mine, sets); \
            ulong seen = next == old ? old : atom_cmpxchg(cell, old, next); \
            if (seen == old) return $verdict(counts, old, mine); \
            old = seen; \
        } \
    }
#endif
$UPDATE_IN(__global, $update_global)
$UPDATE_IN(__local, $update_local)

// Most global cells are touched once, and on a CPU a call costs as much as the exchange.
$INLINE bool $claims(volatile __global ulong *cell, ulong word) {
#if $LOCKS || $HAS_SPACES
    return false;
#else
    return !atom_cmpxchg(cell, 0UL, word);
#endif
}

// The first read of a local cell since a barrier, which most slow accesses are. A warp's readers
// of one cell would each wait their turn to exchange it, so one of them stands for all.
$INLINE ulong $read_anew($CONTEXT, uint cell, ulong old, ulong mine) {
#if $LOCKS
    return $update_local($context->counts, $context->local_shadow + cell, old, mine, $KEEPS);
#else
#if $WARPS && !$SUB_GROUPS
    uint active, peers, earlier;
    __asm__ volatile("activemask.b32 %0;" : "=r"(active));
    __asm__ volatile("match.any.sync.b32 %0, %1, %2;" : "=r"(peers) : "r"(cell), "r"(active));
    __asm__ volatile("mov.u32 %0, %%lanemask_lt;" : "=r"(earlier));
    if (peers & earlier) return old & $SET;
    if (peers & (peers - 1)) mine |= $MANY;
#endif
    volatile __local ulong *word = $context->local_shadow + cell;
    ulong seen = atom_cmpxchg(word, old, (old & ($EVER | $SET | $VALUE_MASK)) | $READ << 4 | mine);
    return seen == old ? old & $SET : $update_local($context->counts, word, seen, mine, $KEEPS);
#endif
}

$INLINE void $pass_in_sub_group($CONTEXT, uint flags) {
    $context->local_turns += (flags & CLK_LOCAL_MEM_FENCE) != 0;
    $context->global_turns += (flags & (CLK_GLOBAL_MEM_FENCE | $IMAGE_FENCE)) != 0;
}

// Where sub-groups have barriers, one pass takes each for a single work-item. A second looks
// within them: there no two share an epoch, so they never clash with each other.
$INLINE ulong $epoch($CONTEXT, uint space) {
    bool is_local = space == $LOCAL;
    ulong epoch = is_local ? $context->local_epoch
        : space == $IMAGE ? $context->image_epoch : $context->global_epoch;
#if $SUB_GROUPS
    ulong turns = is_local ? $context->local_turns : $context->global_turns;
    if ($context->is_within) return (epoch + turns) * get_num_sub_groups() + get_sub_group_id();
#endif
    return epoch;
}

$INLINE uint $racing_item($CONTEXT) {
#if $SUB_GROUPS
    if (!$context->is_within) return get_sub_group_id() * get_max_sub_group_size();
#endif
    return $context->item;
}

$INLINE void $count_barriers($CONTEXT) {
    ulong most = $epoch($context, $LOCAL) | $epoch($context, $GLOBAL) | $epoch($context, $IMAGE);
    if (most >> ($WHO_AT - $EPOCH_AT)) $context->counts[$MANY_BARRIERS] = 1;
}

// No barrier orders an access to what an asynchronous copy is still moving.
$INLINE void $meet_copies($CONTEXT, uint site, $Array array, ulong offset, ulong size, uint kinds) {
    ulong group = ($context->group << $ITEM_BITS | ((1 << $ITEM_BITS) - 1)) << $WHO_AT;
    $EACH_COPY(n) {
        $Copy copy = $context->copies[n];
        $Side side = copy.near;
        if (array.space != $LOCAL) side = copy.far;
        if (!copy.event || side.array != array.id || !(side.writes || (kinds & ~$READ))) continue;
        ulong first = max(offset, side.start), step = copy.size;
        if (array.space != $LOCAL && copy.stride > 1) {
            step *= copy.stride;
            ulong past = (first - side.start) % step;
            if (past >= copy.size) first += step - past;
        }
        if (first < min(offset + size, side.start + copy.count * step))
            $report($context, site, $RACE, array.id, first, array.size,
                    group | (ulong)side.site << $SITE_AT | (side.writes ? $WRITE : $READ));
    }
}

// A pixel has one cell. Two colours that differ in one channel never give the same number.
$INLINE uint $mixed(uint4 colour) {
    uint mixed = rotate(colour.x * 2654435761u, 13u) ^ colour.y;
    mixed = rotate(mixed * 2654435761u, 13u) ^ colour.z;
    return rotate(mixed * 2654435761u, 13u) ^ colour.w;
}

// Notes an access. Returns whether it met an unset cell; if `is_lenient`, only such cells.
$INLINE bool $touch($CONTEXT, uint site, $Array array, ulong address, ulong size, uint kinds,
                    __private const uchar *stored, uint sets, bool is_group, bool is_lenient) {
    bool has_set = false, has_unset = false;
    if (!array.grain) return false;
    bool is_local = array.space == $LOCAL, is_passive = sets == $KEEPS && !(kinds & $WRITE);
    ulong offset = address - array.base;
    $meet_copies($context, site, array, offset, size, kinds);
    ulong epoch = $epoch($context, array.space) << $EPOCH_AT;
    ulong item = is_group ? (1 << $ITEM_BITS) - 1 : $racing_item($context);
    ulong mine = ($context->group << $ITEM_BITS | item) << $WHO_AT | (epoch & $EPOCH_MASK) |
        (ulong)site << $SITE_AT | kinds;
    for (uint at = 0; at < size; at += array.grain) {
        ulong cell = array.cell + (offset + at) / array.grain, old;
        uint value = 0;
        for (uint byte = 0; stored && byte < array.grain; byte++)
            value |= (uint)stored[at + byte] << 8 * byte;
        // Each pass compares another slice. The first is folded, since that tells most apart.
        value = $context->slice ? value >> $context->slice
            : value ^ ((value >> ($EPOCH_AT - $VALUE_AT)) * 2654435761u >> 16);
        ulong own = mine | ((ulong)value << $VALUE_AT & $VALUE_MASK);
        if (is_local) {
            if (cell >= $context->local_cells) continue;
            old = $context->local_shadow[cell];
            // Under locks, the two halves of `old` may be of different moments.
            if (!$LOCKS && is_passive && (old & ($NOW | $MANY | $EPOCH_MASK)) ==
                                  ((mine & ($NOW | $EPOCH_MASK)) | $MANY)) old &= $SET;
            else if (kinds == $READ && !is_group && ((old ^ mine) & $EPOCH_MASK))
                old = $read_anew($context, cell, old, mine);
            else old = $update_local($context->counts, $context->local_shadow + cell, old, own, sets);
        } else {
            if (cell >= $context->cells) continue;
            old = $context->shadow[cell];
            if (is_passive && (old & ($EVER | $GROUPS)) == (kinds << 4 | $GROUPS)) old &= $SET;
            else if (old || !$claims($context->shadow + cell, $next(0, own, sets)))
                old = $update_global($context->counts, $context->shadow + cell, old, own, sets);
        }
        if (__builtin_expect(old & $CLASHES, 0))
            $report($context, site, $RACE, array.id, offset + at, array.size, old);
        has_set |= (old & $SET) != 0;
        has_unset |= !(old & $SET);
    }
    return array.is_unset && has_unset && !(is_lenient && has_set);
}

// Gives a local array its part of the shadow, and tells the host if this pass holds too little.
$INLINE void $allot($CONTEXT, uint id, uint grain) {
    $context->arrays[id].grain = grain;
    $context->arrays[id].is_unset = true;
    $context->arrays[id].cell = $context->next_cell;
    $context->next_cell += ($context->arrays[id].size + grain - 1) / grain;
    if ($context->next_cell > (long)$context->local_cells && $context->item == 0)
        atomic_max($context->counts + $LOCAL_LEFT, $context->next_cell - $context->local_cells);
}
