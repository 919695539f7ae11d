//% --exercise exercises.mend_average
__kernel void average(__global const int *total, __global const int *count,
                      __global int *mean, int n) {
    int i = get_global_id(0);
    if (i < n) mean[i] = count[i] == 0 ? 0 : total[i] / count[i];
}
