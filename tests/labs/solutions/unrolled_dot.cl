//% --exercise exercises.unrolled_dot
__kernel void unrolled_dot(__global const float *m, __global const float *v,
                           __global float *y, int w, int h) {
    int r = get_global_id(0);
    if (r >= h) return;
    __global const float *row = m + r * w;
    float sum = 0;
    int k = 0;
    for (; k + 3 < w; k += 4)
        sum += row[k] * v[k] + row[k + 1] * v[k + 1] + row[k + 2] * v[k + 2] + row[k + 3] * v[k + 3];
    for (; k < w; k++) sum += row[k] * v[k];
    y[r] = sum;
}
