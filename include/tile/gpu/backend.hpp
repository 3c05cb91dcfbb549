// GpuBackend: what the passes of this folder ask of a back end. Those that depend on the GPU are templates over it.
#pragma once

#include "tile/gpu/capabilities.hpp"
#include "tile/gpu/lower/thread_mapping.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// `lower` gives per-thread code for the statements that the back end has instructions for: at least every gemm and
/// WarpStore. For any other it gives nothing, and the general lowering follows. That also follows on what it gives
/// for a loop.
template <class Gpu>
concept GpuBackend = requires(const Target& target, const PassSwitches& switches, const Stmt& stmt,
                              const RegisterFile& registers, const SharedLayouts& layouts) {
  { Gpu::capabilities(target, switches) } -> std::same_as<GpuCapabilities>;
  { Gpu::lower(stmt, registers, layouts) } -> std::same_as<Optional<Block>>;
};

template <GpuBackend Gpu>
GpuCapabilities capabilities_of(const Function& function) {
  return Gpu::capabilities(function.target.value(), function.switches);
}

}  // namespace tile::detail
