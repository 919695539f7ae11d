//% --exercise exercises.packed_tree
__kernel void packed_tree(__global const int *x, __global int *sums, __local int *scratch, int n) {
    int i = get_global_id(0), l = get_local_id(0);
    scratch[l] = i < n ? x[i] : 0;
    for (int gap = get_local_size(0) / 2; gap > 0; gap /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < gap) scratch[l] += scratch[l + gap];
    }
    if (l == 0) sums[get_group_id(0)] = scratch[0];
}
