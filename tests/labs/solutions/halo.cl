//% --exercise exercises.halo
__kernel void slopes(__global const int *chunk, __global int *y, int first, int n) {
    int i = get_global_id(0);
    if (i < n) y[first + i] = chunk[i + 2] - chunk[i];
}
