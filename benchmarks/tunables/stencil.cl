// A 25-point star over a cube that has a border of 4. A work-item walks DEPTH planes.
//   TX, TY    its points in each plane
//   ROLL      keep the planes above and below in registers
#define R 4
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

__kernel __attribute__((reqd_work_group_size(BX, BY, 1)))
void stencil(__global const float *restrict u, __global float *restrict result, int n) {
    int x = get_group_id(0) * BX * TX + get_local_id(0), y = get_global_id(1) * TY;
    int z = get_global_id(2) * DEPTH, pitch = n + 2 * R, plane = pitch * pitch;
    u += (z + R) * plane + (y + R) * pitch + x + R;
    float column[TY][TX][2 * R + 1];
    if (ROLL) EACH(j, TY) EACH(i, TX) EACH(r, 2 * R)
        column[j][i][r + 1] = u[(r - R) * plane + j * pitch + i * BX];
#pragma unroll 1
    for (int k = 0; k < DEPTH; k++, u += plane) EACH(j, TY) EACH(i, TX) {
        int at = j * pitch + i * BX;
        EACH(r, 2 * R + 1)
            column[j][i][r] = ROLL && r < 2 * R ? column[j][i][r + 1] : u[at + (r - R) * plane];
        float sum = column[j][i][R];
        for (int r = 1; r <= R; r++) {
            float ring = u[at - r] + u[at + r] + u[at - r * pitch] + u[at + r * pitch];
            sum = fma(1.0f / (1 << r), ring + column[j][i][R - r] + column[j][i][R + r], sum);
        }
        result[((z + k) * n + y + j) * n + x + i * BX] = sum;
    }
}
