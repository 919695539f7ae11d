//% --exercise exercises.four_each
__kernel void add4(__global const float *a, __global const float *b, __global float *c, int n) {
    int i = get_global_id(0);
    if (4 * i + 3 < n) {
        vstore4(vload4(i, a) + vload4(i, b), i, c);
    } else {
        for (int k = 4 * i; k < n; k++) c[k] = a[k] + b[k];
    }
}
