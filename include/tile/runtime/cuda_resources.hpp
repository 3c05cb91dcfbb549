// What a call needs on a GPU beside its code: memory, and a share of L2.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "tile/ir/binding.hpp"
#include "tile/runtime/cuda_driver.hpp"

namespace tile::detail {

/// While any of these lives, its context sets L2 aside for persisting accesses. The last restores the earlier amount.
class L2SetAside {
 public:
  static std::shared_ptr<L2SetAside> acquire(void* context, int device) {
    static std::mutex mutex;
    static std::map<void*, std::weak_ptr<L2SetAside>> live;
    const std::lock_guard lock(mutex);
    std::shared_ptr<L2SetAside> held = live[context].lock();
    if (!held) live[context] = held = std::make_shared<L2SetAside>(context, device);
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

/// Whether CUDA knows this memory. Asking takes a lock in the driver, so each thread keeps the latest that it knew.
inline bool is_known_to_cuda(const void* address) {
  static thread_local std::array<const void*, 32> recent{};
  static thread_local size_t oldest = 0;
  if (find_item(recent, address) != recent.end()) return true;
  const CudaDriver& driver = CudaDriver::instance();
  unsigned kind = 0;
  const int status = driver.pointer_attribute.raw(&kind, cu::pointer_memory_type, address);
  if (status == cu::invalid_value) return false;
  driver.pointer_attribute.check(status);
  recent[oldest++ % recent.size()] = address;
  return true;
}

}  // namespace tile::detail
