// Chooses the form of each gemm on a CPU: register tiles on packed operands, or dot products.
#pragma once

#include "tile/backend/c/gemm/register_tiles.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// Each sum as a dot product. With few rows or columns that beats transposing B, or broadcasting against a short row.
inline Block dot_products(const Product& product) {
  const Exprs shape{product.rows(), product.columns()};
  Block block = only_if(product.clears, {make_parallel(shape, [&](const Exprs& at) -> Block {
                          return {Store{{product.accumulator, at}, number(product.type(), 0)}};
                        })});
  block.emplace_back(
      make_parallel({product.live_columns, product.live_rows, product.depth()}, [&](const Exprs& at) -> Block {
        const Expr term = binary(Op::Mul, product.a_at(at[1], at[2]), product.b_at(at[2], at[0]));
        return {Fold{Op::Add, {product.accumulator, {at[1], at[0]}}, term}};
      }));
  if (product.epilogue) append(block, only_if(product.is_last_iteration, {*product.epilogue}));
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
    return tiles.result();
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
