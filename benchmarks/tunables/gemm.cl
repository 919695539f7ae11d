// C = A B, for square row-major matrices. A group of BX by BY makes a BM by BN tile of C.
//   BK        the depth of the tiles of A and B in local memory
//   VA, VB    floats in each load from A and from B
//   RM, RN    how many neighbouring rows and columns a work-item takes at a time
//   PAD       spare floats in each row of A's tile, against bank conflicts
//   UNROLL    of the loop through a tile
//   PREFETCH  load the next tiles into registers while these are multiplied
//   BAND      groups that follow each other cover so many rows of tiles, for the cache's sake
#define ITEMS (BX * BY)
#define TM (BM / BY)
#define TN (BN / BX)
#define LOADS_A (BM * BK / (ITEMS * VA))
#define LOADS_B (BK * BN / (ITEMS * VB))
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(count) PRAGMA(unroll count)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define COPY(into, from, width) \
    if (width == 4) *(float4 *)(into) = *(__global const float4 *)(from); \
    else if (width == 2) *(float2 *)(into) = *(__global const float2 *)(from); \
    else *(into) = *(from);
#define FETCH(t) \
    EACH(i, LOADS_A) { \
        int at = (i * ITEMS + id) * VA; \
        COPY(next_a + i * VA, A + (row + at / BK) * n + (t) + at % BK, VA) \
    } \
    EACH(i, LOADS_B) { \
        int at = (i * ITEMS + id) * VB; \
        COPY(next_b + i * VB, B + ((t) + at / BN) * n + column + at % BN, VB) \
    }

__kernel __attribute__((reqd_work_group_size(BX, BY, 1)))
void gemm(__global const float *restrict A, __global const float *restrict B,
          __global float *restrict C, int n) {
    __local float a[BK][BM + PAD] __attribute__((aligned(16)));
    __local float b[BK][BN] __attribute__((aligned(16)));
    float next_a[LOADS_A * VA] __attribute__((aligned(16)));
    float next_b[LOADS_B * VB] __attribute__((aligned(16)));
    int x = get_local_id(0), y = get_local_id(1), id = y * BX + x;
    int group = get_group_id(1) * (n / BN) + get_group_id(0), in_band = BAND * (n / BN);
    int row = (group / in_band * BAND + group % BAND) * BM, column = group % in_band / BAND * BN;
    float sum[TM][TN];
    EACH(j, TM) EACH(i, TN) sum[j][i] = 0;
    if (PREFETCH) { FETCH(0) }
    for (int t = 0; t < n; t += BK) {
        if (!PREFETCH) { FETCH(t) }
        EACH(i, LOADS_A) EACH(v, VA) {
            int at = (i * ITEMS + id) * VA;
            a[at % BK + v][at / BK] = next_a[i * VA + v];
        }
        EACH(i, LOADS_B) EACH(v, VB) {
            int at = (i * ITEMS + id) * VB;
            b[at / BN][at % BN + v] = next_b[i * VB + v];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (PREFETCH && t + BK < n) { FETCH(t + BK) }
        UNROLLED(UNROLL)
        for (int k = 0; k < BK; k++) {
            float left[TM], right[TN];
            EACH(j, TM) left[j] = a[k][(j / RM * BY + y) * RM + j % RM];
            EACH(i, TN) right[i] = b[k][(i / RN * BX + x) * RN + i % RN];
            EACH(j, TM) EACH(i, TN) sum[j][i] = fma(left[j], right[i], sum[j][i]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    EACH(j, TM) EACH(i, TN)
        C[(row + (j / RM * BY + y) * RM + j % RM) * n + column + (i / RN * BX + x) * RN + i % RN] =
            sum[j][i];
}
