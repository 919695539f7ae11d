//% --exercise exercises.mend_rotate
__kernel void rotate_left(__global const float *x, __global float *y,
                          __local float *part, int n) {
    int i = get_global_id(0), l = get_local_id(0);
    int members = min((int)get_local_size(0), n - (i - l));
    if (i < n) part[l] = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < n) y[i] = part[(l + 1) % members];
}
