//% --exercise exercises.any_each
__kernel void triple(__global const float *x, __global float *y, int n) {
    int first = get_group_id(0) * WG * EACH + get_local_id(0);
    for (int k = 0; k < EACH; k++) {
        int i = first + k * WG;
        if (i < n) y[i] = 3 * x[i];
    }
}
