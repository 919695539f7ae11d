//% --exercise exercises.digits
__kernel void digits(__global const int *x, __global int *bins, int n) {
    __local int ours[10];
    int i = get_global_id(0), l = get_local_id(0), size = get_local_size(0);
    for (int d = l; d < 10; d += size) ours[d] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < n) atomic_inc(&ours[x[i] % 10]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int d = l; d < 10; d += size) atomic_add(&bins[d], ours[d]);
}
