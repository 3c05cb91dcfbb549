#include "stand_in.hpp"

#include <cuda.h>
#include <fmt/format.h>
#include <nvrtc.h>
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

#include <atomic>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): CUDA's names
// NOLINTBEGIN(bugprone-reserved-identifier, readability-non-const-parameter, performance-no-int-to-ptr)
struct CUctx_st {
  int device;
  unsigned long long id;
  int multiprocessors;
  bool alive = true;
};
struct CUmemPoolHandle_st {
  int device;
  cuuint64_t kept_bytes = 0;
};
struct CUstream_st {
  CUcontext context;
};
struct CUgraph_st {
  int launches;
};
struct CUgraphExec_st {
  int launches;
  CUcontext context;
};
struct CUfunc_st {
  std::string name;
  CUcontext context;
  int shared_bytes = 48 * 1024;
};
struct CUmod_st {
  std::list<CUfunc_st> functions;
};
struct _nvrtcProgram {
  std::string ptx;
  std::string cubin;
  std::string log;
};

namespace tile::testing::stand_in {
namespace {

CUctx_st contexts[] = {{0, 1, 132}, {1, 2, 84}};
CUstream_st streams[] = {{&contexts[0]}, {&contexts[1]}};
thread_local CUcontext current = nullptr;
std::list<CUctx_st> green_contexts;
std::list<CUstream_st> green_streams;
std::list<CUmemPoolHandle_st> pools;
unsigned long long last_id = 2;
int second_version = 86;
CUstream captured = nullptr;
bool capture_is_spoilt = false;
int launches_before_capture = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

struct Allocation {
  unsigned long long id;
  CUcontext context;
};
std::map<CUdeviceptr, Allocation> allocations;

std::mutex record_mutex;
std::string record;
std::string failing;
bool recording = true;
int integer_count = 0;
int map_count = 0;
std::atomic<int> module_count = 0;
std::atomic<int> launch_count = 0;
std::atomic<int> compilation_count = 0;

void note(const std::string& line) {
  const std::lock_guard lock(record_mutex);
  record += line + "\n";
}

bool fails(const char* function) {
  if (failing.empty() || !std::string_view(function).starts_with(failing)) return false;
  failing.clear();
  return true;
}

CUresult outcome(const char* function = __builtin_FUNCTION()) {
  return fails(function) ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

template <class T, std::convertible_to<T> Value>
CUresult give(T* place, const Value& value, const char* function = __builtin_FUNCTION()) {
  const CUresult result = outcome(function);
  if (result == CUDA_SUCCESS) *place = value;
  return result;
}

CUresult refuse_dead_context() { return note("a dead context was used"), CUDA_ERROR_CONTEXT_IS_DESTROYED; }

int blocks_per_multiprocessor(unsigned threads) { return std::min(16, 2048 / static_cast<int>(threads)); }

nvrtcResult compiled(const char* function = __builtin_FUNCTION()) {
  return fails(function) ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

std::string describe(const CUlaunchAttribute& attribute) {
  const CUaccessPolicyWindow& window = attribute.value.accessPolicyWindow;
  switch (attribute.id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE: return attribute.value.cooperative == 1 ? "cooperative" : "?";
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
      return attribute.value.programmaticStreamSerializationAllowed == 1 ? "dependent" : "?";
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
      if (window.hitProp != CU_ACCESS_PROPERTY_PERSISTING || window.missProp != CU_ACCESS_PROPERTY_STREAMING)
        return "?";
      return fmt::format("{} bytes at {} persist by {}", window.num_bytes, window.base_ptr, window.hitRatio);
    default: return "?";
  }
}

}  // namespace

std::string take_record() { return std::exchange(record, {}); }
void set_recording(bool on) { recording = on; }
void expect_arguments(int integers, int maps) { integer_count = integers, map_count = maps; }
void fail_once(const std::string& function) { failing = function; }
bool failure_is_pending() { return !std::exchange(failing, {}).empty(); }
void* stream_on(int device) { return &streams[device]; }
void* green_stream(int multiprocessors) {
  return &green_streams.emplace_back(
      CUstream_st{&green_contexts.emplace_back(CUctx_st{0, ++last_id, multiprocessors})});
}
void destroy_context_of(void* stream) {
  CUcontext context = static_cast<CUstream>(stream)->context;
  context->alive = false;
  std::erase_if(allocations, [&](const auto& one) { return one.second.context == context; });
}
void replace_second_device(int version) { second_version = version, contexts[1].id = ++last_id; }
bool has_green_contexts() { return CUDA_VERSION >= 12040; }
void set_capturing(void* stream) { captured = static_cast<CUstream>(stream); }
int current_device() { return current != nullptr ? current->device : -1; }
int loaded_modules() { return module_count; }
int launches() { return launch_count; }
int compilations() { return compilation_count; }

extern "C" {

CUresult cuInit(unsigned) { return outcome(); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "the stand-in failed"); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return ordinal < 2 ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, static_cast<size_t>(length), "stand-in");
  return outcome();
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, device == 0 ? 9 : second_version / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, device == 0 ? 0 : second_version % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, device == 0 ? 132 : 84);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, device == 0 ? 232448 : 101376);
    case CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE:
    case CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE: return give(value, 1000);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (!contexts[device].alive) contexts[device].alive = true, contexts[device].id = ++last_id;
  return give(context, &contexts[device]);
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return outcome(); }
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* active) {
  return give(active, contexts[device].alive);
}
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current); }
CUresult cuCtxSetCurrent(CUcontext context) {
  return context == nullptr || context->alive ? give(&current, context) : refuse_dead_context();
}
CUresult cuCtxGetDevice(CUdevice* device) {
  return current != nullptr ? give(device, current->device) : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  if (context == nullptr) return current->alive ? give(id, current->id) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
  return context->alive ? give(id, context->id) : refuse_dead_context();
}
#if CUDA_VERSION >= 12040
CUresult cuCtxGetDevResource(CUcontext context, CUdevResource* resource, CUdevResourceType type) {
  if (type != CU_DEV_RESOURCE_TYPE_SM) return CUDA_ERROR_INVALID_VALUE;
  *resource = {};
  return give(&resource->sm.smCount, context->multiprocessors);
}
#endif
CUresult cuCtxGetLimit(size_t* value, CUlimit) { return give(value, 0); }
CUresult cuCtxSetLimit(CUlimit limit, size_t) {
  return limit == CU_LIMIT_PERSISTING_L2_CACHE_SIZE ? outcome() : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuCtxSynchronize() {
  if (captured != nullptr) return capture_is_spoilt = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return note("synchronize"), outcome();
}
CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  if (flags != CU_STREAM_DEFAULT) return CUDA_ERROR_INVALID_VALUE;
  if (fails("cuStreamCreate")) return CUDA_ERROR_LAUNCH_FAILED;
  return note(fmt::format("create a stream on {}", current->device)), give(stream, new CUstream_st{current});
}
CUresult cuStreamDestroy(CUstream stream) { return delete stream, note("destroy a stream"), CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return note("wait for a stream"), outcome(); }
CUresult cuStreamWaitEvent(CUstream, CUevent event, unsigned flags) {
  if (flags != CU_EVENT_WAIT_DEFAULT) return CUDA_ERROR_INVALID_VALUE;
  return note(fmt::format("hold {} launches behind", launch_count - *reinterpret_cast<int*>(event))), outcome();
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  if (captured != nullptr || mode != CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) return CUDA_ERROR_ILLEGAL_STATE;
  return launches_before_capture = launch_count, give(&captured, stream);
}
/// A graph is the count of its launches.
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  if (std::exchange(captured, nullptr) != stream) return CUDA_ERROR_ILLEGAL_STATE;
  if (std::exchange(capture_is_spoilt, false)) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  return *graph = new CUgraph_st{launch_count - launches_before_capture}, CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph graph) { return delete graph, note("destroy a graph"), CUDA_SUCCESS; }
