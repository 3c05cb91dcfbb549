#pragma once

#include <cstring>
#include <new>

#include "tile/engine/launch_parts.hpp"
#include "tile/engine/module.hpp"
#include "tile/runtime/cuda_context.hpp"
#include "tile/runtime/device.hpp"
#include "tile/runtime/nvrtc.hpp"

namespace tile {

TILE_API bool cuda_device_available() {
  try {
    return detail::CudaDriver::instance().version_of(0) > 0;
  } catch (const Error&) {
    return false;
  }
}

TILE_API bool nvrtc_available() { return detail::SharedLibrary(detail::Nvrtc::candidates()).loaded(); }

namespace detail {

TILE_API Target with_detected_architecture(const Target& target) {
  if (target.has_explicit_architecture()) return target;
  if (!target.is_cuda()) return with_architecture(target, "native");
  int version = 0;
  try {
    const CudaDriver& driver = CudaDriver::instance();
    void* context = nullptr;
    int device = 0;
    driver.current_context(&context);
    if (context != nullptr) driver.context_device(&device);
    version = driver.version_of(device);
  } catch (const Error& error) {
    fail({}, "{}. To compile without a GPU, name the architecture, as in \"cuda -arch=sm_90\"", error.what());
  }
  const GpuArchitecture* best = nullptr;
  for (const GpuArchitecture& row : gpu_architectures) {
    const bool runs = row.version == version || (row.version < version && !row.exclusive);
    if (runs && (row.nvrtc == oldest_nvrtc || row.nvrtc <= Nvrtc::instance().version())) best = &row;
  }
  if (best == nullptr) fail({}, "this GPU is sm_{}, and tile needs sm_75 or later. Use the target \"c\"", version);
  return with_architecture(target, best->name);
}

TILE_API std::string compile_to_ptx(const Module& lowered) {
  if (!ir_of(lowered).target.value().is_cuda()) fail({}, "only CUDA has PTX. Use the target cuda");
  std::string ptx;
  for (const Function& unit : compilation_units(ir_of(lowered)))
    ptx += Nvrtc::instance().compile_cached(print_source(module_of(unit)), unit.target.value()).ptx;
  return ptx;
}

TILE_API std::shared_ptr<void> allocate_on(Device device, size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  if (!device.is_cuda()) {
    static constexpr std::align_val_t alignment{64};
    return {std::memset(::operator new(bytes, alignment), 0, bytes),
            [](void* memory) { ::operator delete(memory, alignment); }};
  }
  const CudaDriver& driver = CudaDriver::instance();
  const ContextGuard guard(driver.primary_context(device.ordinal));
  std::shared_ptr<void> owner = allocate_in_context(bytes);
  driver.fill(owner.get(), 0, bytes);
  driver.synchronize();
  return owner;
}

TILE_API void copy_between(void* target, Device to, const void* source, Device from, size_t bytes) {
  if (bytes == 0) return;
  if (!to.is_cuda() && !from.is_cuda()) {
    std::memcpy(target, source, bytes);
    return;
  }
  const CudaDriver& driver = CudaDriver::instance();
  const ContextGuard guard(driver.primary_context((from.is_cuda() ? from : to).ordinal));
  driver.synchronize();
  driver.copy(target, source, bytes);
  driver.synchronize();
}

}  // namespace detail
}  // namespace tile
