// The C that CUDA launchers share. It does what runtime/cuda_program.hpp does, for a program without tile.
#pragma once

namespace tile::detail::launcher_helpers {

inline constexpr const char* driver = R"(#include <dlfcn.h>
#include <pthread.h>

// The numbers and layouts in this file are those of cuda.h, whose ABI is stable.
typedef struct {
  void* base;
  uint64_t bytes;
  float hit_ratio;
  int hit_property, miss_property;
} tile_window;

typedef struct {
  int id;
  union {
    int enabled;
    unsigned cluster[3];
    tile_window window;
    char padding[64];
  } value;
} tile_attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  tile_attribute* attributes;
  unsigned attribute_count;
} tile_config;

typedef struct {
  uint64_t opaque[16];
} __attribute__((aligned(128))) tile_tensor_map;

typedef struct {
  int type;
  unsigned char internal[92];
  unsigned multiprocessors;
  unsigned char reserved[44];
} tile_resource;

typedef struct {
  int allocation_type, handle_types, location_type, device;
  uint64_t reserved[9];
} tile_pool_properties;

#define TILE_DRIVER_CALLS(X)                                                                                   \
  X(cuInit, unsigned) X(cuGetErrorString, int, const char**) X(cuDeviceGet, int*, int)                         \
  X(cuDeviceGetAttribute, int*, int, int) X(cuDevicePrimaryCtxRetain, void**, int) X(cuCtxGetCurrent, void**)  \
  X(cuCtxSetCurrent, void*) X(cuCtxGetDevice, int*) X(cuCtxGetId, void*, unsigned long long*)                  \
  X(cuStreamGetCtx, void*, void**) X(cuModuleLoadData, void**, const void*) X(cuModuleUnload, void*)           \
  X(cuModuleGetFunction, void**, void*, const char*) X(cuFuncSetAttribute, void*, int, int)                    \
  X(cuLaunchKernelEx, const tile_config*, void*, void**, void**) X(cuMemFreeAsync, void*, void*)               \
  X(cuMemPoolCreate, void**, const void*) X(cuMemPoolSetAttribute, void*, int, void*)                          \
  X(cuMemAllocFromPoolAsync, void**, uint64_t, void*, void*) X(cuThreadExchangeStreamCaptureMode, int*)        \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, void*, int, uint64_t)                                   \
  X(cuOccupancyMaxActiveClusters, int*, void*, const tile_config*)                                             \
  X(cuTensorMapEncodeTiled, tile_tensor_map*, int, unsigned, const void*, const uint64_t*, const uint64_t*,    \
    const uint32_t*, const uint32_t*, int, int, int, int)                                                      \
  X(cuTensorMapEncodeIm2col, tile_tensor_map*, int, unsigned, const void*, const uint64_t*, const uint64_t*,   \
    const int*, const int*, uint32_t, uint32_t, const uint32_t*, int, int, int, int)

#define TILE_MEMBER(name, ...) int (*name)(__VA_ARGS__);
static struct { TILE_DRIVER_CALLS(TILE_MEMBER) } tile_driver;
static int (*tile_context_resource)(void*, tile_resource*, int);  // null before CUDA 12.4
static int32_t tile_driver_status = -1;

