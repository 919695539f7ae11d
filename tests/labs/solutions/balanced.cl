//% --exercise exercises.balanced
int row(__global const int *x, int r) {
    int sum = 0;
    for (int k = 0; k <= r; k++) sum += x[k];
    return sum;
}

__kernel void balanced(__global const int *x, __global int *total, int n) {
    int i = get_global_id(0);
    if (i >= (n + 1) / 2) return;
    total[i] = row(x, i);
    total[n - 1 - i] = row(x, n - 1 - i);
}
