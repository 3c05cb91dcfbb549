// What a call needs on a GPU beside its code: memory, and a share of L2.
#pragma once

#include <array>
#include <mutex>

#include "tile/ir/binding.hpp"
#include "tile/runtime/cuda_driver.hpp"
#include "tile/support/share.hpp"

namespace tile::detail {

/// While any of these lives, its context sets L2 aside for persisting accesses. The last restores the earlier amount.
class L2SetAside {
 public:
  static std::shared_ptr<L2SetAside> acquire(void* context, int device) {
    static std::mutex mutex;
    static Map<void*, std::weak_ptr<L2SetAside>> live;
    const std::lock_guard lock(mutex);
    std::shared_ptr<L2SetAside> held = live[context].lock();
    if (!held) live[context] = held = share<L2SetAside>(context, device);
    return held;
  }

  L2SetAside(void* context, int device) : context_(context) {
    const CudaDriver& driver = CudaDriver::instance();
    driver.get_limit(&previous_, cu::limit_persisting_l2_bytes);
    driver.set_limit(cu::limit_persisting_l2_bytes, driver.attribute(cu::max_persisting_l2_bytes, device));
  }
  L2SetAside(const L2SetAside&) = delete;
  L2SetAside& operator=(const L2SetAside&) = delete;
  ~L2SetAside() {
    release_in(context_, [&](const CudaDriver& driver) { driver.set_limit(cu::limit_persisting_l2_bytes, previous_); });
  }

 private:
  void* context_;
  size_t previous_ = 0;
};

/// An Output in the stream's context, zeroed on the stream; or a Workspace, which the stream frees after the launch.
inline Provided provide_on_stream(Stream stream, Provision provision, size_t bytes) {
  const CudaDriver& driver = CudaDriver::instance();
  void* context = driver.context_of(stream.handle);
  const ContextGuard guard(context);
  Provided provided;
  driver.context_device(&provided.device);
  void* address = nullptr;
  const bool kept = provision == Provision::Output;
  kept ? driver.allocate(&address, bytes + 1) : driver.allocate_async(&address, bytes + 1, stream.handle);
  provided.memory = {address, [=](void* memory) {
                       release_in(context, [&](const CudaDriver& cuda) {
                         kept ? cuda.free(memory) : cuda.free_async(memory, stream.handle);
                       });
                     }};
  if (kept) driver.fill_async(address, 0, bytes, stream.handle);
  return provided;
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
