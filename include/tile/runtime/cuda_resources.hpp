// What a call needs on a GPU beside its code: memory, and a share of L2.
#pragma once

#include <sys/uio.h>

#include <array>
#include <mutex>

#include <memory>
#include "tile/ir/binding.hpp"
#include "tile/runtime/cuda_context.hpp"

namespace tile::detail {

/// While any of these lives, its context sets L2 aside for persisting accesses. The last restores the earlier amount.
class L2SetAside {
 public:
  static std::shared_ptr<L2SetAside> acquire(const KnownContext& context) {
    static std::mutex mutex;
    static Map<uint64_t, std::weak_ptr<L2SetAside>> live;
    const std::lock_guard lock(mutex);
    std::shared_ptr<L2SetAside> held = live[context.id].lock();
    if (!held) live[context.id] = held = std::make_shared<L2SetAside>(context);
    return held;
  }

  explicit L2SetAside(const KnownContext& context) : context_(context) {
    const CudaDriver& driver = CudaDriver::instance();
    driver.get_limit(&previous_, cu::limit_persisting_l2_bytes);
    driver.set_limit(cu::limit_persisting_l2_bytes, driver.attribute(cu::max_persisting_l2_bytes, context.device));
  }
  L2SetAside(const L2SetAside&) = delete;
  L2SetAside& operator=(const L2SetAside&) = delete;
  ~L2SetAside() {
    release_in(context_, [&](const CudaDriver& driver) { driver.set_limit(cu::limit_persisting_l2_bytes, previous_); });
  }

 private:
  KnownContext context_;
  size_t previous_ = 0;
};

/// tile's own pool on a device, for the life of the process. The default pool gives its memory back at each
/// synchronisation, which costs ten times a launch, and its settings are the caller's.
inline void* workspace_pool(int device) {
  static std::mutex mutex;
  static Map<int, void*> pools;
  const std::lock_guard lock(mutex);
  void*& pool = pools[device];
  if (pool != nullptr) return pool;
  const CudaDriver& driver = CudaDriver::instance();
  const cu::PoolProperties properties{cu::allocation_pinned, 0, cu::location_device, device, {}};
  uint64_t kept_bytes = uint64_t{256} << 20U;
  void* made = nullptr;
  // A capture forbids calls that its graph would not repeat, and these need no repeating.
  int mode = cu::capture_mode_relaxed;
  driver.exchange_capture_mode(&mode);
  const int created = driver.create_pool.raw(&made, &properties);
  const int set = created == 0 ? driver.set_pool_attribute.raw(made, cu::pool_release_threshold, &kept_bytes) : 0;
  driver.exchange_capture_mode(&mode);
  driver.create_pool.check(created);
  driver.set_pool_attribute.check(set);
  return pool = made;
}

/// An Output in the stream's context, zeroed on the stream; or a Workspace, which the stream frees after the launch.
inline Provided provide_on_stream(Stream stream, Provision provision, size_t bytes) {
  const CudaDriver& driver = CudaDriver::instance();
  void* context = driver.context_of(stream.handle);
  const ContextGuard guard(context);
  Provided provided;
  driver.context_device(&provided.device);
  if (provision == Provision::Output) {
    provided.memory = allocate_in_context(bytes + 1);
    driver.fill_async(provided.memory.get(), 0, bytes, stream.handle);
    return provided;
  }
  void* address = nullptr;
  driver.allocate_async(&address, bytes + 1, workspace_pool(provided.device), stream.handle);
  provided.memory = {address, [=](void* memory) {
                       try_to_release([&](const CudaDriver& cuda) {
                         const ContextGuard freeing(context);
                         cuda.free_async(memory, stream.handle);
                       });
                     }};
  return provided;
}

/// Whether memory that CUDA does not know may be a graph's. While a stream is captured, what it allocates is only an
/// address, which unlike the host's memory cannot be read.
inline bool may_belong_to_graph(void* address, Stream stream) {
  int capturing = 0;
  CudaDriver::instance().stream_is_capturing(stream.handle, &capturing);
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{address, 1};
  return capturing != 0 && process_vm_readv(getpid(), &to, 1, &from, 1, 0) != 1;
}

/// Whether CUDA knows this memory. Asking takes a lock in the driver, so each thread keeps the allocations that it has
/// met, sorted, and starts again when they are too many.
inline bool is_known_to_cuda(const void* address) {
  struct Allocation {
    uintptr_t start;
    size_t bytes;
  };
  constexpr size_t most = 1024;
  static thread_local Allocation known[most];
  static thread_local size_t count = 0;
  static thread_local Allocation latest;
  const auto place = reinterpret_cast<uintptr_t>(address);
  if (place - latest.start < latest.bytes) return true;
  Allocation* next =
      std::partition_point(known, known + count, [&](const Allocation& one) { return one.start <= place; });
  if (next != known && place - next[-1].start < next[-1].bytes) return latest = next[-1], true;

  const CudaDriver& driver = CudaDriver::instance();
  Allocation found{};
  const int status = driver.pointer_attribute.raw(&found.start, cu::pointer_range_start, address);
  // Memory that CUDA can reach may be in no allocation of its own.
  if (unsigned kind = 0; status == cu::invalid_value)
    return driver.pointer_attribute.raw(&kind, cu::pointer_memory_type, address) == 0;
  driver.pointer_attribute.check(status);
  driver.pointer_attribute(&found.bytes, cu::pointer_range_size, address);
  if (count == most) count = 0;
  for (next = known + count++; next != known && next[-1].start > found.start; --next) *next = next[-1];
  *next = found;
  return true;
}

}  // namespace tile::detail