CUresult cuGraphInstantiateWithFlags(CUgraphExec* instance, CUgraph graph, unsigned long long) {
  if (fails("cuGraphInstantiate")) return CUDA_ERROR_LAUNCH_FAILED;
  return *instance = new CUgraphExec_st{graph->launches, current}, CUDA_SUCCESS;
}
CUresult cuGraphExecDestroy(CUgraphExec instance) { return delete instance, note("destroy an instance"), CUDA_SUCCESS; }
CUresult cuGraphLaunch(CUgraphExec instance, CUstream) {
  if (instance->context != current) return CUDA_ERROR_INVALID_CONTEXT;
  return note(fmt::format("replay {} on {}", instance->launches, current->device)), outcome();
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) { return give(context, stream->context); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return give(status, stream != nullptr && stream == captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                              : CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), outcome();
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options, void** values) {
  if (fails("cuModuleLoadDataEx")) {
    if (count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER && options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      std::strncpy(static_cast<char*>(values[0]), "the driver's log", reinterpret_cast<size_t>(values[1]));
    return CUDA_ERROR_LAUNCH_FAILED;
  }
  note(fmt::format("load {} on {}", static_cast<const char*>(image), current->device));
  // A launcher never unloads, so these hold them for the leak checker.
  static auto& modules = *new std::list<CUmod_st>;
  const std::lock_guard lock(record_mutex);
  *module = &modules.emplace_back();
  ++module_count;
  return CUDA_SUCCESS;
}
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}
CUresult cuModuleUnload(CUmodule) { return --module_count, CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  module->functions.push_back({name, current});
  return give(function, &module->functions.back());
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) return note("allow large clusters"), outcome();
  return which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? give(&function->shared_bytes, value)
                                                                  : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, CUfunction, int threads, size_t) {
  return give(count, blocks_per_multiprocessor(static_cast<unsigned>(threads)));
}
/// As on an H100, clusters of more than two can use 120 multiprocessors.
CUresult cuOccupancyMaxActiveClusters(int* count, CUfunction function, const CUlaunchConfig* config) {
  if (config->numAttrs != 1 || config->attrs[0].id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION ||
      std::cmp_greater(config->sharedMemBytes, function->shared_bytes))
    return CUDA_ERROR_INVALID_VALUE;
  const auto& shape = config->attrs[0].value.clusterDim;
  if (shape.y != 1 || shape.z != 1 || config->gridDimX % shape.x != 0) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  return give(count, std::min(current->multiprocessors, shape.x > 2 ? 120 : 132) / static_cast<int>(shape.x));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
  if (function->context != current || (config->hStream != nullptr && config->hStream->context != current))
    return CUDA_ERROR_INVALID_HANDLE;
  if (std::cmp_greater(config->sharedMemBytes, function->shared_bytes)) return CUDA_ERROR_INVALID_VALUE;
  ++launch_count;
  if (!recording) return outcome();
  std::string line =
      fmt::format("{}<<<{}, {}, {}>>> on {}:", function->name, config->gridDimX * config->gridDimY * config->gridDimZ,
                  config->blockDimX * config->blockDimY * config->blockDimZ, config->sharedMemBytes, current->device);
  for (int i = 0; i < integer_count; ++i) line += fmt::format(" {}", *static_cast<int64_t*>(arguments[i]));
  for (int i = 0; i < map_count; ++i) line += fmt::format(" [{}]", static_cast<char*>(arguments[integer_count + i]));
  for (unsigned i = 0; i < config->numAttrs; ++i) line += ", " + describe(config->attrs[i]);
  return note(line), outcome();
}

