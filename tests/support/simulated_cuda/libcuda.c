// The part of the driver API that the runner uses. Each stream is a thread, and device memory is the
// host's. Like the real driver, it refuses a call without a current context, a copy outside an
// allocation and a launch over the card's limits, and a kernel's fault is sticky.

#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define VERSION 13000  // Newer bindings must not need a function that this driver lacks.
#define TOTAL_BYTES (256u << 20)
#define SHARED_BYTES (48 << 10)
#define OPT_IN_SHARED_BYTES (96 << 10)
#define MAX_STREAMS 256
#define REQUIRE(condition, error) if (!(condition)) return CUDA_ERROR_##error
#define IN_CONTEXT REQUIRE(current, INVALID_CONTEXT); if (fault) return fault

void *(*open_module)(const void *image);  // Python sets this.
int persisting_resets;                    // The tests read this.
int is_taken;                             // A test sets this: another context has the card to itself.

// A translated module exports one of these for each kernel: see kernel.h.
struct CUfunc_st { int (*run)(char **, unsigned *); int shared, dynamic_shared, count, sizes[]; };
struct CUevent_st { CUstream stream; long position; double ms; };
typedef struct Command {
    enum { COPY, FILL, RECORD, WAIT, LAUNCH } kind;
    char *target, *source, *parameters[64];
    long size, pattern;
    unsigned shape[7];
    struct Command *next;
} Command;
struct CUstream_st {
    Command *first, *last;
    long enqueued, done, awaited, flags;
    pthread_cond_t has_work;
    CUstreamAttrValue window;
};
typedef struct Allocation { char *start; size_t size; struct Allocation *next; } Allocation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static CUstream streams[MAX_STREAMS];  // The first is the legacy default stream.
static int stream_count, is_started;
static _Thread_local CUcontext current;
static _Atomic CUresult fault;
static Allocation *allocations;
static size_t used_bytes;

static void await(CUstream stream, long position) {
    pthread_mutex_lock(&lock);
    while (stream->done < position) stream->awaited = position, pthread_cond_wait(&progress, &lock);
    pthread_mutex_unlock(&lock);
}

static void execute(Command *c) {
    struct timespec now;
    if (c->kind == COPY) memcpy(c->target, c->source, c->size);
    if (c->kind == FILL) {
        memcpy(c->target, &c->pattern, c->size > 1 ? 2 : 1);
        for (long done = 2; done < c->size; done *= 2)
            memcpy(c->target + done, c->target, done < c->size - done ? done : c->size - done);
    }
    if (c->kind == RECORD && !clock_gettime(CLOCK_MONOTONIC, &now))
        ((CUevent)c->target)->ms = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    if (c->kind == WAIT) await((CUstream)c->source, c->size);
    if (c->kind == LAUNCH && !fault) fault = ((CUfunction)c->target)->run(c->parameters, c->shape);
    for (int i = 0; c->parameters[i]; i++) free(c->parameters[i]);
}

static void *serve(void *argument) {
    CUstream stream = argument;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!stream->first) pthread_cond_wait(&stream->has_work, &lock);
        Command *command = stream->first;
        pthread_mutex_unlock(&lock);
        execute(command);
        pthread_mutex_lock(&lock);
        stream->first = command->next;
        stream->done++;
        if (stream->done == stream->awaited || command->kind == RECORD || !stream->first)
            pthread_cond_broadcast(&progress);
        free(command);
    }
}

static void append(CUstream stream, Command command) {
    Command *copy = memcpy(malloc(sizeof command), &command, sizeof command);
    stream->last = *(stream->first ? &stream->last->next : &stream->first) = copy;
    stream->enqueued++;
    pthread_cond_signal(&stream->has_work);
}

static CUstream named(CUstream stream) { return stream <= CU_STREAM_LEGACY ? streams[0] : stream; }

