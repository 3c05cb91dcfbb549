// The CUDA driver, loaded at run time. The numbers and layouts here are those of cuda.h, whose ABI is stable.
#pragma once

#include <cstdint>

#include "tile/support/files.hpp"
#include "tile/support/shared_library.hpp"
#include "tile/support/stack.hpp"

namespace tile::detail {

namespace cu {

inline constexpr int invalid_value = 1;
inline constexpr int cooperative_launch_too_large = 720;

inline constexpr int multiprocessor_count = 16;
inline constexpr int compute_capability_major = 75;
inline constexpr int compute_capability_minor = 76;
inline constexpr int max_shared_bytes = 97;
inline constexpr int max_persisting_l2_bytes = 108;
inline constexpr int max_access_policy_window_bytes = 109;
inline constexpr int function_max_dynamic_shared_bytes = 8;
inline constexpr int function_allow_large_clusters = 14;
inline constexpr int portable_cluster_size = 8;
inline constexpr int jit_error_log = 5;
inline constexpr int jit_error_log_bytes = 6;
inline constexpr int pointer_context = 1;
inline constexpr int pointer_memory_type = 2;
inline constexpr int pointer_buffer_id = 7;
inline constexpr int pointer_range_start = 11;
inline constexpr int pointer_range_size = 12;
inline constexpr int limit_persisting_l2_bytes = 6;
inline constexpr int access_streaming = 1;
inline constexpr int access_persisting = 2;
inline constexpr int tensor_map_l2_promotion_128 = 2;
inline constexpr int resource_multiprocessors = 1;
inline constexpr int allocation_pinned = 1;
inline constexpr int location_device = 1;
inline constexpr int pool_release_threshold = 4;
inline constexpr int capture_mode_relaxed = 2;

inline constexpr int launch_access_policy_window = 1;
inline constexpr int launch_cooperative = 2;
inline constexpr int launch_cluster_dimension = 4;
inline constexpr int launch_programmatic_serialization = 6;

struct AccessPolicyWindow {
  void* base;
  size_t bytes;
  float hit_ratio;
  int hit_property;
  int miss_property;
};

struct LaunchAttribute {
  int id;
  union {
    int enabled;
    unsigned cluster[3];
    AccessPolicyWindow window;
    char padding[64];
  };
};
static_assert(sizeof(LaunchAttribute) == 72);

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct DeviceResource {
  int type;
  unsigned char internal[92];
  unsigned multiprocessors;
  unsigned char reserved[44];
};

struct alignas(8) PoolProperties {
  int allocation_type;
  int handle_types;
  int location_type;
  int device;
  unsigned char reserved[72];
};

struct alignas(128) EncodedTensorMap {
  uint64_t opaque[16];
};

}  // namespace cu

inline SharedLibrary open_cuda_driver() { return SharedLibrary({environment_or("TILE_CUDA_DRIVER", "libcuda.so.1")}); }

/// The null stream, CU_STREAM_LEGACY or CU_STREAM_PER_THREAD.
inline bool is_default_stream(void* stream) { return reinterpret_cast<uintptr_t>(stream) <= 2; }

/// One entry point. Calling it throws Error if it fails; `raw` gives the status instead.
template <class... Parameters>
struct DriverCall {
  const char* name;
  int (*raw)(Parameters...) = nullptr;

  void operator()(Parameters... arguments) const { check(raw(arguments...)); }
  void check(int status) const;
};

class CudaDriver {
 public:
  /// Throws Error, saying what to install, if there is no driver or no GPU.
  [[gnu::always_inline]] static const CudaDriver& instance() {
    static const CudaDriver driver;
    return driver;
  }

  std::string describe(int status) const {
    const char* text = nullptr;
    return error_text.raw(status, &text) == 0 ? formatted("{} (error {})", text, status)
                                              : formatted("error {}", status);
  }

