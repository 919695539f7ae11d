//% --exercise exercises.transpose
__kernel void transpose(__global const float *m, __global float *t, int w, int h) {
    __local float tile[32][33];
    int lx = get_local_id(0), ly = get_local_id(1);
    int left = get_group_id(0) * 32, top = get_group_id(1) * 32;
    for (int r = ly; r < 32; r += 8)
        if (top + r < h && left + lx < w) tile[r][lx] = m[(top + r) * w + left + lx];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = ly; r < 32; r += 8)
        if (left + r < w && top + lx < h) t[(left + r) * h + top + lx] = tile[lx][r];
}
