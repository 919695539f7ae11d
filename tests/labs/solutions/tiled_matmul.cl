//% --exercise exercises.tiled_matmul
#define TS 8
__kernel void matmul(__global const float *A, __global const float *B, __global float *C,
                     int m, int n, int k) {
    __local float a[TS][TS], b[TS][TS];
    int col = get_global_id(0), row = get_global_id(1);
    int lx = get_local_id(0), ly = get_local_id(1);
    float sum = 0;
    for (int t = 0; t < k; t += TS) {
        a[ly][lx] = row < m && t + lx < k ? A[row * k + t + lx] : 0;
        b[ly][lx] = t + ly < k && col < n ? B[(t + ly) * n + col] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < TS; j++) sum += a[ly][j] * b[j][lx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < m && col < n) C[row * n + col] = sum;
}
