// Chooses the form of each gemm on a CPU: register tiles on packed operands, or dot products.
#pragma once

#include "tile/backend/c/gemm/register_tiles.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// Each sum as a dot product. With few rows or columns that beats transposing B, or broadcasting against a short row.
inline Block dot_products(const Product& product) {
  constexpr int64_t prefetched_bytes =
      4096;  // ahead, since lines of B are too short for the processor's own prefetcher
  const Exprs live{product.live_rows, product.live_columns};
  Block block = only_if(product.clears, {make_parallel(live, [&](const Exprs& at) -> Block {
                          return {Store{{product.accumulator, at}, number(product.type(), 0)}};
                        })});
  block.emplace_back(make_parallel({live[1], live[0], product.depth()}, [&](const Exprs& at) {
    const Expr term = binary(Op::Mul, product.a_at(at[1], at[2]), product.b_at(at[2], at[0]));
    Block body{Fold{Op::Add, {product.accumulator, {at[1], at[0]}}, term}};
    for (const Access& box : product.transpose_b ? product.b.tensor_boxes() : List<Access>()) {
      const int64_t ahead = ceil_div(prefetched_bytes, product.depth() * bytes_of(box.buffer->type));
      if (!any_of(box.indices, may_fault)) body.emplace_back(Prefetch{product.b.moved(box, at[0] + ahead, at[2])});
    }
    return body;
  }));
  if (!product.epilogue) return block;
  const ParallelFor finish = make_parallel(live, [&](const Exprs& at) { return body_at(*product.epilogue, at); });
  append(block, only_if(product.is_last_iteration, {finish}));
  return block;
}

class GemmLowering {
 public:
  GemmLowering(const Launch& launch, Function& function) : context_(launch), function_(function) {}

  Block lower(const Block& block, const GemmContext::Place* around = nullptr) {
    GemmContext::Slots slots;
    for (const Stmt& stmt : block) slots.push_back({stmt});
    for (size_t position = 0; position < slots.size(); ++position) {
      if (slots[position].empty()) continue;
      const GemmContext::Place place{slots, position};
      const Stmt stmt = place.stmt();
      const auto lower_inner = [&](const Block& inner) { return lower(inner, stmt.is<For>() ? &place : nullptr); };
      slots[position] = stmt.is<Gemm>() ? located(code_for(context_.product_at(place, around), stmt), stmt.location())
                                        : Block{map_blocks(stmt, lower_inner)};
    }
    Block result;
    for (const Block& slot : slots) append(result, slot);
    return result;
  }

 private:
  Block code_for(const Product& product, const Stmt& gemm) {
    const CpuArchitecture& cpu = cpu_of(function_.target.value());
    const int64_t lanes = function_.switches.allow_vectorize ? cpu.vector_bytes / bytes_of(product.type()) : 1;
    if (has_few_lines(*gemm.as<Gemm>()) && product.depth() >= 2 * lanes) {
      function_.report.push_back({gemm.location(), "gemm: dot products, without packing"});
      return dot_products(product);
    }
    RegisterTiles tiles(product, cpu, static_cast<int>(lanes), micro_kernel_for(*gemm.as<Gemm>(), function_));
    function_.report.push_back({gemm.location(), tiles.summary()});
    // Tiles that were sized for many rows may get one or two, as when a model decodes a token.
    constexpr int64_t streamed_rows = 2;
    if (!runs_along_k(*gemm.as<Gemm>()) || is_literal(product.live_rows) || product.depth() < 16 * lanes)
      return tiles.result();
    return {Branch{less_equal(product.live_rows, streamed_rows), dot_products(product), tiles.result()}};
  }

  GemmContext context_;
  Function& function_;
};

/// Turns each gemm into register tiles. It takes over the loops that fill its operands, which become its packing, and
/// those that clear and consume its accumulator.
///
///   a = A[...]; b = B[...]              pack B[...] into panels
///   gemm(a, b, sums)            ->      for each strip of a few rows:
///   C[...] = relu(sums)                   pack its rows of A[...]
///                                         for each panel: a register tile of sums += strip * panel
///                                         C[its rows] = relu(sums[its rows])
struct LowerGemms {
  static constexpr Contract contract{.name = "lower_gemms",
                                     .needs = Form::Bound | Form::PlainLoops | Form::Unscheduled,
                                     .gives = Form::NoTileOperations};

  static Function run(Function function) {
    function.body = map_launches(function, [&](const Launch& launch) {
                      return GemmLowering(launch, function).lower(launch.body);
                    }).body;
    return function;
  }
};

}  // namespace tile::detail::cpu
