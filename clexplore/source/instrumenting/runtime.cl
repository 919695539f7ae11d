// What every instrumented program starts with. A `$` stands for a reserved prefix.

#if __OPENCL_C_VERSION__ >= 120
#define $INLINE static inline $ALWAYS
#define $APART static __attribute__((noinline))
#else
#define $INLINE $ALWAYS
#define $APART __attribute__((noinline))
#endif

// A pointer's number changes on a GPU when it becomes generic, so all are made so if they can be.
// A CPU has no need, and PoCL 3 and Oclgrind announce generic pointers without having them.
#if $HAS_SPACES && (__OPENCL_C_VERSION__ == 200 || defined(__opencl_c_generic_address_space))
#define $ADDRESS_IN(space) $INLINE __attribute__((overloadable)) \
    ulong $address(const volatile space void *pointer) { return (ulong)pointer; }
$ADDRESS_IN(__constant)
$ADDRESS_IN()
#else
// No overloads here: to NVIDIA's compiler, a pointer that names no space fits none of the four.
#define $address(pointer) ((ulong)(pointer))
#endif

// Intel's CPU compiler leaves alone a kernel that says it has vectors of its own.
#if $HAS_SPACES
#define $UNVECTORISED
#else
#define $UNVECTORISED __attribute__((vec_type_hint(float4)))
#endif

// Asynchronous copies are made at once. A call remains only where its type is asked for.
#undef async_work_group_copy
#undef async_work_group_strided_copy
#undef wait_group_events
#define async_work_group_copy(into, source, count, event) 0
#define async_work_group_strided_copy(into, source, count, stride, event) 0
#define wait_group_events(count, events) ((void)0)

enum { $ANY, $PRIVATE, $GLOBAL, $CONSTANT, $LOCAL, $IMAGE };
enum { $NULL, $LOST, $NAMELESS };
// How a pointer's array is known. Arithmetic on integers may rightly lead from one array into
// another, and constant memory has strings, which are in no array.
enum { $CARRIED, $COMPUTED, $GUESSED, $UNPLACED };

// The array that a pointer was derived from. It travels beside the pointer, so an access that
// lands in the next array is still known to be outside its own.
typedef struct {
    ulong base, size;
    long cell;
    uint id, space, grain, is_unset;
#if $FINDS
    uint how;
#endif
} $Array;

// An asynchronous copy that is under way, with its start in local and in global memory.
typedef struct { ulong start; uint array, site, writes; } $Side;
typedef struct { $Side near, far; ulong count, stride; uint size; int event; } $Copy;

typedef struct {
    $Array arrays[$ARRAYS], returned;
#if $FINDS
    ulong lowest[$ARRAYS], highest[$ARRAYS]; // Of each array's pointers that were put into memory.
#endif
    ulong group;
    uint item;
    $FIELDS
} $Context;
#define $CONTEXT __private $Context *$context

$INLINE $Array $array(uint id, uint space, ulong base, ulong size) {
    $Array array = {base, size, 0, id, space, 0, 0};
    return array;
}

#if $FINDS
$INLINE bool $is_of($Array array, uint space) {
    return array.id && (space == $ANY || space == array.space);
}

$INLINE $Array $computed($Array array) {
    array.how = $COMPUTED;
    return array;
}

// The array may be new here: one from the head of a loop, or a table that follows the kernel.
$INLINE void $keep($CONTEXT, $Array array, ulong pointer) {
    if (array.how == $COMPUTED && pointer - array.base > array.size) array.id = $LOST;
    array.how = $CARRIED;
#define $MEET(n) \
    if (array.id == n && (!$context->arrays[n].id || $context->arrays[n].base != array.base)) { \
        $context->arrays[n] = array; \
        $context->highest[n] = 0; \
    }
    $EACH_ARRAY($MEET)
#define $WIDEN(n) \
    if (array.id == n) { \
        $context->lowest[n] = $context->highest[n] ? min($context->lowest[n], pointer) : pointer; \
        $context->highest[n] = max($context->highest[n], pointer); \
    }
    $WIDEN($LOST) $WIDEN($NAMELESS) $EACH_ARRAY($WIDEN)
}

