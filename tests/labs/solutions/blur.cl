//% --exercise exercises.blur
__kernel void blur(__global const float *image, __global float *blurred, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= w || y >= h) return;
    float sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) {
            float weight = (2 - dx * dx) * (2 - dy * dy);
            sum += weight * image[clamp(y + dy, 0, h - 1) * w + clamp(x + dx, 0, w - 1)];
        }
    blurred[y * w + x] = sum / 16;
}
