//% --exercise exercises.polynomial
__kernel void polynomial(__global const float *x, __global const float *c,
                         __global float *y, int n, int terms) {
    int i = get_global_id(0);
    if (i >= n) return;
    float at = x[i], sum = 0;
    for (int k = terms - 1; k >= 0; k--) sum = sum * at + c[k];
    y[i] = sum;
}