static void tile_open_driver(void) {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* symbol;
#define TILE_BIND(name, ...)                              \
  if (!library || !(symbol = dlsym(library, #name))) return; \
  __builtin_memcpy(&tile_driver.name, &symbol, sizeof symbol);
  TILE_DRIVER_CALLS(TILE_BIND)
  symbol = dlsym(library, "cuCtxGetDevResource");
  __builtin_memcpy(&tile_context_resource, &symbol, sizeof symbol);
  tile_driver_status = tile_driver.cuInit(0);
}

static int32_t tile_start_driver(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, tile_open_driver);
  return tile_driver_status;
}

static const char* tile_explain(int32_t status) {
  const char* text = 0;
  return tile_start_driver() >= 0 && tile_driver.cuGetErrorString(status, &text) == 0 ? text : "unknown status";
}
)";

inline constexpr const char* call = R"(
typedef struct {
  unsigned long long context;  // its id, which unlike its address is never reused
  int device, version, multiprocessors, shared_bytes, window_bytes;
  void *stream, *own_context, *callers_context;
  int workspace_count;
  void* workspaces[TILE_WORKSPACES];
} tile_call;

static int32_t tile_describe_device(tile_call* call) {
  int device, major, minor;
  TILE_TRY(tile_driver.cuCtxGetDevice(&device));
  TILE_TRY(tile_driver.cuDeviceGetAttribute(&major, 75, device));
  TILE_TRY(tile_driver.cuDeviceGetAttribute(&minor, 76, device));
  TILE_TRY(tile_driver.cuDeviceGetAttribute(&call->multiprocessors, 16, device));
  TILE_TRY(tile_driver.cuDeviceGetAttribute(&call->shared_bytes, 97, device));
  TILE_TRY(tile_driver.cuDeviceGetAttribute(&call->window_bytes, 109, device));
  // A green context has only some of the device's.
  tile_resource resource = {0, {0}, 0, {0}};
  if (tile_context_resource && tile_context_resource(call->own_context, &resource, 1) == 0)
    call->multiprocessors = (int)resource.multiprocessors;
  call->device = device;
  call->version = 10 * major + minor;
  return 0;
}

// Gives `status`, or else the first failure of its own.
static int32_t tile_leave(tile_call* call, int32_t status) {
  while (call->workspace_count > 0) {
    const int32_t freed = tile_driver.cuMemFreeAsync(call->workspaces[--call->workspace_count], call->stream);
    if (status == 0) status = freed;
  }
  const int32_t restored = call->callers_context == call->own_context ? 0 : tile_driver.cuCtxSetCurrent(call->callers_context);
  return status != 0 ? status : restored;
}

// The call runs in the stream's context; for a default stream in the thread's, which becomes device 0's if it has none.
static int32_t tile_enter(tile_call* call, void* stream) {
  static __thread tile_call latest;
  void *current, *context;
  unsigned long long id;
  TILE_TRY(tile_start_driver());
  TILE_TRY(tile_driver.cuCtxGetCurrent(&current));
  context = current;
  if ((uintptr_t)stream > 2) TILE_TRY(tile_driver.cuStreamGetCtx(stream, &context));
  if (!context) {
    int device;
    TILE_TRY(tile_driver.cuDeviceGet(&device, 0));
    TILE_TRY(tile_driver.cuDevicePrimaryCtxRetain(&context, device));
    TILE_TRY(tile_driver.cuCtxSetCurrent(current = context));
  }
  TILE_TRY(tile_driver.cuCtxGetId(context, &id));
  if (context != current) TILE_TRY(tile_driver.cuCtxSetCurrent(context));
  *call = latest;
  call->stream = stream, call->own_context = context, call->callers_context = current;
  if (latest.version != 0 && latest.context == id && latest.own_context == context) return 0;
  call->context = id;
  const int32_t status = tile_describe_device(call);
  if (status != 0) return tile_leave(call, status);
  latest = *call;
  return 0;
}

// A device's pool of workspaces. The default one gives its memory back at each synchronisation, which is slow.
typedef struct tile_pool {
  int device;
  void* handle;
  struct tile_pool* earlier;
} tile_pool;

static inline int32_t tile_create_pool(tile_pool* pool) {
  const tile_pool_properties properties = {1, 0, 1, pool->device, {0}};
  uint64_t kept_bytes = 256U << 20;
  int mode = 2;  // relaxed, so that a capture allows this
  TILE_TRY(tile_driver.cuThreadExchangeStreamCaptureMode(&mode));
  int32_t status = tile_driver.cuMemPoolCreate(&pool->handle, &properties);
  if (status == 0) status = tile_driver.cuMemPoolSetAttribute(pool->handle, 4, &kept_bytes);
  TILE_TRY(tile_driver.cuThreadExchangeStreamCaptureMode(&mode));
  return status;
}

static inline int32_t tile_provide(tile_call* call, void** workspace, uint64_t bytes) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static tile_pool* latest;
  int32_t status = 0;
  pthread_mutex_lock(&mutex);
  tile_pool* pool = latest;
  while (pool && pool->device != call->device) pool = pool->earlier;
  if (!pool) {
    pool = (tile_pool*)__builtin_malloc(sizeof *pool);
    if (pool) pool->device = call->device, pool->earlier = latest;
    status = pool ? tile_create_pool(pool) : 2;
    if (status == 0) latest = pool;
    if (status != 0) __builtin_free(pool);
  }
  pthread_mutex_unlock(&mutex);
  if (status != 0) return status;
  TILE_TRY(tile_driver.cuMemAllocFromPoolAsync(workspace, bytes + 1, pool->handle, call->stream));
  call->workspaces[call->workspace_count++] = *workspace;
  return 0;
}
)";

