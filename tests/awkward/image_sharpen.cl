// A filter on an image, whose negative weights cancel its positive one.
constant sampler_t EDGE = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

kernel void image_sharpen(int n, read_only image2d_t x, global float4 *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    const float4 left = read_imagef(x, EDGE, (int2)(i % 64 - 1, i / 64));
    const float4 centre = read_imagef(x, EDGE, (int2)(i % 64, i / 64));
    const float4 right = read_imagef(x, EDGE, (int2)(i % 64 + 1, i / 64));
    y[i] = 2.2f * centre - 1.1f * (left + right);
}
