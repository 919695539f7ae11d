//% --exercise exercises.saxpy
__kernel void saxpy(float alpha, __global const float *x, __global float *y) {
    int i = get_global_id(0);
    y[i] = alpha * x[i] + y[i];
}