inline constexpr const char* launch = R"(
typedef struct {
  const char* symbol;
  unsigned threads, shared_bytes, cluster_size;
  bool cooperative, dependent, shrinks;  // the last: it may have as few clusters as fit at once
} tile_plan;

typedef struct {
  void* handle;
  int64_t capacity;  // the blocks that can run at once, where that matters
} tile_function;

// An image in one context. It stays for as long as the process does.
typedef struct tile_loaded {
  unsigned long long context;
  void* own_context;
  struct tile_loaded* earlier;
  tile_function* functions;
} tile_loaded;

typedef struct {
  const void* (*bytes)(int version);
  const tile_plan* plans;
  int plan_count;
  tile_loaded* latest;
} tile_image;

static inline tile_loaded* tile_find(tile_image* image, const tile_call* call) {
  tile_loaded* loaded = __atomic_load_n(&image->latest, __ATOMIC_ACQUIRE);
  while (loaded && (loaded->context != call->context || loaded->own_context != call->own_context)) loaded = loaded->earlier;
  return loaded;
}

static inline int32_t tile_prepare(const tile_call* call, tile_function* function, void* module, const tile_plan* plan) {
  TILE_TRY(tile_driver.cuModuleGetFunction(&function->handle, module, plan->symbol));
  if (plan->cluster_size > 8) TILE_TRY(tile_driver.cuFuncSetAttribute(function->handle, 14, 1));
  TILE_TRY(tile_driver.cuFuncSetAttribute(function->handle, 8, (int)plan->shared_bytes));
  int count = 0;
  function->capacity = INT64_MAX;
  if (plan->cluster_size > 1) {
    tile_attribute shape;
    shape.id = 4, shape.value.cluster[0] = plan->cluster_size, shape.value.cluster[1] = shape.value.cluster[2] = 1;
    const tile_config config = {{plan->cluster_size, 1, 1}, {plan->threads, 1, 1}, plan->shared_bytes, 0, &shape, 1};
    TILE_TRY(tile_driver.cuOccupancyMaxActiveClusters(&count, function->handle, &config));
    function->capacity = (int64_t)count * plan->cluster_size;
  } else if (plan->cooperative || plan->shrinks) {
    TILE_TRY(tile_driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, function->handle, (int)plan->threads, plan->shared_bytes));
    function->capacity = (int64_t)count * call->multiprocessors;
  }
  return 0;
}

static inline int32_t tile_load(tile_image* image, const tile_call* call) {
  void* module;
  TILE_TRY(tile_driver.cuModuleLoadData(&module, image->bytes(call->version)));
  tile_loaded* const loaded = (tile_loaded*)__builtin_malloc(sizeof *loaded + (unsigned)image->plan_count * sizeof(tile_function));
  int32_t status = loaded ? 0 : 2;
  if (loaded) {
    loaded->context = call->context, loaded->own_context = call->own_context;
    loaded->earlier = image->latest, loaded->functions = (tile_function*)(loaded + 1);
  }
  for (int i = 0; i < image->plan_count && status == 0; ++i)
    status = tile_prepare(call, &loaded->functions[i], module, &image->plans[i]);
  if (status == 0) {
    __atomic_store_n(&image->latest, loaded, __ATOMIC_RELEASE);
  } else {
    __builtin_free(loaded);
    tile_driver.cuModuleUnload(module);
  }
  return status;
}