  int attribute(int which, int device) const {
    int value = 0;
    device_attribute(&value, which, device);
    return value;
  }
  int version_of(int device) const {
    return 10 * attribute(cu::compute_capability_major, device) + attribute(cu::compute_capability_minor, device);
  }

  /// It is retained for the life of the process, as the CUDA runtime does.
  void* primary_context(int ordinal) const {
    int device = 0;
    void* context = nullptr;
    get_device(&device, ordinal);
    retain_primary_context(&context, device);
    return context;
  }

  /// The stream's context; for a default stream the thread's, which becomes device 0's if it has none.
  void* context_of(void* stream) const {
    void* context = nullptr;
    is_default_stream(stream) ? current_context(&context) : stream_context(stream, &context);
    if (context == nullptr) set_context(context = primary_context(0));
    return context;
  }

  uint64_t id_of(void* context) const {
    unsigned long long id = 0;
    context_id(context, &id);
    return id;
  }

  /// A module in the thread's context, from machine code or PTX.
  void* load(const std::string& image) const {
    if (stack_is_short()) return on_own_stack([&] { return load(image); });
    char log[4096]{};
    int options[] = {cu::jit_error_log, cu::jit_error_log_bytes};
    void* values[] = {log, reinterpret_cast<void*>(sizeof log - 1)};  // NOLINT(performance-no-int-to-ptr)
    void* module = nullptr;
    if (const int status = load_module.raw(&module, image.c_str(), 2, options, values); status != 0) {
      fail({}, "{} failed: {}. If NVRTC is newer than the driver, set TILE_NVRTC to an older one\n{}", load_module.name,
           describe(status), static_cast<const char*>(log));
    }
    return module;
  }

  DriverCall<unsigned> initialize{"cuInit"};
  DriverCall<int, const char**> error_text{"cuGetErrorString"};
  DriverCall<int*, int> get_device{"cuDeviceGet"};
  DriverCall<char*, int, int> device_name{"cuDeviceGetName"};
  DriverCall<int*, int, int> device_attribute{"cuDeviceGetAttribute"};
  DriverCall<void**, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  DriverCall<int> release_primary_context{"cuDevicePrimaryCtxRelease_v2"};
  DriverCall<int, unsigned*, int*> primary_context_state{"cuDevicePrimaryCtxGetState"};
  DriverCall<void**> current_context{"cuCtxGetCurrent"};
  DriverCall<void*> set_context{"cuCtxSetCurrent"};
  DriverCall<int*> context_device{"cuCtxGetDevice"};
  DriverCall<void*, unsigned long long*> context_id{"cuCtxGetId"};
  DriverCall<void*, cu::DeviceResource*, int> context_resource{"cuCtxGetDevResource"};  // null before CUDA 12.4
  DriverCall<size_t*, int> get_limit{"cuCtxGetLimit"};
  DriverCall<int, size_t> set_limit{"cuCtxSetLimit"};
  DriverCall<> synchronize{"cuCtxSynchronize"};
  DriverCall<void*, void**> stream_context{"cuStreamGetCtx"};
  DriverCall<void*, int*> stream_is_capturing{"cuStreamIsCapturing"};
  DriverCall<int*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
  DriverCall<void**, const void*, unsigned, int*, void**> load_module{"cuModuleLoadDataEx"};
  DriverCall<void*> unload_module{"cuModuleUnload"};
  DriverCall<void**, void*, const char*> module_function{"cuModuleGetFunction"};
  DriverCall<void*, int, int> set_function_attribute{"cuFuncSetAttribute"};
  DriverCall<int*, void*, int, size_t> resident_blocks{"cuOccupancyMaxActiveBlocksPerMultiprocessor"};
  DriverCall<int*, void*, const cu::LaunchConfig*> resident_clusters{"cuOccupancyMaxActiveClusters"};
  DriverCall<const cu::LaunchConfig*, void*, void**, void**> launch{"cuLaunchKernelEx"};
  DriverCall<void**, size_t> allocate{"cuMemAlloc_v2"};
  DriverCall<void*> free{"cuMemFree_v2"};
  DriverCall<void**, const cu::PoolProperties*> create_pool{"cuMemPoolCreate"};
  DriverCall<void*, int, void*> set_pool_attribute{"cuMemPoolSetAttribute"};
  DriverCall<void**, size_t, void*, void*> allocate_async{"cuMemAllocFromPoolAsync"};
  DriverCall<void*, void*> free_async{"cuMemFreeAsync"};
  DriverCall<void*, unsigned char, size_t, void*> fill_async{"cuMemsetD8Async"};
  DriverCall<void*, const void*, size_t> copy{"cuMemcpy"};
  DriverCall<void*, const void*, size_t, void*> copy_async{"cuMemcpyAsync"};
  DriverCall<void*, unsigned char, size_t> fill{"cuMemsetD8_v2"};
  DriverCall<void*, int, const void*> pointer_attribute{"cuPointerGetAttribute"};
  DriverCall<void**, unsigned> create_event{"cuEventCreate"};
  DriverCall<void*> destroy_event{"cuEventDestroy_v2"};
  DriverCall<void*, void*> record_event{"cuEventRecord"};
  DriverCall<void*> wait_for_event{"cuEventSynchronize"};
  DriverCall<float*, void*, void*> elapsed_time{"cuEventElapsedTime"};
  DriverCall<cu::EncodedTensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*,
             const uint32_t*, int, int, int, int>
      encode_tensor_map{"cuTensorMapEncodeTiled"};
  DriverCall<cu::EncodedTensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const int*, const int*,
             uint32_t, uint32_t, const uint32_t*, int, int, int, int>
      encode_im2col_map{"cuTensorMapEncodeIm2col"};
  DriverCall<cu::EncodedTensorMap*, void*> readdress_tensor_map{"cuTensorMapReplaceAddress"};

