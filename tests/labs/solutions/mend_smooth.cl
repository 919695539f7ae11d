//% --exercise exercises.mend_smooth
__kernel void smooth(__global const float *x, __global float *y, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] = (x[max(i - 1, 0)] + x[i] + x[min(i + 1, n - 1)]) / 3;
}