// Loads the image, and then fits a launch's blocks to the GPU or refuses them.
static inline int32_t tile_fit(const tile_call* call, tile_image* image, int number, int64_t* blocks) {
  if (*blocks == 0) return 0;
  if (!tile_find(image, call)) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    const int32_t status = tile_find(image, call) ? 0 : tile_load(image, call);
    pthread_mutex_unlock(&mutex);
    if (status != 0) return status;
  }
  const tile_plan* const plan = &image->plans[number];
  const int64_t capacity = tile_find(image, call)->functions[number].capacity;
  if (capacity == 0 && plan->cluster_size > 1) return -2;
  if (plan->shrinks && *blocks > capacity) *blocks = capacity;
  return plan->cooperative && *blocks > capacity ? -3 : 0;
}

// `l2_tensor` is kept in the L2 cache, if `l2_bytes` is not 0.
static inline int32_t tile_run(const tile_call* call, tile_image* image, int number, int64_t blocks, void** arguments,
                               const void* l2_tensor, uint64_t l2_bytes, float l2_hit_ratio) {
  const tile_plan* const plan = &image->plans[number];
  const uint64_t limit = (uint64_t)call->window_bytes;
  const tile_window window = {(void*)(uintptr_t)l2_tensor, l2_bytes < limit ? l2_bytes : limit, l2_hit_ratio, 2, 1};
  tile_attribute attributes[3];
  unsigned count = 0;
  if (window.bytes > 0) attributes[count].id = 1, attributes[count++].value.window = window;
  if (plan->cooperative) attributes[count].id = 2, attributes[count++].value.enabled = 1;
  if (plan->dependent) attributes[count].id = 6, attributes[count++].value.enabled = 1;
  const tile_config config = {{(unsigned)blocks, 1, 1}, {plan->threads, 1, 1}, plan->shared_bytes, call->stream, attributes, count};
  return tile_driver.cuLaunchKernelEx(&config, tile_find(image, call)->functions[number].handle, arguments, 0);
}

// The lists start at the fastest axis, and `pitches` are in bytes. The type is a CUtensorMapDataType. An im2col map has a `walk`: for each spatial axis its lower
// corner, its upper corner and its stride. The driver wants room for at least one window between the corners.
static inline int32_t tile_encode(tile_tensor_map* map, const void* tensor, int element_type, unsigned rank,
                                  const uint64_t* extents, const uint64_t* pitches, const uint32_t* box, int swizzle_bytes,
                                  const int* walk) {
  const int type = element_type, swizzle = swizzle_bytes == 128 ? 3 : swizzle_bytes / 32;
  uint32_t steps[] = {1, 1, 1, 1, 1};
  int lower[3] = {0}, upper[3] = {0};
  if (!walk) return tile_driver.cuTensorMapEncodeTiled(map, type, rank, tensor, extents, pitches + 1, box, steps, 0, swizzle, 2, 0);
  for (unsigned i = 0; i + 2 < rank; ++i, walk += 3) {
    const int least = walk[0] + 1 - (int)extents[i + 1];
    lower[i] = walk[0], upper[i] = walk[1] > least ? walk[1] : least, steps[i + 1] = (uint32_t)walk[2];
  }
  return tile_driver.cuTensorMapEncodeIm2col(map, type, rank, tensor, extents, pitches + 1, lower, upper, box[0], box[1],
                                             steps, 0, swizzle, 2, 0);
}
)";

}  // namespace tile::detail::launcher_helpers