/// The map is a text.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* tensor,
                                const cuuint64_t* extents, const cuuint64_t* pitches, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (reinterpret_cast<uintptr_t>(map) % alignof(CUtensorMap) != 0 || rank != 2 || steps[0] != 1 ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || promotion != CU_TENSOR_MAP_L2_PROMOTION_L2_128B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
    return CUDA_ERROR_INVALID_VALUE;
  *fmt::format_to_n(reinterpret_cast<char*>(map), sizeof *map - 1, "{} {}x{} of {}, pitch {}, box {}x{}, {}", tensor,
                    extents[1], extents[0], type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 ? "half" : "another type",
                    pitches[0], box[1], box[0],
                    swizzle == CU_TENSOR_MAP_SWIZZLE_128B ? "swizzle 128" : "another swizzle")
       .out = '\0';
  return outcome();
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank, void* tensor,
                                 const cuuint64_t* extents, const cuuint64_t* pitches, const int* lower,
                                 const int* upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  if (rank != 4 || steps[0] != 1 || steps[3] != 1 || swizzle != CU_TENSOR_MAP_SWIZZLE_128B)
    return CUDA_ERROR_INVALID_VALUE;
  for (int axis = 0; axis < 2; ++axis) {
    if (static_cast<int>(extents[axis + 1]) + upper[axis] <= lower[axis]) return CUDA_ERROR_INVALID_VALUE;
  }
  *fmt::format_to_n(reinterpret_cast<char*>(map), sizeof *map - 1,
                    "{} {}x{}x{}x{}, pitch {}, from {},{} to {},{} by {},{}, box {}x{}", tensor, extents[3], extents[2],
                    extents[1], extents[0], pitches[1], lower[1], lower[0], upper[1], upper[0], steps[2], steps[1],
                    pixels, channels)
       .out = '\0';
  return outcome();
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  CUdeviceptr lowest = 1U << 30U;
  while (allocations.contains(lowest)) lowest += 1U << 20U;
  allocations[lowest] = {++last_id, current};
  return note(fmt::format("allocate {}", bytes)), give(address, lowest);
}
CUresult cuMemFree(CUdeviceptr address) { return allocations.erase(address), note("free"), outcome(); }
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  if (captured != nullptr && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  CUmemPoolProps right{};
  right.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  right.location = {CU_MEM_LOCATION_TYPE_DEVICE, current->device};
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it has no padding
  if (std::memcmp(properties, &right, sizeof right) != 0) return CUDA_ERROR_INVALID_VALUE;
  return give(pool, &pools.emplace_back(CUmemPoolHandle_st{current->device}));
}
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute which, void* value) {
  if (which != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return CUDA_ERROR_INVALID_VALUE;
  return give(&pool->kept_bytes, *static_cast<cuuint64_t*>(value));
}
/// It refuses a pool that would not keep the memory.
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream) {
  if (pool->device != current->device || pool->kept_bytes < bytes || capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
    return CUDA_ERROR_INVALID_VALUE;
  return note(fmt::format("allocate {} on the stream", bytes)), give(address, 1U << 31U);
}
CUresult cuMemFreeAsync(CUdeviceptr, CUstream) { return note("free on the stream"), outcome(); }
CUresult cuMemsetD8(CUdeviceptr, unsigned char, size_t) { return outcome(); }
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char, size_t, CUstream) {
  const auto found = allocations.find(address);
  return found == allocations.end() || found->second.context == current ? outcome() : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuMemcpy(CUdeviceptr, CUdeviceptr, size_t) { return outcome(); }
CUresult cuMemcpyAsync(CUdeviceptr, CUdeviceptr, size_t bytes, CUstream) {
  return note(fmt::format("copy {} on the stream", bytes)), outcome();
}
/// The device's memory is the first 4 GB, in allocations of 256 bytes.
CUresult cuPointerGetAttribute(void* answer, CUpointer_attribute which, CUdeviceptr address) {
  if (address >> 32U != 0) return CUDA_ERROR_INVALID_VALUE;
  if (which == CU_POINTER_ATTRIBUTE_BUFFER_ID || which == CU_POINTER_ATTRIBUTE_CONTEXT) {
    const auto found = allocations.find(address);
    if (found == allocations.end()) return CUDA_ERROR_INVALID_VALUE;
    return which == CU_POINTER_ATTRIBUTE_CONTEXT ? give(static_cast<CUcontext*>(answer), found->second.context)
                                                 : give(static_cast<unsigned long long*>(answer), found->second.id);
  }
  if (which == CU_POINTER_ATTRIBUTE_RANGE_SIZE) return give(static_cast<size_t*>(answer), size_t{256});
  if (which != CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) return CUDA_ERROR_INVALID_VALUE;
  return give(static_cast<CUdeviceptr*>(answer), address / 256 * 256);
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* tensor) {
  const CUtensorMap old = *map;
  const char* rest = std::strchr(reinterpret_cast<const char*>(&old), ' ');
  *fmt::format_to_n(reinterpret_cast<char*>(map), sizeof *map - 1, "{}{}", tensor, rest).out = '\0';
  return outcome();
}

/// An event holds the count of launches, each of which takes a quarter of a millisecond.
CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, reinterpret_cast<CUevent>(new int)); }
CUresult cuEventDestroy(CUevent event) { return delete reinterpret_cast<int*>(event), CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream) { return give(reinterpret_cast<int*>(event), launch_count.load()); }
CUresult cuEventSynchronize(CUevent) { return outcome(); }
/// The GPU is always one launch behind.
CUresult cuEventQuery(CUevent event) {
  return *reinterpret_cast<int*>(event) == launch_count ? CUDA_ERROR_NOT_READY : outcome();
}
#undef cuEventElapsedTime  // CUDA 12.8 added a second version, which earlier drivers lack
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent stop) {
  return give(milliseconds, static_cast<float>(*reinterpret_cast<int*>(stop) - *reinterpret_cast<int*>(start)) / 4);
}

