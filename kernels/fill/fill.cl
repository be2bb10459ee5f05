// How much parallelism a device needs. With a work-item for each row, a thousand of them keep a CPU
// busy and leave a GPU nearly idle; with one for each pixel there are millions.
//
// The repeats show a trap. Storing the same value again changes nothing, so a compiler may drop the
// loop. Some turn even `sum += value` into one product. The accumulating loop also multiplies by
// `one`, which the compiler cannot know, so it stays.

float shade(int x, int y, float one) {
    const float value = (x + y) % 256;
    if (!ACCUMULATE) return value;
    float sum = 0;
    for (int repeat = 0; repeat < REPEATS; repeat++) sum = sum * one + value;
    return sum;
}

#define STORES (ACCUMULATE ? 1 : REPEATS)

kernel void per_pixel(int width, int height, float one, global float *image) {
    const size_t x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height) return;
    for (int repeat = 0; repeat < STORES; repeat++) image[y * width + x] = shade(x, y, one);
}

kernel void per_row(int width, int height, float one, global float *image) {
    const size_t y = get_global_id(0);
    if (y >= height) return;
    for (int repeat = 0; repeat < STORES; repeat++)
        for (int x = 0; x < width; x++) image[y * width + x] = shade(x, y, one);
}
