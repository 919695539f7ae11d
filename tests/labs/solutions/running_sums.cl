//% --exercise exercises.running_sums
__kernel void running_sums(__global const int *chunk, __global int *sums, int n) {
    int i = get_global_id(0), total = sums[i];
    for (int k = i; k < n; k += get_global_size(0)) total += chunk[k];
    sums[i] = total;
}
