// What the C that ptx.py writes relies on. Every register is a u64 that holds the bits of its value.

typedef unsigned char u8, b8;
typedef unsigned short u16, b16;
typedef unsigned u32, b32;
typedef unsigned long long u64, b64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef _Bool pred;
typedef _Float16 f16;
typedef float f32, bf16;
typedef double f64;

#define CAST(from, to, x) ((union { from a; to b; }){.a = (x)}.b)
#define read_f16(x) CAST(u16, f16, x)
#define read_bf16(x) CAST(u32, f32, (x) << 16)
#define read_f32(x) CAST(u32, f32, x)
#define read_f64(x) CAST(u64, f64, x)
#define bits_f16(x) CAST(f16, u16, x)
#define bits_f32(x) CAST(f32, u32, x)
#define bits_f64(x) CAST(f64, u64, x)
static inline u64 bits_bf16(f32 x) {
    return x != x ? 0x7FFF : bits_f32(x) + 0x7FFF + (bits_f32(x) >> 16 & 1) >> 16;
}

// These are the results of running a thread. The last three are the driver's statuses.
enum { DONE, AT_BARRIER, YIELDED, MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719, NOT_SUPPORTED = 801 };

// A thread gives way at a barrier or a shuffle, and later continues at `resume`.
typedef struct { void *resume; u32 state, x, y, z, index; u64 offered; } Thread;
typedef struct { u32 x, y, z, *shape; char **parameters, *shared; } Block;

void *calloc(unsigned long, unsigned long);
int clock_gettime(int, long *), sched_yield(void);
void free(void *);

static u64 now_ns(void) {
    long now[2];
    sched_yield();  // A kernel that reads the clock is waiting, perhaps for the host.
    clock_gettime(1, now);
    return now[0] * 1000000000 + now[1];
}

static inline u32 permute(u32 low, u32 high, u32 selector) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selector >>= 4) {
        const s8 byte = ((u64)high << 32 | low) >> 8 * (selector & 7);
        result |= (u8)(selector & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

// Runs the blocks one after another. A block's threads take turns, and each has `size` bytes.
static inline __attribute__((always_inline)) int launch(
    int (*run)(Thread *, Block *), long size, long shared_bytes, char **parameters, u32 *shape) {
    const u32 count = shape[3] * shape[4] * shape[5];
    char *threads = calloc(count, size), *shared = calloc(1, shared_bytes + shape[6] + 1);
    Block block = {.shape = shape, .parameters = parameters, .shared = shared};
    int fault = 0;
    for (u32 i = 0; i < count; i++)
        *(Thread *)(threads + i * size) =
            (Thread){0, DONE, i % shape[3], i / shape[3] % shape[4], i / shape[3] / shape[4], i};
    for (block.z = 0; block.z < shape[2]; block.z++)
    for (block.y = 0; block.y < shape[1]; block.y++)
    for (block.x = 0; block.x < shape[0] && !fault; block.x++)
        for (u32 due = DONE, is_first = 1; (is_first || due) && !fault; is_first = 0) {
            u32 next = DONE;
            for (char *each = threads; each < threads + count * size; each += size) {
                Thread *thread = (Thread *)each;
                if (is_first) thread->resume = 0;
                if (thread->state == due) thread->state = run(thread, &block);
                if (thread->state > next) next = thread->state;
            }
            due = next;
            if (due > YIELDED) fault = due;
        }
    free(threads), free(shared);
    return fault;
}
