//% --exercise exercises.fused
__kernel void fused(__global const float *x, __global const float *y,
                    __global float *radius, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    float across = x[i], up = y[i];
    radius[i] = sqrt(across * across + up * up);
}
