// A step along K of half a cache line is usual for cp.async, but TMA then fetches each line in two requests, and wgmma
// gets a barrier for every two instructions. Such steps are joined.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/arith/context.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/layouts/infer_shared_layouts.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/gpu/schedule/occupancy.hpp"

namespace tile::detail {

class StepDeepener final : public ContextRewriter {
 public:
  StepDeepener(const Function& function, const GpuCapabilities& gpu) : ContextRewriter(function), gpu_(gpu) {}

  List<Note> notes;

 private:
  static constexpr int64_t line_bytes = 128;
  static constexpr int64_t enough_stages = 3;

  /// For each operand's tile, its axis along K.
  using DepthAxes = Map<Buffer, size_t>;

  Block visit(const Stmt& stmt) override {
    if (stmt.is<Launch>()) {
      deeper_.clear();
      const Stmt inner = descend(stmt);
      return deeper_.empty() ? Block{stmt} : replace_buffers({inner}, deeper_);
    }
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->kind != LoopKind::Pipelined) return {has_blocks(stmt) ? descend(stmt) : stmt};
    const Optional<For> deep = deepened(*loop, stmt.location());
    return {deep ? Stmt(*deep, stmt.location()) : stmt};
  }

  Optional<For> deepened(const For& loop, SourceLocation where) {
    const auto* last = loop.body.empty() ? nullptr : loop.body.back().as<Gemm>();
    const DepthAxes axes = depth_axes(loop.body);
    if (last == nullptr || axes.empty() || !may_change(launch()) || loop.extent->reads_memory) return std::nullopt;
    const int64_t depth = last->depth();
    const int64_t row_bytes = depth * bytes_of(last->a.buffer->type);
    if (row_bytes == 0 || row_bytes >= line_bytes || line_bytes % row_bytes != 0) return std::nullopt;
    const int64_t factor = line_bytes / row_bytes;
    if (analyzer().proves(less(loop.extent, enough_stages * factor))) return std::nullopt;

    const int64_t stages = integer_of(loop.stages);
    For deep = loop;
    deep.extent = analyzer().simplify(ceil_div(loop.extent, factor));
    deep.stages = std::min(stages, std::max(enough_stages, ceil_div(stages, factor)));
    BufferMap tiles;
    int64_t bytes = estimated_shared_bytes(launch().body);
    for (Stmt& stmt : deep.body) {
      if (const auto* gemm = stmt.as<Gemm>()) {
        Gemm longer = *gemm;
        for (Region* operand : {&longer.a, &longer.b}) {
          if (!tiles.contains(operand->buffer)) return std::nullopt;
          operand->extents = tiles.at(operand->buffer)->shape;
        }
        stmt = Stmt(longer, stmt.location());
      } else if (const auto* copy = stmt.as<Copy>()) {
        const Buffer tile = copy->target.buffer;
        const size_t* axis = axes.find(tile);
        Optional<Copy> longer = axis != nullptr && !tiles.contains(tile) && integer_of(tile->shape[*axis]) == depth
                                    ? joined(*copy, *axis, loop, factor)
                                    : std::nullopt;
        if (!longer) return std::nullopt;
        BufferNode node = *tile;
        node.shape = longer->target.extents;
        tiles[tile] = make_buffer(std::move(node));
        bytes += bytes_in(tile) * (factor * integer_of(deep.stages) - stages);
        stmt = Stmt(*longer, stmt.location());
      }
    }
    if (!is_private(axes, loop) || !tiles_fit(bytes, gpu_.memory, blocks_wanted())) return std::nullopt;
    for (const auto& [tile, longer] : tiles) deeper_[tile] = longer;
    notes.push_back(
        {where, formatted("{} steps of {} are taken at once, so that loads fetch whole cache lines", factor, depth)});
    return deep;
  }

