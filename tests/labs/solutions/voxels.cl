//% --exercise exercises.voxels
__kernel void voxels(__global const float *volume, __global const float *gain,
                     __global float *scaled, int w, int h, int d) {
    int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    if (x >= w || y >= h || z >= d) return;
    int i = (z * h + y) * w + x;
    scaled[i] = gain[z] * volume[i];
}
