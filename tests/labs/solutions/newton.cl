//% --exercise exercises.newton
__kernel void newton(__global const float *a, __global float *root, int n, int steps) {
    int i = get_global_id(0);
    if (i >= n) return;
    float target = a[i], x = target;
    for (int s = 0; s < steps; s++) x = (x + target / x) / 2;
    root[i] = x;
}
