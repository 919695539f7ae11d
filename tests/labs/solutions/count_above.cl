//% --exercise exercises.count_above
__kernel void count_above(__global const int *x, __global int *count, int limit, int n) {
    int i = get_global_id(0);
    if (i < n && x[i] > limit) atomic_inc(count);
}
