//% --exercise exercises.odd_even
__kernel void odd_even(__global int *x, int n, int step) {
    int left = 2 * get_global_id(0) + step % 2;
    if (left + 1 >= n) return;
    int a = x[left], b = x[left + 1];
    x[left] = min(a, b);
    x[left + 1] = max(a, b);
}
