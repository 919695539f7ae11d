//% --exercise exercises.outer
//% --global (w, h) --local (8, 8) --pad
__kernel void outer(__global const float *across, __global const float *down,
                    __global float *table, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < w && y < h) table[y * w + x] = down[y] * across[x];
}
