//% --exercise exercises.filter
//% -D TAPS=5
__kernel void fir(__global const float *x, __constant float *taps, __global float *y, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    float sum = 0;
    #pragma unroll
    for (int k = 0; k < TAPS; k++) sum += taps[k] * x[i + k];
    y[i] = sum;
}
