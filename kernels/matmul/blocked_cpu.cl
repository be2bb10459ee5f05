// Register blocking for a CPU. A work-group is one core's job: it packs a panel of B so that it
// lies in cache in the order of use, then sweeps ROWS rows of A across it with a strip of C held in
// SIMD registers. Two loads and ROWS broadcasts feed 2 * ROWS vector multiply-adds.
// One work-item in a group is enough; more only take turns.
//
// Each row of B and of C lies in another page, where the hardware does not prefetch. So the kernel
// asks for the rows that it will need next.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(REAL, WIDTH) vector;
#define load JOIN(vload, WIDTH)
#define store JOIN(vstore, WIDTH)
#define STRIP (2 * WIDTH)
#define STRIPS (BLOCK_COLUMNS / STRIP)
#define ROWS_AHEAD 8
#define LINE (64 / (int)sizeof(REAL))  // This many values fill a cache line.

// On some processors, Intel's runtime compiles OpenCL's `prefetch` to nothing, so Clang's built-in
// replaces it. The extension below is tested only to recognise that runtime.
#ifdef cl_intel_vec_len_hint
#define prefetch(address, count) __builtin_prefetch(address)
#endif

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

void prefetch_row(global const REAL *row, int columns) {
#pragma unroll
    for (int x = 0; x < BLOCK_COLUMNS; x += LINE) prefetch(row + min(x, columns - 1), 1);
}

// Copies one row of B into the panel.
void pack_row(local vector panel[STRIPS][DEPTH][2], int i, global const REAL *from, int columns) {
    for (int x = 0; x < (columns + STRIP - 1) / STRIP * STRIP; x += WIDTH)
        panel[x / STRIP][i][x / WIDTH % 2] = load_some(from + x, columns - x);
}

// Writes the sums of one strip to C. After the first panel, it adds them to what C holds.
void write_strip(vector sum[ROWS][2], global REAL *c, int n, int rows, int columns, bool is_first) {
#pragma unroll
    for (int r = 0; r < 2 * ROWS; r++) {
        if (r / 2 >= rows) continue;
        const int x = r % 2 * WIDTH;
        global REAL *to = c + (size_t)(r / 2) * n + x;
        vector total = sum[r / 2][r % 2];
        if (!is_first) total += load_some(to, columns - x);
        store_some(total, to, columns - x);
    }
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
            prefetch_row(b + min(start + i + ROWS_AHEAD, k - 1L) * n, columns);
            // A full block passes its width as a constant, so the compiler drops the bounds tests.
            if (columns == BLOCK_COLUMNS) pack_row(panel, i, b + (start + i) * n, BLOCK_COLUMNS);
            else pack_row(panel, i, b + (start + i) * n, columns);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int y = id * ROWS; y < rows; y += LX * LY * ROWS) {
            // Past the last row, that row is computed again and not stored.
            global const REAL *row[ROWS];
#pragma unroll
            for (int r = 0; r < ROWS; r++) row[r] = a + (size_t)min(y + r, rows - 1) * k + start;

            for (int strip = 0; strip < strips; strip++) {
                for (int r = strip; r < ROWS; r += STRIPS)
                    prefetch_row(c + (size_t)min(y + ROWS + r, rows - 1) * n, columns);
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
                global REAL *to = c + (size_t)y * n + strip * STRIP;
                const int rows_left = rows - y, columns_left = columns - strip * STRIP;
                // Here too, the usual case passes constants.
                if (rows_left >= ROWS && columns_left >= STRIP && start > 0)
                    write_strip(sum, to, n, ROWS, STRIP, false);
                else
                    write_strip(sum, to, n, rows_left, columns_left, start == 0);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