const char* nvrtcGetErrorString(nvrtcResult) { return "the stand-in failed"; }
nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = 0, compiled(); }
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int, const char* const*,
                               const char* const*) {
  if (compiled() != NVRTC_SUCCESS) return NVRTC_ERROR_COMPILATION;
  const char* variant = std::strstr(source, "multiple of 16 bytes") != nullptr ? "fast" : "general";
  *program = new _nvrtcProgram{variant, variant, "NVRTC's log"};
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const* options) {
  ++compilation_count;
  program->ptx += std::string(" ptx ") + (std::strchr(options[0], '=') + 1) + '\0';
  program->cubin += std::string(" cubin ") + (std::strchr(options[0], '=') + 1) + '\0';
  program->log.append(2, '\0');
  return compiled();
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) { return *size = program->ptx.size(), compiled(); }
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* bytes) { return program->ptx.copy(bytes, SIZE_MAX), compiled(); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { return *size = program->cubin.size(), compiled(); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* bytes) {
  return program->cubin.copy(bytes, SIZE_MAX), compiled();
}
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return *size = program->log.size(), compiled();
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* bytes) {
  return program->log.copy(bytes, SIZE_MAX), compiled();
}

#ifdef NVTX_VERSION
/// How a profiler attaches to NVTX.
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t find_table) {
  NvtxFunctionTable slots = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks*>(find_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &slots, &count);
  *slots[NVTX_CBID_CORE_RangePushA] =
      reinterpret_cast<NvtxFunctionPointer>(+[](const char* name) { return note(std::string("push ") + name), 0; });
  *slots[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(+[] { return note("pop"), 0; });
  return 1;
}
#endif

}  // extern "C"
}  // namespace tile::testing::stand_in
// NOLINTEND(bugprone-reserved-identifier, readability-non-const-parameter, performance-no-int-to-ptr)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
