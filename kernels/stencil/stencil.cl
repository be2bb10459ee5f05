// A five-point stencil: each cell becomes the mean of itself and its neighbours. Every step needs
// all of the last, so each is a launch, and two grids take turns as source and target. On images,
// the sampler does the clamping at the edges, and a GPU's texture cache keeps 2-D neighbours near.

#ifdef IMAGES
constant sampler_t EDGE = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

kernel void on_images(int width, int height, read_only image2d_t from, write_only image2d_t to) {
    const int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height) return;
#define AT(dx, dy) read_imagef(from, EDGE, (int2)(x + dx, y + dy)).x
    const float sum = AT(0, 0) + AT(-1, 0) + AT(1, 0) + AT(0, -1) + AT(0, 1);
    write_imagef(to, (int2)(x, y), (float4)(0.2f * sum));
}
#else
kernel void on_buffers(int width, int height, global const float *from, global float *to) {
    const size_t x = get_global_id(0), y = get_global_id(1), i = y * width + x;
    if (x >= width || y >= height) return;
    const float sum = from[i] + from[i - (x > 0)] + from[i + (x + 1 < width)] +
                      from[y > 0 ? i - width : i] + from[y + 1 < height ? i + width : i];
    to[i] = 0.2f * sum;
}
#endif
