//% --exercise exercises.cool_rod
__kernel void cool(__global const float *u, __global float *next, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    next[i] = i == 0 || i == n - 1 ? u[i] : (u[i - 1] + 2 * u[i] + u[i + 1]) / 4;
}
