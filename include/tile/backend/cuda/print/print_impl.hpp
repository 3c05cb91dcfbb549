#pragma once

#include "tile/backend/cuda/print/instruction_printer.hpp"
#include "tile/backend/cuda/print/print.hpp"

namespace tile::detail {

class CudaPrinter final : CudaInstructionPrinter {
 public:
  explicit CudaPrinter(const Function& function) : CudaInstructionPrinter(function) {}

  std::string result() {
    for (size_t i = 0; i < function().body.size(); ++i)
      print_kernel(*function().body[i].as<Launch>(), entry_name(function(), i));
    return finish(function().aligned_tensors ? "// Assumes that every tensor starts at a multiple of 16 bytes.\n" : "");
  }

 private:
  void print_kernel(const Launch& launch, const std::string& symbol) {
    maps_ = tensor_maps(launch);
    const bool cooperative = contains<GridBarrier>(launch.body);
    std::vector<std::string> parameters = declarations(launch);
    threads_ = integer_of(launch.threads);
    line("");
    line(formatted(
        "// Launch {}{} blocks along x, of {} threads, with {} bytes of dynamic shared memory{}.",
        launch.rank ? formatted("{}{} * ", launch.clusters ? "up to " : "", launch.cluster_size) : "",
        join(launch.grid, " * ",
             [&](const Expr& extent) { return is_literal(extent) ? bare(extent) : "(" + text(extent) + ")"; }),
        threads_, launch.memory_bytes, cooperative ? ", cooperatively" : ""));
    for (const TensorMap& map : maps_) {
      parameters.push_back(formatted("const __grid_constant__ {} {}", tensor_map_type(), tensor_map_name(map)));
      line(formatted("// {} describes {} in boxes of {}, swizzled by {} bytes.", tensor_map_name(map), name(map.tensor),
                     join(map.box, " x "), map.swizzle_bytes));
    }
    open(formatted("extern \"C\" __global__ void __launch_bounds__({}, {}) {}{}({})", threads_,
                   launch.min_blocks.defined() ? integer_of(launch.min_blocks) : 1,
                   launch.rank ? formatted("__cluster_dims__({}, 1, 1) ", launch.cluster_size) : "", symbol,
                   join(parameters, ", ")));
    if (launch.memory_bytes > 0) line("extern __shared__ __align__(1024) unsigned char tile_shared[];");
    declare_if_used(launch, launch.blocks[0],
                    launch.rank ? formatted("blockIdx.x / {}", launch.cluster_size) : "blockIdx.x");
    if (launch.rank) declare_if_used(launch, launch.rank, formatted("blockIdx.x % {}", launch.cluster_size));
    if (launch.clusters) declare_if_used(launch, launch.clusters, formatted("gridDim.x / {}", launch.cluster_size));
    declare_if_used(launch, launch.thread, "threadIdx.x");
    thread_ = contains<WarpgroupMma>(launch.body) || contains<OneLane>(launch.body) ? launch.thread : nullptr;
    if (thread_) line("[[maybe_unused]] const unsigned tile_warp = __shfl_sync(0xffffffffU, threadIdx.x / 32, 0);");
    print(launch.body);
    close();
  }

  /// What depends on the warp alone is computed from a shuffle's result. The compiler then knows that a warp
  /// agrees on it, and keeps descriptors in uniform registers.
  std::string special(const Expr& value) override {
    const Exprs& args = value->args;
    if (thread_ && args.size() == 2 && args[0]->variable == thread_ && is_literal(args[1])) {
      const int64_t constant = integer_of(args[1]);
      if (value->op == Op::ShiftRight && constant >= 5) return formatted("(int)(tile_warp >> {})", constant - 5);
      if (value->op == Op::Less && constant > 0 && constant % warp_lanes == 0)
        return formatted("(tile_warp < {})", constant / warp_lanes);
    }
    return CudaInstructionPrinter::special(value);
  }

  void declare_if_used(const Launch& launch, const Variable& variable, const std::string& value) {
    bool used = false;
    walk(launch.body, [&](const Stmt& stmt) {
      for_own_exprs(stmt, [&](const Expr& expr) { used = used || uses(expr, variable); });
    });
    if (used) declare(variable, value);
  }

  std::string tensor_map_name(const TensorMap& map) override {
    return formatted("tile_map_{}", find_item(maps_, map) - maps_.begin());
  }

  void print_allocation(const Allocate& tile) {
    const std::string type = type_name(tile.buffer->type);
    const std::string& array = names().declare(tile.buffer.get(), tile.buffer->name);
    if (tile.buffer->scope == Scope::Shared)
      return line(formatted("{0}* const {1} = ({0}*)(tile_shared + {2});", type, array, tile.offset));
    line(tile.buffer->shape.empty()
             ? formatted("{} {};", type, array)
             : formatted("__align__(16) {} {}[{}];", type, array, integer_of(tile.buffer->shape[0])));
  }

  /// The first `lanes` lanes, or with 0 all that this thread's warp has.
  std::string lane_mask(int64_t lanes) const {
    const auto first = [](int64_t count) { return formatted("{:#x}U", (Bits{1} << count) - 1); };
    if (lanes != 0 || threads_ % warp_lanes == 0) return first(lanes != 0 ? lanes : warp_lanes);
    return formatted("threadIdx.x < {} ? {} : {}", threads_ / warp_lanes * warp_lanes, first(warp_lanes),
                     first(threads_ % warp_lanes));
  }

  bool print_own(const Stmt& stmt) override {
    // Unrolling a loop that waits only makes the code longer.
    if (const auto* loop = stmt.as<For>();
        loop != nullptr && loop->kind == LoopKind::Serial && contains<MbarrierWait>(loop->body))
      line("#pragma unroll 1");
    if (const auto* tile = stmt.as<Allocate>()) {
      print_allocation(*tile);
    } else if (const auto* shuffle = stmt.as<Shuffle>()) {
      const std::string value = text(shuffle->value);
      declare(shuffle->result, formatted("__shfl{}_sync({}, {}, {})", shuffle->by_index ? "" : "_xor",
                                         lane_mask(shuffle->lanes), value, text(shuffle->lane)));
    } else if (const auto* ballot = stmt.as<Ballot>()) {
      declare(ballot->result, formatted("__ballot_sync({}, {})", lane_mask(0), text(ballot->condition)));
    } else {
      return print_instruction(stmt);
    }
    return true;
  }

  List<TensorMap> maps_;
  int64_t threads_ = 0;
  Variable thread_;  // if its warp has a name
};

TILE_API std::string print_cuda(const Function& function) { return CudaPrinter(function).result(); }

}  // namespace tile::detail
