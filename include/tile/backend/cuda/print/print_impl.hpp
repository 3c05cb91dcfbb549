// The frame of a CUDA file: for each launch a __global__ function, with its launch bounds, tensor maps and indices.
#pragma once

#include "tile/backend/cuda/print/dialect.hpp"
#include "tile/backend/cuda/print/print.hpp"
#include "tile/backend/print/kernel_file.hpp"

namespace tile::detail::ptx {

inline void declare_if_used(Printer& p, const Launch& launch, const Variable& variable, const std::string& value) {
  bool used = false;
  walk(launch.body,
       [&](const Stmt& stmt) { for_own_exprs(stmt, [&](const Expr& expr) { used = used || uses(expr, variable); }); });
  if (used) p.declare(variable, value);
}

inline void print_kernel(Printer& p, KernelFacts& kernel, const Launch& launch, const std::string& symbol) {
  kernel.maps = tensor_maps(launch);
  const bool cooperative = contains<GridBarrier>(launch.body);
  std::vector<std::string> parameters = parameter_declarations(p, launch);
  kernel.threads = integer_of(launch.threads);
  p.out.line("");
  p.out.line(formatted(
      "// Launch {}{}{} blocks along x, of {} threads, with {} bytes of dynamic shared memory{}.",
      launch.clusters ? "up to " : "", launch.rank ? formatted("{} * ", launch.cluster_size) : "",
      join(launch.grid, " * ",
           [&](const Expr& extent) { return is_literal(extent) ? p.bare(extent) : "(" + p.text(extent) + ")"; }),
      kernel.threads, launch.memory_bytes, cooperative ? ", cooperatively" : ""));
  if (launch.merged)
    p.out.line("// It does the same as the function before it, and is faster where it fills the GPU. Launch only one.");
  for (const TensorMap& map : kernel.maps) {
    parameters.push_back(
        formatted("const __grid_constant__ {} {}", tensor_map_type(p), tensor_map_name(kernel.maps, map)));
    p.out.line(formatted("// {} describes {} in boxes of {}, swizzled by {} bytes.", tensor_map_name(kernel.maps, map),
                         p.out.name(map.tensor), join(map.box, " x "), map.swizzle_bytes));
    if (map.cut_axis >= 0)
      p.out.line(formatted("// Its side along axis {0} is instead (extent - 1) % {1} + 1.", map.cut_axis,
                           map.box[map.cut_axis]));
    if (map.walk.empty()) continue;
    p.out.line(formatted("// It is an im2col map with the corners ({}) and ({}), and the strides ({}).",
                         join(map.walk.lower, ", "), join(map.walk.upper, ", "), join(map.walk.steps, ", ")));
  }
  // Told that one block is enough, ptxas spends registers freely, which suits gemms and pipelines. Other
  // kernels hide their latency better behind more blocks.
  constexpr int64_t largest_block = 1024;  // which seldom shares a multiprocessor
  const bool keeps_registers = kernel.threads >= largest_block || contains<WarpMma>(launch.body) ||
                               contains<WarpgroupMma>(launch.body) || contains<MbarrierWait>(launch.body) ||
                               contains<AsyncMove>(launch.body);
  const std::string blocks = launch.min_blocks.defined() ? formatted(", {}", integer_of(launch.min_blocks))
                             : keeps_registers           ? ", 1"
                                                         : "";
  p.out.open(formatted("extern \"C\" __global__ void __launch_bounds__({}{}) {}{}({})", kernel.threads, blocks,
                       launch.rank ? formatted("__cluster_dims__({}, 1, 1) ", launch.cluster_size) : "", symbol,
                       join(parameters, ", ")));
  if (launch.memory_bytes > 0) p.out.line("extern __shared__ __align__(1024) unsigned char tile_shared[];");
  // NVRTC does not learn this from the launch bounds, and would keep every test that only unrolling settles.
  p.out.line(formatted("__builtin_assume(threadIdx.x < {});", kernel.threads));
  if (!kernel.maps.empty()) {
    // The copy engine would otherwise fetch each descriptor when the first copy needs it.
    p.out.open(formatted("if (threadIdx.x == {})", kernel.threads - 1));
    for (const TensorMap& map : kernel.maps) {
      invoke(p, "tile_prefetch_map", formatted("const {}* map", tensor_map_type(p)),
             assembly("prefetch.tensormap [%0];", "", R"("l"(map))"), {"&" + tensor_map_name(kernel.maps, map)});
    }
    p.out.close();
  }
  declare_if_used(p, launch, launch.blocks[0],
                  launch.rank ? formatted("blockIdx.x / {}", launch.cluster_size) : "blockIdx.x");
  if (launch.rank) declare_if_used(p, launch, launch.rank, formatted("blockIdx.x % {}", launch.cluster_size));
  if (launch.clusters) declare_if_used(p, launch, launch.clusters, formatted("gridDim.x / {}", launch.cluster_size));
  declare_if_used(p, launch, launch.thread, "threadIdx.x");
  kernel.thread = contains<WarpgroupMma>(launch.body) || contains<OneLane>(launch.body) ? launch.thread : nullptr;
  if (kernel.thread)
    p.out.line("[[maybe_unused]] const unsigned tile_warp = __shfl_sync(0xffffffffU, threadIdx.x / 32, 0);");
  walk(launch.body, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind == LoopKind::Unrolled)
      kernel.unrolled.insert(loop->variable);
  });
  print_block(p, launch.body);
  p.out.close();
}

}  // namespace tile::detail::ptx

namespace tile::detail {

TILE_API std::string print_cuda(const Function& function) {
  ptx::KernelFacts kernel;
  const ptx::CudaDialect dialect(kernel);
  Printer p(dialect, function);
  name_parameters(p);
  for (size_t i = 0; i < function.body.size(); ++i)
    ptx::print_kernel(p, kernel, *function.body[i].as<Launch>(), entry_name(function, i));
  return file_text(p,
                   function.aligned_tensors ? "// Assumes that every tensor starts at a multiple of 16 bytes.\n" : "");
}

}  // namespace tile::detail
