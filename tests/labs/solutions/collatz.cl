//% --exercise exercises.collatz
__kernel void collatz(__global const int *start, __global int *steps, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    int count = 0;
    for (int v = start[i]; v != 1; count++) v = v % 2 == 0 ? v / 2 : 3 * v + 1;
    steps[i] = count;
}
