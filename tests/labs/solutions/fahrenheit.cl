//% --exercise exercises.fahrenheit
__kernel void convert(__global const float *celsius, __global float *fahrenheit) {
    int i = get_global_id(0);
    fahrenheit[i] = 9.0f / 5.0f * celsius[i] + 32.0f;
}