  /// Empty unless the block has only copies, and wgmma that add whole shared tiles' products to their sums.
  DepthAxes depth_axes(const Block& body) const {
    DepthAxes axes;
    for (const Stmt& stmt : body) {
      if (stmt.is<Copy>()) continue;
      const auto* gemm = stmt.as<Gemm>();
      if (gemm == nullptr || gemm->clears || gemm->tf32x3 || gpu_.atom_for(*gemm, MmaScope::Warpgroup) == nullptr ||
          gemm->accumulator.buffer->scope != Scope::Fragment ||
          any_of(gemm->accumulator.indices, [](const Expr& index) { return !is_literal(index); }))
        return {};
      for (const auto& [operand, axis] :
           {std::pair{gemm->a, gemm->transpose_a ? 0U : 1U}, {gemm->b, gemm->transpose_b ? 1U : 0U}}) {
        const Buffer& tile = operand.buffer;
        if (tile->scope != Scope::Shared || tile->shape.size() != 2 || !is_whole(operand) ||
            (axes.contains(tile) && axes.at(tile) != axis))
          return {};
        axes[tile] = axis;
      }
    }
    // Where K runs down the rows of every tile, the rows are no longer for it.
    return any_of(axes, [](const auto& entry) { return entry.value == 1; }) ? axes : DepthAxes();
  }

  /// The copy of `factor` iterations, if their parts follow each other and any surplus lies outside the tensor.
  Optional<Copy> joined(Copy copy, size_t tile_axis, const For& loop, int64_t factor) {
    Region& source = copy.source;
    if (source.buffer->scope != Scope::Global || !is_whole(copy.target) || !source.lower.empty() ||
        copy.pad.defined() || shape_of(source).size() != 2)
      return std::nullopt;
    const int64_t depth = integer_of(copy.target.extents[tile_axis]);
    for (size_t axis = 0, own = 0; axis < source.indices.size(); ++axis) {
      Expr& index = source.indices[axis];
      const bool is_depth = source.extents[axis].defined() && own++ == tile_axis;
      if (index->reads_memory || step_of(index, loop.variable) != (is_depth ? depth : 0)) return std::nullopt;
      if (!is_depth) continue;
      const Expr steps_inside = ceil_div(source.buffer->shape[axis] - substitute(index, {{loop.variable, 0}}), depth);
      if (!analyzer().is_multiple(loop.extent, factor) && !analyzer().proves(less_equal(steps_inside, loop.extent)))
        return std::nullopt;
      index = substitute(index, {{loop.variable, loop.variable * factor}});
      source.extents[axis] = copy.target.extents[tile_axis] = depth * factor;
    }
    return copy;
  }

  /// Whether only the loop uses these tiles, and their layouts are the compiler's to choose.
  bool is_private(const DepthAxes& axes, const For& loop) const {
    const AccessCounts inside = count_accesses(loop.body);
    const AccessCounts all = count_accesses(launch().body);
    const SharedLayouts annotated = shared_layouts(launch().body);
    return all_of(axes, [&](const auto& entry) {
      return inside.at(entry.key) == all.at(entry.key) && !annotated.contains(entry.key);
    });
  }

  bool may_change(const Launch& launch) const {
    return gpu_.has(CopyKind::Box) && integer_of(launch.threads) % gpu_.warpgroup_threads() == 0 &&
           !contains<Schedule>(launch.body) && deeper_.empty();
  }

  /// One warpgroup needs a second block beside it to keep the tensor cores busy.
  int64_t blocks_wanted() const {
    return std::max<int64_t>(blocks_together(launch()),
                             integer_of(launch().threads) == gpu_.warpgroup_threads() ? 2 : 1);
  }

  const GpuCapabilities& gpu_;
  BufferMap deeper_;
};

/// Joins the iterations of a loop that only loads and multiplies, where a step is less than a cache line.
///
///   pipelined for k < 128:                         becomes     pipelined for k < 64:
///     copy(A[0 +: 64, k * 32 +: 32], S); ...                     copy(A[0 +: 64, k * 64 +: 64], S); ...
///     gemm(S, T, C)                                              gemm(S, T, C)
template <GpuBackend Gpu>
struct DeepenSteps {
  static constexpr Contract contract{.name = "deepen_steps", .needs = Form::PlainLoops | Form::Simplifiable};

  static Function run(Function function) {
    if (!contains<Gemm>(function.body)) return function;
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    StepDeepener deepener(function, gpu);
    function = deepener.run(std::move(function));
    function.report.insert(function.report.end(), deepener.notes.begin(), deepener.notes.end());
    return function;
  }
};

}  // namespace tile::detail
