// Contexts, and memory in them. The program may reset or destroy a context at any time, and the driver must then not
// be handed it, nor anything that was in it.
#pragma once

#include <memory>

#include "tile/runtime/cuda_driver.hpp"

namespace tile::detail {

/// A context as it was when it was the thread's.
struct KnownContext {
  void* handle = nullptr;
  uint64_t id = 0;  // unlike the handle, never reused
  int device = 0;

  static KnownContext current() {
    const CudaDriver& driver = CudaDriver::instance();
    KnownContext known;
    driver.current_context(&known.handle);
    known.id = driver.id_of(known.handle);
    driver.context_device(&known.device);
    return known;
  }

  /// A green context has only some of its device's. Drivers before CUDA 12.4 have no such contexts.
  int multiprocessors() const {
    const CudaDriver& driver = CudaDriver::instance();
    cu::DeviceResource resource{};
    const bool known = driver.context_resource.raw != nullptr &&
                       driver.context_resource.raw(handle, &resource, cu::resource_multiprocessors) == 0;
    return known ? static_cast<int>(resource.multiprocessors) : driver.attribute(cu::multiprocessor_count, device);
  }

  /// The driver can be asked only about the thread's context and the primary ones. Any other counts as gone.
  bool is_surely_alive() const {
    const CudaDriver& driver = CudaDriver::instance();
    void* context = nullptr;
    unsigned long long now = 0;
    driver.current_context(&context);
    if (context == handle) return driver.context_id.raw(nullptr, &now) == 0 && now == id;
    unsigned flags = 0;
    int active = 0;
    driver.primary_context_state(device, &flags, &active);
    if (active == 0) return false;
    driver.retain_primary_context(&context, device);
    const bool same = context == handle && driver.context_id.raw(context, &now) == 0 && now == id;
    driver.release_primary_context(device);
    return same;
  }
};

/// For destructors, which may run after the driver has gone, and then have nothing left to release.
template <std::invocable<const CudaDriver&> Release>
void try_to_release(const Release& release) noexcept {
  try {
    release(CudaDriver::instance());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

/// What is not released here goes with its context.
template <std::invocable<const CudaDriver&> Release>
void release_in(const KnownContext& context, const Release& release) noexcept {
  try_to_release([&](const CudaDriver& driver) {
    if (!context.is_surely_alive()) return;
    const ContextGuard guard(context.handle);
    release(driver);
  });
}

/// Memory in the thread's context. After a reset its address may be another allocation's, so it is known by its id.
inline std::shared_ptr<void> allocate_in_context(size_t bytes) {
  const CudaDriver& driver = CudaDriver::instance();
  void* address = nullptr;
  driver.allocate(&address, bytes);
  std::unique_ptr<void, int (*)(void*)> unless_finished(address, driver.free.raw);
  unsigned long long id = 0;
  driver.pointer_attribute(&id, cu::pointer_buffer_id, address);
  return {unless_finished.release(), [id](void* memory) {
            try_to_release([&](const CudaDriver& cuda) {
              unsigned long long now = 0;
              if (cuda.pointer_attribute.raw(&now, cu::pointer_buffer_id, memory) != 0 || now != id) return;
              void* context = nullptr;
              cuda.pointer_attribute(&context, cu::pointer_context, memory);
              const ContextGuard guard(context);
              cuda.free(memory);
            });
          }};
}

}  // namespace tile::detail