// The array of a pointer that is fetched from memory. It is lost if several may have put it there.
// If none did, it comes from another work-item or from a table, and is inside its array.
$INLINE $Array $owner($CONTEXT, uint space, ulong pointer) {
    $Array keeper = $array($NAMELESS, $ANY, 0, ULONG_MAX);
    $Array holder = $array(pointer ? $LOST : $NULL, $ANY, 0, 0);
#define $MAY_HAVE_KEPT(n) \
    ($context->highest[n] && $context->lowest[n] <= pointer && pointer <= $context->highest[n])
    uint keepers = $MAY_HAVE_KEPT($NAMELESS);
#define $ASK(n) \
    if ($is_of($context->arrays[n], space)) { \
        if ($MAY_HAVE_KEPT(n)) { keeper = $context->arrays[n]; keepers++; } \
        if (pointer - $context->arrays[n].base < $context->arrays[n].size) \
            holder = $context->arrays[n]; \
    }
    $EACH_ARRAY($ASK)
    if (keepers > 1 || $MAY_HAVE_KEPT($LOST)) return $array($LOST, $ANY, 0, 0);
    if (keepers) return keeper;
    return holder;
}

// A variable whose place a new one takes has come to its end.
$INLINE void $remember($CONTEXT, uint id, $Array array) {
#define $REPLACE(n) \
    if (n == id || ($context->arrays[n].space == $PRIVATE && array.space == $PRIVATE && \
                    $context->arrays[n].base < array.base + array.size && \
                    array.base < $context->arrays[n].base + $context->arrays[n].size)) { \
        $context->arrays[n] = array; \
        $context->arrays[n].id = n == id ? id : $NULL; \
        $context->highest[n] = 0; \
    }
    $EACH_ARRAY($REPLACE)
}
#define $REMEMBER(id, array) $remember($context, id, array)

$INLINE void $nearer(__private $Array *best, __private ulong *distance, $Array array, uint space,
                     ulong address) {
    ulong offset = address - array.base;
    ulong own = offset < array.size ? 0 : min(offset - array.size + 1, array.base - address);
    if ($is_of(array, space) && own < *distance) {
        *best = array;
        *distance = own;
    }
}
#else
#define $keep(context, array, pointer)
#define $REMEMBER(id, array)
#endif

// For a lost pointer, a guess: the array that the access is in, or else the nearest.
$INLINE $Array $found($CONTEXT, $Array array, uint space, ulong address) {
#if $FINDS
    if (array.id == $LOST || (array.how == $COMPUTED && address - array.base >= array.size)) {
        ulong distance = ULONG_MAX;
        $Array guess = $array($NULL, $ANY, 0, 0);
#define $TRY(id) $nearer(&guess, &distance, $context->arrays[id], space, address);
        if (address) { $EACH_ARRAY($TRY) }
        guess.how = space == $CONSTANT && address && distance ? $UNPLACED : $GUESSED;
        if (array.id == $LOST || !distance) array = guess;
    }
#endif
    return array;
}

$INLINE uint $group_size(void) { return get_local_size(0) * get_local_size(1) * get_local_size(2); }

// A launch may be made in pieces, cut along one axis. These give the ids of the whole. (Groups
// that returned at once would put every barrier under a test, which PoCL miscompiles.)
$INLINE size_t $get_group_id($CONTEXT, uint d) {
    return get_group_id(d) + (d == $context->axis ? $context->skipped : 0);
}
$INLINE size_t $get_global_id($CONTEXT, uint d) {
    return get_global_id(d) + (d == $context->axis ? $context->skipped * $context->width : 0);
}
$INLINE size_t $get_global_size($CONTEXT, uint d) {
    return d == $context->axis ? $context->whole_size : get_global_size(d);
}
$INLINE size_t $get_num_groups($CONTEXT, uint d) {
    return d == $context->axis ? ($context->whole_size - 1) / $context->width + 1 : get_num_groups(d);
}
$INLINE size_t $get_global_linear_id($CONTEXT) {
    size_t id = 0;
    for (int d = 2; d >= 0; d--)
        id = id * $get_global_size($context, d) + $get_global_id($context, d) - get_global_offset(d);
    return id;
}

// The axis is the last that has several groups, so its count of them is never needed here.
$INLINE void $start($CONTEXT) {
    $context->item = get_local_id(0) +
        get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2));
    $context->group = $get_group_id($context, 0) + get_num_groups(0) *
        ($get_group_id($context, 1) + get_num_groups(1) * $get_group_id($context, 2));
}
