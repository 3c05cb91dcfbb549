// CUDA, as the shared printer sees it. It hands each question to the file of that group of spellings.
#pragma once

#include "tile/backend/cuda/print/barriers.hpp"
#include "tile/backend/cuda/print/copies.hpp"
#include "tile/backend/cuda/print/mma.hpp"
#include "tile/backend/cuda/print/scalars.hpp"
#include "tile/passes/limit_unrolling.hpp"

namespace tile::detail::ptx {

/// What spellings need to know of the __global__ function that they stand in.
struct KernelFacts {
  List<TensorMap> maps{};
  int64_t threads = 0;
  Variable thread{};         // if its warp has a name
  Set<Variable> unrolled{};  // the counters of such loops
};

class CudaDialect final : public Dialect {
 public:
  explicit CudaDialect(const KernelFacts& kernel) : kernel_(kernel) {}

  const char* helper_qualifiers() const override { return "static __device__ __forceinline__"; }
  std::string type_name(Printer& p, DType type, int /*lanes*/) const override { return ptx::type_name(p, type); }
  std::string element_type(Printer& p, const Buffer& tensor) const override { return p.type_name(tensor->type); }
  std::string float_function(Printer& p, Op op, DType type) const override { return ptx::float_function(p, op, type); }
  std::string bit_function(Printer& p, Op op, DType type) const override { return ptx::bit_function(p, op, type); }
  std::string conversion(Printer& p, DType from, DType to) const override { return ptx::conversion(p, from, to); }
  std::string atomic_function(Printer& p, Op op, DType type) const override {
    return ptx::atomic_function(p, op, type);
  }
  std::string unroll_hint(int64_t /*iterations*/) const override { return "#pragma unroll"; }

  /// What depends on the warp alone is computed from a shuffle's result. The compiler then knows that a warp
  /// agrees on it, and keeps descriptors in uniform registers.
  std::string own_expression(Printer& p, const Expr& value) const override {
    const Exprs& args = value->args;
    if (kernel_.thread && args.size() == 2 && args[0]->variable == kernel_.thread && is_literal(args[1])) {
      const int64_t constant = integer_of(args[1]);
      if (value->op == Op::ShiftRight && constant >= 5) return formatted("(int)(tile_warp >> {})", constant - 5);
      if (value->op == Op::Less && constant > 0 && constant % warp_lanes == 0)
        return formatted("(tile_warp < {})", constant / warp_lanes);
    }
    return ptx::own_expression(p, value);
  }

  bool print_own_statement(Printer& p, const Stmt& stmt) const override {
    // Unrolling a loop that waits or starts TMA only makes the code longer. One over an array in memory would spill by
    // the kilobyte.
    if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind == LoopKind::Serial &&
                                           (contains<MbarrierWait>(loop->body) || contains<TensorLoad>(loop->body) ||
                                            uses_spilled_array(loop->body, largest_register_array)))
      p.out.line("#pragma unroll 1");
    if (const auto* tile = stmt.as<Allocate>()) {
      print_allocation(p, *tile);
    } else if (const auto* shuffle = stmt.as<Shuffle>()) {
      const std::string value = p.text(shuffle->value);
      p.declare(shuffle->result, formatted("__shfl{}_sync({}, {}, {})", shuffle->by_index ? "" : "_xor",
                                           lane_mask(shuffle->lanes), value, p.text(shuffle->lane)));
    } else if (const auto* ballot = stmt.as<Ballot>()) {
      p.declare(ballot->result, formatted("__ballot_sync({}, {})", lane_mask(0), p.text(ballot->condition)));
    } else if (const auto* print = stmt.as<Print>()) {
      p.out.line(printf_statement(p, *print));
    } else if (const auto* stop = stmt.as<Fail>()) {
      const SourceLocation where = p.out.location();
      p.out.line(formatted("__assertfail({}, {}, {}, {}, 1);", string_literal(stop->message),
                           string_literal(where.file != nullptr ? where.file : ""), where.line,
                           string_literal(p.function.name)));
    } else if (const auto* called = stmt.as<CallFunction>()) {
      print_call(p, *called, called->cuda_source, "cuda");
    } else if (stmt.is<MemoryFence>()) {
      p.out.line("__threadfence();");
    } else {
      return print_instruction(p, stmt);
    }
    return true;
  }

 private:
  bool print_instruction(Printer& p, const Stmt& stmt) const {
    const auto print_one = [&](const auto& instruction) {
      if constexpr (requires { instruction.map(); }) {
        spell(p, instruction, kernel_.maps);
      } else if constexpr (requires { spell(p, instruction, kernel_.unrolled); }) {
        spell(p, instruction, kernel_.unrolled);
      } else {
        spell(p, instruction);
      }
    };
    return GpuInstructions::dispatch(stmt, print_one) || KindList<Barrier, GridBarrier>::dispatch(stmt, print_one);
  }

  static void print_allocation(Printer& p, const Allocate& tile) {
    const std::string type = p.type_name(tile.buffer->type);
    const std::string& array = p.out.names().declare(tile.buffer.get(), tile.buffer->name);
    if (tile.buffer->scope == Scope::Shared)
      return p.out.line(formatted("{0}* const {1} = ({0}*)(tile_shared + {2});", type, array, tile.offset));
    p.out.line(tile.buffer->shape.empty()
                   ? formatted("{} {};", type, array)
                   : formatted("__align__(16) {} {}[{}];", type, array, integer_of(tile.buffer->shape[0])));
  }

  /// The first `lanes` lanes, or with 0 all that this thread's warp has.
  std::string lane_mask(int64_t lanes) const {
    const auto first = [](int64_t count) { return formatted("{:#x}U", (Bits{1} << count) - 1); };
    if (lanes != 0 || kernel_.threads % warp_lanes == 0) return first(lanes != 0 ? lanes : warp_lanes);
    return formatted("threadIdx.x < {} ? {} : {}", kernel_.threads / warp_lanes * warp_lanes, first(warp_lanes),
                     first(kernel_.threads % warp_lanes));
  }

  const KernelFacts& kernel_;
};

}  // namespace tile::detail::ptx
