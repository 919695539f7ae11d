//% --exercise exercises.ragged
__kernel void ragged(__global const int *values, __global const int *start,
                     __global const int *length, __global const int *order,
                     __global int *total, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    int r = order[i], sum = 0;
    for (int k = 0; k < length[r]; k++) sum += values[start[r] + k];
    total[r] = sum;
}
