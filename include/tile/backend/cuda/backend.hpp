// The back end for NVIDIA's GPUs, through CUDA C++ with inline PTX.
#pragma once

#include "tile/backend/backend.hpp"
#include "tile/backend/cuda/atoms.hpp"
#include "tile/backend/cuda/lower/load_matrices.hpp"
#include "tile/backend/cuda/lower/overlap_mma.hpp"
#include "tile/backend/cuda/lower/store_matrices.hpp"
#include "tile/backend/cuda/lower/warp_store.hpp"
#include "tile/backend/cuda/lower/warpgroup_gemm.hpp"
#include "tile/backend/cuda/print/print.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/lower/thread_gemm.hpp"

namespace tile::detail {

struct CudaBackend {
  static constexpr std::string_view kind = "cuda";

  static GpuCapabilities capabilities(const Target& target, const PassSwitches& switches) {
    const GpuArchitecture& has = gpu_of(target);
    GpuCapabilities gpu;
    gpu.architecture = has.name;
    gpu.memory = {.title = "Shared memory",
                  .alignment = 16,
                  .largest_local = INT64_MAX,
                  .reuses_bytes = switches.should_enable_aggressive_merge,
                  .limit = has.shared_bytes};
    gpu.has_layouts = gpu.has_fast_variant = gpu.narrows_indices = true;
    gpu.l2_persistence = has.l2_persistence;
    if (!switches.allow_global_thread_synchronization)
      gpu.no_grid_barrier = "without allow_global_thread_synchronization";
    gpu.version = has.version;
    gpu.warp_width = 32;
    gpu.warpgroup_warps = 4;
    gpu.most_threads = 1024;
    gpu.registers = {.per_block = 65536, .per_thread = 255, .step = 8, .least = 24, .spill_bytes = 512 << 10};
    gpu.rates = {.warp_mma_bytes = 2048,
                 .warpgroup_mma_bytes = 4096,
                 .arithmetic = 128,
                 .special_functions = 16,
                 .shared_bytes = 128,
                 .load_bytes = 64,
                 .memory_latency = 700};
    gpu.largest_register_array = largest_register_array;
    gpu.most_held_per_thread = 64;
    add_atoms(gpu, has, switches);
    gpu.warp_specialization = has.mbarriers && gpu.has(CopyKind::Box) && switches.allow_warp_specialized;
    gpu.clusters = has.clusters;
    gpu.multicast = has.multicast;
    gpu.dependent_launch = has.dependent_launch;
    gpu.float8_pairs = has.float8;
    gpu.nibble_pairs = has.bfloat16;
    return gpu;
  }

  static Optional<Block> lower(const Stmt& stmt, const RegisterFile& registers, const SharedLayouts& layouts) {
    if (const auto* gemm = stmt.as<Gemm>()) {
      if (gemm->plan.scope == MmaScope::Thread) return Block{ThreadGemm(*gemm, registers).result()};
      return Block{gemm->plan.scope == MmaScope::Warp ? lower_warp_gemm(*gemm, registers)
                                                      : lower_warpgroup_gemm(*gemm, registers, layouts)};
    }
    if (const auto* store = stmt.as<WarpStore>()) return lower_warp_store(*store, registers);
    if (const auto* loop = stmt.as<ParallelFor>()) {
      const Optional<Block> loads = load_as_matrices(*loop, registers);
      return loads ? loads : store_as_matrices(*loop, registers);
    }
    if (const auto* loop = stmt.as<For>(); loop != nullptr && OverlappedMmaLoop::suits(*loop))
      return OverlappedMmaLoop(*loop, registers).result();
    return std::nullopt;
  }

  static std::string print(const Function& lowered) { return print_cuda(lowered); }

 private:
  /// wgmma and TMA see ordinary stores only through a proxy fence.
  static void add_atoms(GpuCapabilities& gpu, const GpuArchitecture& has, const PassSwitches& switches) {
    for (const MmaOperand& operand : mma_operands) {
      (operand.needs == nullptr || has.*operand.needs ? gpu.matrix_atoms : gpu.missing_atoms)
          .push_back(warp_atom(operand));
      if (has.wgmma && switches.allow_wgmma && switches.allow_fence_proxy && operand.type != DType::Double)
        gpu.matrix_atoms.push_back(warpgroup_atom(operand));
    }
    gpu.matrix_atoms.push_back(thread_atom);
    for (const auto& [atom, needs, allowed] : cuda_copy_atoms) {
      if ((needs == nullptr || has.*needs) && (allowed == nullptr || switches.*allowed) &&
          (atom.kind != CopyKind::Box || switches.allow_fence_proxy))
        gpu.copy_atoms.push_back(atom);
    }
  }
};

static_assert(Backend<CudaBackend> && GpuBackend<CudaBackend>);

}  // namespace tile::detail
