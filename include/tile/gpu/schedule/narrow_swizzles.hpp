// Fits a shared tile's swizzle to the view that it is loaded from, so that TMA can load it.
#pragma once

#include "tile/analysis/fragment_use.hpp"
#include "tile/arith/context.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/schedule/find_boxes.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// For each tile that a Pipelined loop loads from a view, the widest swizzle with which all such loads have boxes.
class SwizzleFinder final : public ContextRewriter {
 public:
  SwizzleFinder(const Function& function, const CopyAtom& tma) : ContextRewriter(function), tma_(tma) { run(function); }

  const Map<Buffer, int64_t>& widths() const { return widths_; }

 private:
  Block visit(const Stmt& stmt) override {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind == LoopKind::Pipelined) {
      const bool outer = std::exchange(in_pipeline_, true);
      descend(stmt);
      in_pipeline_ = outer;
    } else if (const Optional<TileLoad> load = in_pipeline_ ? TileLoad::of(stmt) : std::nullopt; load && !load->copy) {
      const int64_t width = swizzle_for_boxes(analyzer(), *load, tma_);
      if (width != 0 && !widths_.insert(load->tile, width)) widths_[load->tile] = std::min(widths_[load->tile], width);
    } else if (!stmt.is<ParallelFor>()) {
      descend(stmt);
    }
    return {stmt};
  }

  const CopyAtom& tma_;
  Map<Buffer, int64_t> widths_;
  bool in_pipeline_ = false;
};

/// A box is one swizzle wide, and must not reach from one pixel's channels into the next's.
///
///   shared half S[128, 64], from an im2col matrix of 96 channels     becomes     the same, with a swizzle of 64 bytes
template <GpuBackend Gpu>
struct NarrowSwizzles {
  static constexpr Contract contract{.name = "narrow_swizzles", .needs = Form::PlainLoops | Form::Simplifiable};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    if (!gpu.has(CopyKind::Box) || !function.aligned_tensors) return function;
    const SwizzleFinder finder(function, *gpu.copy(CopyKind::Box));
    if (finder.widths().empty()) return function;
    function.body = rewrite(function.body, [&](const Stmt& stmt) -> Block {
      const auto* found = stmt.as<Allocate>();
      const int64_t* width = found != nullptr && !found->shared ? finder.widths().find(found->buffer) : nullptr;
      if (width == nullptr) return {stmt};
      const List<int64_t> shape = integers_of(found->buffer->shape);
      const int64_t bytes = bytes_of(found->buffer->type);
      if (*width == widest_swizzle(shape[1] * bytes)) return {stmt};
      Allocate tile = *found;
      tile.shared = swizzled_layout(shape[0], shape[1], bytes, *width);
      return {tile};
    });
    return function;
  }
};

}  // namespace tile::detail