// The legacy stream and the blocking streams wait for each other.
static CUresult enqueue(CUstream stream, Command command) {
    stream = named(stream);
    pthread_mutex_lock(&lock);
    for (int i = 0; i < stream_count; i++) {
        CUstream other = streams[i];
        if ((stream == streams[0]) != (i == 0) && !stream->flags && !other->flags && other->first)
            append(stream, (Command){WAIT, .source = (char *)other, .size = other->enqueued});
    }
    append(stream, command);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static int is_allocated(CUdeviceptr address, size_t size) {
    for (Allocation *a = allocations; a; a = a->next)
        if (a->start <= (char *)address && (char *)address + size <= a->start + a->size) return 1;
    return 0;
}

CUresult cuDriverGetVersion(int *version) { return *version = VERSION, 0; }

CUresult cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    REQUIRE(!visible || *visible == '0', NO_DEVICE);
    if (is_started++) return 0;
    int (*ensure)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
    int (*run)(const char *) = dlsym(RTLD_DEFAULT, "PyRun_SimpleString");
    void (*release)(int) = dlsym(RTLD_DEFAULT, "PyGILState_Release");
    int state = ensure(), failed = run("__import__('simulated_cuda').attach()");
    release(state);
    return failed ? CUDA_ERROR_UNKNOWN : 0;
}

CUresult cuGetErrorString(CUresult error, const char **text) { return *text = "simulated", 0; }
CUresult cuDeviceGetCount(int *count) { REQUIRE(is_started, NOT_INITIALIZED); return *count = 1, 0; }
CUresult cuDeviceGet(CUdevice *card, int ordinal) { return *card = ordinal, 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice card) { return !strcpy(name, "Simulated GPU"); }
CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice card) { return !strcpy(id, "0000:3B:00.0"); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice card) { return *bytes = TOTAL_BYTES, 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute key, CUdevice card) {
#define HAS(name, number) if (key == CU_DEVICE_ATTRIBUTE_##name) return *value = number, 0;
    HAS(COMPUTE_CAPABILITY_MAJOR, 9) HAS(COMPUTE_CAPABILITY_MINOR, 0) HAS(MULTIPROCESSOR_COUNT, 1)
    HAS(MAX_THREADS_PER_BLOCK, 1024) HAS(MAX_BLOCK_DIM_X, 1024) HAS(MAX_BLOCK_DIM_Y, 1024)
    HAS(MAX_BLOCK_DIM_Z, 64) HAS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, OPT_IN_SHARED_BYTES)
    HAS(TOTAL_CONSTANT_MEMORY, 1 << 16) HAS(L2_CACHE_SIZE, 1 << 16) HAS(INTEGRATED, 0)
    HAS(MAX_PERSISTING_L2_CACHE_SIZE, 1 << 15) HAS(CLOCK_RATE, 1000000)
    HAS(COMPUTE_MODE, is_taken ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT)
    return CUDA_ERROR_INVALID_VALUE;
}

static CUresult create_stream(CUstream *stream, unsigned flags) {
    pthread_t thread;
    REQUIRE(stream_count < MAX_STREAMS, OUT_OF_MEMORY);
    *stream = streams[stream_count] = calloc(1, sizeof **stream);
    (*stream)->flags = flags;
    stream_count++;
    return pthread_create(&thread, NULL, serve, *stream);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice card) {
    CUstream legacy;
    REQUIRE(!is_taken, DEVICE_UNAVAILABLE);
    *context = (CUcontext)&lock;
    return stream_count ? 0 : create_stream(&legacy, 0);
}

CUresult cuCtxSetCurrent(CUcontext context) { return current = context, 0; }
CUresult cuCtxResetPersistingL2Cache(void) { IN_CONTEXT; return persisting_resets++, 0; }
CUresult cuProfilerStart(void) { IN_CONTEXT; return 0; }
CUresult cuProfilerStop(void) { IN_CONTEXT; return 0; }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { IN_CONTEXT; return create_stream(stream, flags); }
CUresult cuStreamSynchronize(CUstream s) { return await(named(s), named(s)->enqueued), fault; }

CUresult cuCtxSynchronize(void) {
    IN_CONTEXT;
    for (int i = 0; i < stream_count; i++) cuStreamSynchronize(streams[i]);
    return fault;
}

CUresult cuStreamSetAttribute(CUstream stream, CUstreamAttrID key, const CUstreamAttrValue *value) {
    REQUIRE(key == CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, INVALID_VALUE);
    return named(stream)->window = *value, 0;
}

