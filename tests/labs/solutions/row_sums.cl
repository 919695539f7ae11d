//% --exercise exercises.row_sums
__kernel void row_sums(__global const float *m, __global float *sums, int w, int h) {
    int y = get_global_id(0);
    if (y >= h) return;
    float sum = 0;
    for (int x = 0; x < w; x++) sum += m[y * w + x];
    sums[y] = sum;
}
