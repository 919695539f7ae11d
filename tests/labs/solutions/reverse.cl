//% --exercise exercises.reverse
__kernel void reverse(__global const float *x, __global float *y, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] = x[n - 1 - i];
}
