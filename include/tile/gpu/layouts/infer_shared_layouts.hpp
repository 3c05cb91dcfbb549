// Chooses the layouts of shared tiles, so that their accesses are free of bank conflicts.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/layout/standard.hpp"
#include "tile/ops/gemm.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

inline BufferSet gemm_operands(const Block& block) {
  BufferSet operands;
  walk(block, [&](const Stmt& stmt) {
    if (const auto* gemm = stmt.as<Gemm>()) operands.insert_all(List{gemm->a.buffer, gemm->b.buffer});
  });
  return operands;
}

/// Swizzles every shared matrix that a gemm reads, or that can be swizzled without padding. The rest are row-major.
///
///   shared half S[64, 32]     becomes     shared half S[64, 32], with a swizzle of 64 bytes
struct InferSharedLayouts {
  static constexpr Contract contract{
      .name = "infer_shared_layouts", .needs = Form::HeldFragments, .gives = Form::SharedLayouts};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      const BufferSet operands = gemm_operands(launch.body);
      return rewrite(launch.body, [&](const Stmt& stmt) -> Block {
        const auto* allocate = stmt.as<Allocate>();
        if (allocate == nullptr || allocate->buffer->scope != Scope::Shared || allocate->shared) return {stmt};
        const Buffer& tile = allocate->buffer;
        const List<int64_t> shape = integers_of(tile->shape);
        const bool swizzle = operands.contains(tile) || (shape.size() == 2 && shape[0] % swizzle_rows == 0);
        Allocate laid_out = *allocate;
        laid_out.shared = swizzle ? swizzled_matrices(shape, bytes_of(tile->type)) : row_major_layout(shape);
        return {laid_out};
      });
    });
  }
};

}  // namespace tile::detail
