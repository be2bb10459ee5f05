// 500 steps on an array of structs, in place.
typedef struct {
    float angle, speed;
    int swings;
} Pendulum;

kernel void pendulums(int n, global const float *x, global Pendulum *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    Pendulum p = y[i];
    for (int step = 0; step < 500; step++) {
        p.speed -= 0.01f * x[i] * sin(p.angle);
        p.angle += 0.01f * p.speed;
    }
    p.swings += 1;
    y[i] = p;
}
