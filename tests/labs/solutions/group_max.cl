//% --exercise exercises.group_max
__kernel void group_max(__global const float *x, __global float *largest,
                        __local float *scratch, int n) {
    int i = get_global_id(0), l = get_local_id(0);
    scratch[l] = i < n ? x[i] : -INFINITY;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int live = get_local_size(0); live > 1;) {
        int kept = (live + 1) / 2;
        if (l + kept < live) scratch[l] = fmax(scratch[l], scratch[l + kept]);
        barrier(CLK_LOCAL_MEM_FENCE);
        live = kept;
    }
    if (l == 0) largest[get_group_id(0)] = scratch[0];
}
