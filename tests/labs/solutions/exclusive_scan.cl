//% --exercise exercises.exclusive_scan
__kernel void exclusive_scan(__global const int *x, __global int *before,
                             __local int *scratch, int n) {
    int i = get_global_id(0), l = get_local_id(0);
    int own = i < n ? x[i] : 0;
    scratch[l] = own;
    for (int reach = 1; reach < get_local_size(0); reach *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        int left = l >= reach ? scratch[l - reach] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        scratch[l] += left;
    }
    if (i < n) before[i] = scratch[l] - own;
}