CUresult cuStreamGetAttribute(CUstream stream, CUstreamAttrID key, CUstreamAttrValue *value) {
    return *value = named(stream)->window, 0;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { IN_CONTEXT; return !(*event = calloc(1, sizeof **event)); }
CUresult cuEventQuery(CUevent e) { REQUIRE(!e->stream || e->stream->done >= e->position, NOT_READY); return fault; }
CUresult cuEventSynchronize(CUevent event) { return await(event->stream, event->position), fault; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    if (fault) return fault;
    enqueue(stream, (Command){RECORD, (char *)event});
    event->stream = named(stream);
    return event->position = event->stream->enqueued, 0;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return enqueue(stream, (Command){WAIT, .source = (char *)event->stream, .size = event->position});
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
    REQUIRE(start->stream && end->stream, INVALID_HANDLE);
    *ms = end->ms - start->ms;
    return cuEventQuery(start) ?: cuEventQuery(end);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    IN_CONTEXT;
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(used_bytes + size <= TOTAL_BYTES, OUT_OF_MEMORY);
    Allocation *a = malloc(sizeof *a);
    *a = (Allocation){aligned_alloc(256, size), size, allocations};
    allocations = a;
    used_bytes += size;
    return *address = (CUdeviceptr)a->start, 0;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    Allocation **link = &allocations;
    while (*link && (*link)->start != (char *)address) link = &(*link)->next;
    REQUIRE(*link, INVALID_VALUE);
    cuCtxSynchronize();
    used_bytes -= (*link)->size;
    *link = (*link)->next;
    return free((void *)address), 0;
}

CUresult cuMemGetInfo(size_t *left, size_t *total) { return *left = (*total = TOTAL_BYTES) - used_bytes, 0; }
CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) { IN_CONTEXT; return !(*memory = malloc(size)); }
CUresult cuMemFreeHost(void *memory) { IN_CONTEXT; return free(memory), 0; }
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags) { return *address = (CUdeviceptr)memory, 0; }

#define COPY_IF(is_valid) \
    IN_CONTEXT; REQUIRE(is_valid, INVALID_VALUE); return enqueue(stream, (Command){COPY, (char *)to, (char *)from, .size = size})
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) { COPY_IF(is_allocated(to, size)); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) { COPY_IF(is_allocated(from, size)); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    COPY_IF(is_allocated(to, size) && is_allocated(from, size));
}

static CUresult fill(CUdeviceptr to, long pattern, size_t size, int alignment, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(is_allocated(to, size) && to % alignment == 0, INVALID_VALUE);
    return enqueue(stream, (Command){FILL, (char *)to, .size = size, .pattern = pattern});
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t n, CUstream stream) { return fill(to, byte * 257, n, 1, stream); }
CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short half, size_t n, CUstream stream) { return fill(to, half, 2 * n, 2, stream); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    REQUIRE(!memcmp(image, "\177ELF", 4) && (*module = open_module(image)), INVALID_IMAGE);
    return 0;
}

CUresult cuModuleUnload(CUmodule module) { IN_CONTEXT; return dlclose(module); }
CUresult cuFuncLoad(CUfunction function) { return 0; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    char symbol[1024];
    snprintf(symbol, sizeof symbol, "kernel_%s", name);
    REQUIRE(*function = dlsym(module, symbol), NOT_FOUND);
    (*function)->dynamic_shared = SHARED_BYTES - (*function)->shared;
    return 0;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute key, CUfunction function) {
    if (key == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) return *value = 1024, 0;
    REQUIRE(key == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE);
    return *value = function->dynamic_shared, 0;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute key, int value) {
    REQUIRE(key == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE);
    REQUIRE(function->shared + value <= OPT_IN_SHARED_BYTES, INVALID_VALUE);
    return function->dynamic_shared = value, 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
    IN_CONTEXT;
    REQUIRE(gx && gy && gz && gy < 65536 && gz < 65536 && bx * by * bz - 1 < 1024, INVALID_VALUE);
    REQUIRE(shared <= function->dynamic_shared && function->count < 64, INVALID_VALUE);
    Command command = {LAUNCH, (char *)function, .shape = {gx, gy, gz, bx, by, bz, shared}};
    for (int i = 0; i < function->count; i++)
        command.parameters[i] = memcpy(malloc(function->sizes[i]), parameters[i], function->sizes[i]);
    return enqueue(stream, command);
}

// The bindings ask for each function by its plain name, and cuda.h has renamed some to NAME_v2.
CUresult cuGetProcAddress(const char *name, void **found, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    char renamed[128];
    static void *self;
    self = self ?: dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    snprintf(renamed, sizeof renamed, "%s_v2", name);
    *found = version > VERSION ? NULL : dlsym(self, name) ?: dlsym(self, renamed);
    if (status) *status = *found ? 0 : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return 0;
}
