// A 9 by 9 filter over an image that has a border of 4. A work-item makes TX by TY pixels.
//   STAGED    go through a tile in local memory
//   APART     a work-item's columns are a group's width apart, not side by side
//   UNROLL    also the loop over the filter's rows
#define TAPS 9
#define WIDTH (BX * TX + TAPS - 1)
#define HEIGHT (BY * TY + TAPS - 1)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define COLUMN(i) (APART ? x + (i) * BX : x * TX + (i))

__kernel __attribute__((reqd_work_group_size(BX, BY, 1)))
void convolution(__global const float *restrict image, __constant float *taps,
                 __global float *restrict result, int n) {
    int x = get_local_id(0), y = get_local_id(1), pitch = n + TAPS - 1;
    int left = get_group_id(0) * BX * TX, top = get_group_id(1) * BY * TY;
    image += top * pitch + left;
#if STAGED
    __local float tile[HEIGHT][WIDTH];
    for (int j = y; j < HEIGHT; j += BY)
        for (int i = x; i < WIDTH; i += BX) tile[j][i] = image[j * pitch + i];
    barrier(CLK_LOCAL_MEM_FENCE);
#define PIXEL(j, i) tile[j][i]
#else
#define PIXEL(j, i) image[(j) * pitch + (i)]
#endif
    float sum[TY][TX];
    EACH(j, TY) EACH(i, TX) sum[j][i] = 0;
#if UNROLL
#pragma unroll
#else
#pragma unroll 1
#endif
    for (int v = 0; v < TAPS; v++)
        EACH(u, TAPS) EACH(j, TY) EACH(i, TX)
            sum[j][i] = fma(taps[v * TAPS + u], PIXEL(y * TY + j + v, COLUMN(i) + u), sum[j][i]);
    EACH(j, TY) EACH(i, TX) result[(top + y * TY + j) * n + left + COLUMN(i)] = sum[j][i];
}
