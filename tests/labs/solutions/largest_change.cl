//% --exercise exercises.largest_change
__kernel void largest_change(__global const int *before, __global const int *after,
                             __global int *change, int n) {
    int i = get_global_id(0);
    if (i < n) atomic_max(change, (int)abs(after[i] - before[i]));
}
