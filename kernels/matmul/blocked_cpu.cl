// Register blocking for a CPU. A work-group is one core's job: it packs a panel of B so that it
// lies in cache in the order of use, then sweeps ROWS rows of A across it with a strip of C held in
// SIMD registers. Two loads and ROWS broadcasts feed 2 * ROWS vector multiply-adds.
// One work-item in a group is enough; more only take turns.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(REAL, WIDTH) vector;
#define load JOIN(vload, WIDTH)
#define store JOIN(vstore, WIDTH)
#define STRIP (2 * WIDTH)
#define STRIPS (BLOCK_COLUMNS / STRIP)
#define ROWS_AHEAD 8

// Reads `count` values, or a whole vector if there are that many. The rest are zeros.
vector load_some(global const REAL *from, int count) {
    if (count >= WIDTH) return load(0, from);
    REAL lanes[WIDTH];
    for (int i = 0; i < WIDTH; i++) lanes[i] = i < count ? from[i] : 0;
    return load(0, lanes);
}

void store_some(vector value, global REAL *to, int count) {
    if (count >= WIDTH) {
        store(value, 0, to);
        return;
    }
    REAL lanes[WIDTH];
    store(value, 0, lanes);
    for (int i = 0; i < count; i++) to[i] = lanes[i];
}

__attribute__((reqd_work_group_size(LX, LY, 1), vec_type_hint(vector)))
kernel void matmul(int m, int n, int k, global const REAL *a, global const REAL *b, global REAL *c) {
    local vector panel[STRIPS][DEPTH][2];
    const int id = get_local_id(1) * LX + get_local_id(0);
    const int first_column = get_group_id(0) * BLOCK_COLUMNS;
    const int first_row = get_group_id(1) * BLOCK_ROWS;
    const int columns = min(BLOCK_COLUMNS, n - first_column), rows = min(BLOCK_ROWS, m - first_row);
    const int strips = (columns + STRIP - 1) / STRIP;
    a += (size_t)first_row * k;
    b += first_column;
    c += (size_t)first_row * n + first_column;

    for (long start = 0; start < k; start += DEPTH) {
        const int depth = min((long)DEPTH, k - start);
        for (int i = id; i < depth; i += LX * LY) {
            // Each row of the panel lies in another page, where the hardware does not prefetch.
            global const REAL *ahead = b + min(start + i + ROWS_AHEAD, k - 1L) * n;
            for (int x = 0; x < strips * STRIP; x += WIDTH) {
                prefetch(ahead + min(x, columns - 1), 1);
                panel[x / STRIP][i][x / WIDTH % 2] = load_some(b + (start + i) * n + x, columns - x);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int y = id * ROWS; y < rows; y += LX * LY * ROWS) {
            // Past the last row, that row is computed again and not stored.
            global const REAL *row[ROWS];
#pragma unroll
            for (int r = 0; r < ROWS; r++) row[r] = a + (size_t)min(y + r, rows - 1) * k + start;

            for (int strip = 0; strip < strips; strip++) {
                vector sum[ROWS][2];
#pragma unroll
                for (int r = 0; r < ROWS; r++) sum[r][0] = sum[r][1] = 0;
#pragma unroll 4
                for (int i = 0; i < depth; i++) {
                    const vector left = panel[strip][i][0], right = panel[strip][i][1];
#pragma unroll
                    for (int r = 0; r < ROWS; r++) {
                        const vector value = row[r][i];
                        sum[r][0] += value * left;
                        sum[r][1] += value * right;
                    }
                }
#pragma unroll
                for (int r = 0; r < 2 * ROWS; r++) {
                    const int x = strip * STRIP + r % 2 * WIDTH;
                    if (y + r / 2 >= rows) continue;
                    global REAL *to = c + (size_t)(y + r / 2) * n + x;
                    vector total = sum[r / 2][r % 2];
                    if (start > 0) total += load_some(to, columns - x);
                    store_some(total, to, columns - x);
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
