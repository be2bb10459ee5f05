// Fetch slices of A and B, DEPTH deep, into local memory. Each work-item copies WIDTH values at a
// time. Single values suit every alignment. outer_product.h or matrix_units.h defines the layout:
// A_PLACE says where a value of A goes, and B_SOURCE which column of B fills a place.

// Where copy i lies from the work-item's first one. A_LANES work-items share a row of A, and
// B_LANES one of B.
#define ITEMS (LX * LY)
#define A_SPAN (DEPTH < 8 ? DEPTH : 8)
#define A_LANES (A_SPAN / WIDTH)
#define B_LANES (RUN * LX / WIDTH)
#define TURNS(rows, lanes) (((rows) * (lanes) + ITEMS - 1) / ITEMS)
#define A_COPIES (TURNS(TILE_M, A_LANES) * (DEPTH / A_SPAN))
#define COPIES (A_COPIES + TURNS(DEPTH, B_LANES) * (COLUMNS / RUN))
#define A_ROW(i) (i / (DEPTH / A_SPAN) * (ITEMS / A_LANES))
#define A_STEP(i) (i % (DEPTH / A_SPAN) * A_SPAN)
#define B_STEP(i) ((i - A_COPIES) / (COLUMNS / RUN) * (ITEMS / B_LANES))
#define B_COLUMN(i) ((i - A_COPIES) % (COLUMNS / RUN) * RUN * LX)

// A slice's values may not divide evenly among the work-items. Some then skip their last copy.
#define HAS_COPY(i)                                                                \
    (i < A_COPIES ? TILE_M * A_LANES % ITEMS == 0 || a_row + A_ROW(i) < TILE_M     \
                  : DEPTH * B_LANES % ITEMS == 0 || STEP(i) < DEPTH)
#define EACH_COPY UNROLLED (int i = 0; i < COPIES; i++) if (HAS_COPY(i))
#define INSIDE(offset, last) (SMALL ? min(offset, last) : (offset))
#define STEP(i) (i < A_COPIES ? a_step + A_STEP(i) : b_step + B_STEP(i))
#define FROM(i)                                                                     \
    (i < A_COPIES ? from_a + (long)INSIDE(A_ROW(i), m - 1 - a_row) * k + A_STEP(i)  \
                  : from_b + (long)B_STEP(i) * n + INSIDE(B_COLUMN(i), n - WIDTH - b_column))
#define TO(i, slices)                                                     \
    (i < A_COPIES ? A_PLACE(slices, STEP(i), a_row + A_ROW(i))            \
                  : (local REAL *)(slices).b[STEP(i)] + b_place + B_COLUMN(i))

// The first slice of k starts before 0, and holds zeros there.
#define AIM(tile, to_the_end)                                                              \
    int unfetched = to_the_end;                                                            \
    const int start = k - unfetched * DEPTH;                                               \
    const int a_step = id % A_LANES * WIDTH, a_row = id / A_LANES, b_step = id / B_LANES;  \
    const int b_place = id % B_LANES * WIDTH, b_column = B_SOURCE(b_place);                \
    global const REAL *from_a = a + (long)(tile.row + a_row) * k + start + a_step;         \
    global const REAL *from_b = b + (long)(start + b_step) * n + tile.column + b_column;

// Past the last slice, that one is fetched again, which is cheaper than a branch. Only in a SMALL
// matrix can it start before 0.
#define EACH_LATER_COPY if (!SMALL || by) EACH_COPY
#define ADVANCE                                  \
    const int by = --unfetched > 0 ? DEPTH : 0;  \
    from_a += by, from_b += (long)by * n;

#if PTX  // NVIDIA's asynchronous copies need no registers, so they can run several slices ahead.

#define COPY(to, from)                                                     \
    asm volatile("cp.async.ca.shared.global" CACHE_HINT " [%0], [%1], %2;" \
                 :: "r"((uint)(size_t)(to)), "l"(from), "n"(WIDTH * sizeof(REAL)))
#define AWAIT(pending) asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");
#define COMMIT asm volatile("cp.async.commit_group;");
#define SPREAD (BUFFERS > 2 ? STEPS / 2 : 1)  // steps that share the copies, where there is time

#define START_FETCHING(tile, to_the_end)                             \
    AIM(tile, to_the_end)                                            \
    EACH_COPY {                                                      \
        if (start + STEP(i) >= 0) COPY(TO(i, buffers[0]), FROM(i));  \
        else UNROLLED (int j = 0; j < WIDTH; j++) TO(i, buffers[0])[j] = 0; \
    }                                                                \
    COMMIT                                                           \
    for (int ahead = 1; ahead < BUFFERS - 1; ahead++) {              \
        ADVANCE                                                      \
        if (by) EACH_COPY COPY(TO(i, buffers[ahead]), FROM(i));      \
        COMMIT                                                       \
    }
#define FETCH_BEFORE_BARRIER ADVANCE AWAIT(BUFFERS - 2)
#define FETCH_PART(part, to) EACH_LATER_COPY if (i * SPREAD / COPIES == part) COPY(TO(i, to), FROM(i));
#if WIDTH == 2  // Copies of two values were measured to be fastest when they start one step earlier.
#define FETCH_AFTER_BARRIER(to) FETCH_PART(0, to)
#define FETCH_IN_STEP(step, to) FETCH_PART(step + 1, to)
#else
#define FETCH_AFTER_BARRIER(to)
#define FETCH_IN_STEP FETCH_PART
#endif
#define FETCH_AFTER_STEPS(to) COMMIT
#define STOP_FETCHING AWAIT(0)

#else  // Anywhere else the next slice waits in registers.

#define START_FETCHING(tile, to_the_end)                        \
    AIM(tile, to_the_end)                                       \
    REAL next[COPIES];                                          \
    EACH_COPY next[i] = start + STEP(i) >= 0 ? *FROM(i) : 0;    \
    FETCH_AFTER_STEPS(buffers[0])
#define FETCH_BEFORE_BARRIER ADVANCE EACH_LATER_COPY next[i] = *FROM(i);
#define FETCH_AFTER_BARRIER(to)
#define FETCH_IN_STEP(step, to)
#define FETCH_AFTER_STEPS(to) EACH_COPY *TO(i, to) = next[i];
#define STOP_FETCHING

#endif