 private:
  [[gnu::noinline]] CudaDriver() {
    const SharedLibrary library = open_cuda_driver();
    if (!library.loaded()) {
      fail({},
           "the CUDA driver was not found ({}). Install NVIDIA's GPU driver, version 525 or later, or use the target "
           "\"c\"",
           library.failure());
    }
    [&](auto&... calls) {
      (library.bind(calls.raw, calls.name), ...);
    }(initialize, error_text, get_device, device_name, device_attribute, retain_primary_context, current_context,
      set_context, context_device, context_id, get_limit, set_limit, synchronize, stream_context, load_module,
      unload_module, module_function, set_function_attribute, launch, allocate, free, allocate_async, free_async,
      fill_async, copy, copy_async, fill, pointer_attribute, create_event, destroy_event, record_event, wait_for_event,
      elapsed_time, encode_tensor_map, encode_im2col_map, readdress_tensor_map, release_primary_context,
      primary_context_state, stream_is_capturing, exchange_capture_mode, resident_blocks, resident_clusters,
      create_pool, set_pool_attribute);
    context_resource.raw = library.find<int(void*, cu::DeviceResource*, int)>(context_resource.name);
    if (const int status = initialize.raw(0); status != 0)
      fail({}, "no GPU can be used: {}. Check nvidia-smi, or use the target \"c\"", describe(status));
  }
};

template <class... Parameters>
void DriverCall<Parameters...>::check(int status) const {
  if (status != 0) fail({}, "{} failed: {}", name, CudaDriver::instance().describe(status));
}

/// Makes a context the thread's for a while.
class ContextGuard {
 public:
  explicit ContextGuard(void* context) : driver_(CudaDriver::instance()) {
    driver_.current_context(&previous_);
    changed_ = previous_ != context;
    if (changed_) driver_.set_context(context);
  }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() {
    if (changed_) driver_.set_context.raw(previous_);
  }

 private:
  const CudaDriver& driver_;
  void* previous_ = nullptr;
  bool changed_ = false;
};

}  // namespace tile::detail
