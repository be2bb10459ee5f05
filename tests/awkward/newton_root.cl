// It iterates until the root has converged.
kernel void newton_root(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float root = x[i] + 1.0f;
    for (int step = 0; step < 100 && root * root > 1.000001f * x[i]; step++)
        root = 0.5f * (root + x[i] / root);
    y[i] = root;
}
