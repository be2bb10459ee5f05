// Register blocking and double buffering, in CUDA. A block of LX by LY threads computes a tile of C,
// and each thread keeps ROWS x COLUMNS of its elements in registers. So each value that a thread
// reads from shared memory feeds several multiply-adds. While the block multiplies one slice of A
// and B, the loads of the next slice are already under way, which hides the wait for global memory.

#define UNROLLED _Pragma("unroll") for

#define THREADS (LX * LY)
#define TILE_M (ROWS * LY)
#define TILE_N (COLUMNS * LX)
#define STEP_A (THREADS / DEPTH)  // The block copies this many rows of a slice at a time.
#define STEP_B (THREADS / TILE_N)
#define LOADS_A (TILE_M / STEP_A)
#define LOADS_B (DEPTH / STEP_B)

// Where a thread's i-th row or column lies in the tile. They come in runs of four, so one
// instruction loads a run, and neighbouring threads have neighbouring runs, so no banks conflict.
__device__ inline int place(int i, int thread, int threads) {
    return (i / 4 * threads + thread) * 4 + i % 4;
}

// Past its edges a matrix reads as zeros, which add nothing. That makes every size right.
__device__ inline REAL element(const REAL *matrix, int rows, int columns, int row, int column) {
    return row < rows && column < columns ? matrix[(size_t)row * columns + column] : 0;
}

// RESIDENT blocks must fit on a multiprocessor, so the compiler limits each thread's registers.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
matmul(int m, int n, int k, const REAL *__restrict__ a, const REAL *__restrict__ b,
       REAL *__restrict__ c) {
    // A's slice is stored transposed. Its padding spreads those stores over all the banks.
    __shared__ __align__(16) REAL slice_a[2][DEPTH][TILE_M + 4];
    __shared__ __align__(16) REAL slice_b[2][DEPTH][TILE_N];
    const int x = threadIdx.x, y = threadIdx.y, id = y * LX + x;
    const int top = blockIdx.y * TILE_M, left = blockIdx.x * TILE_N;
    REAL sums[ROWS][COLUMNS] = {}, next_a[LOADS_A], next_b[LOADS_B];

    // Neighbouring threads read neighbouring elements of a row, so their loads are coalesced.
    const int row_a = id / DEPTH, column_a = id % DEPTH, row_b = id / TILE_N, column_b = id % TILE_N;
    const auto fetch = [&](int start) {
        UNROLLED (int i = 0; i < LOADS_A; i++)
            next_a[i] = element(a, m, k, top + row_a + i * STEP_A, start + column_a);
        UNROLLED (int i = 0; i < LOADS_B; i++)
            next_b[i] = element(b, k, n, start + row_b + i * STEP_B, left + column_b);
    };

    fetch(0);
    for (int start = 0, turn = 0; start < k; start += DEPTH, turn ^= 1) {
        UNROLLED (int i = 0; i < LOADS_A; i++) slice_a[turn][column_a][row_a + i * STEP_A] = next_a[i];
        UNROLLED (int i = 0; i < LOADS_B; i++) slice_b[turn][row_b + i * STEP_B][column_b] = next_b[i];
        // One barrier is enough: a thread that runs ahead writes to the other pair of slices.
        __syncthreads();
        fetch(start + DEPTH);

        UNROLLED (int depth = 0; depth < DEPTH; depth++) {
            REAL from_a[ROWS], from_b[COLUMNS];
            UNROLLED (int i = 0; i < ROWS; i++) from_a[i] = slice_a[turn][depth][place(i, y, LY)];
            UNROLLED (int j = 0; j < COLUMNS; j++) from_b[j] = slice_b[turn][depth][place(j, x, LX)];
            UNROLLED (int i = 0; i < ROWS; i++)
                UNROLLED (int j = 0; j < COLUMNS; j++) sums[i][j] += from_a[i] * from_b[j];
        }
    }

    UNROLLED (int i = 0; i < ROWS; i++)
        UNROLLED (int j = 0; j < COLUMNS; j++) {
            const int row = top + place(i, y, LY), column = left + place(j, x, LX);
            if (row < m && column < n) c[(size_t)row * n + column] = sums[i][j];
        }
}
