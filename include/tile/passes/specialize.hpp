// Specialisation: puts values for a traced kernel's constants, and makes the checks that needed them.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ops/operations.hpp"
#include "tile/passes/settle_layouts.hpp"
#include "tile/passes/stream_folds.hpp"

namespace tile::detail {

class Specializer {
 public:
  Specializer(Function& function, const List<Bits>& values) : function_(function) {
    for (size_t i = 0; i < values.size(); ++i) {
      Constant& constant = function.constants[i];
      constants_[constant.variable] = constant.value = literal(constant.variable->type, values[i]);
    }
  }

  void run() {
    for (Parameter& parameter : function_.parameters) {
      if (parameter.tensor) parameter.tensor = resize(parameter.tensor);
      if (parameter.typical.defined()) parameter.typical = substitute(parameter.typical, constants_);
    }
    function_.choices.clear();
    walk(function_.body, [&](const Stmt& stmt) {
      if (const auto* allocate = stmt.as<Allocate>()) resize(allocate->buffer);
    });
    function_.requirements.erase_if([&](Requirement& requirement) {
      const Expr stated = requirement.condition;
      requirement.condition = substitute(stated, constants_);
      const Expr known = analyzer_.simplify(requirement.condition);
      if (is_literal(known, 0) && !requirement.reason.empty()) fail(requirement.location, "{}", requirement.reason);
      if (is_literal(known, 0))
        fail(requirement.location, "the constants of `{}` break require({})", function_.name, to_script(stated));
      return is_literal(known, 1);
    });
    function_.body = rewrite(replace_buffers(substitute(function_.body, constants_), buffers_),
                             [&](const Stmt& stmt) { return Block{settle(stmt)}; });
    if (has_dynamic_tiles_) fuse_dynamic_tiles();
    function_.stage = Stage::Specialized;
  }

 private:
  struct ExtentFolder final : Fields {
    explicit ExtentFolder(Analyzer& folding) : analyzer(folding) {}
    void region(const char* /*name*/, Region& region, Use /*use*/) override {
      for (Expr& extent : region.extents) extent = extent.defined() ? analyzer.simplify(extent) : extent;
    }
    Analyzer& analyzer;
  };

  Buffer resize(const Buffer& buffer) {
    BufferNode node = *buffer;
    for (Exprs* list : {&node.shape, &node.strides}) {
      for (Expr& extent : *list) extent = analyzer_.simplify(substitute(extent, constants_));
    }
    int64_t elements = 1;
    for (const Expr& extent : node.shape) {
      if (node.scope == Scope::Global) {
        if (is_literal(extent) && integer_of(extent) < 0)
          fail(node.location, "`{}` has the negative extent {}. Check the constants", node.name, integer_of(extent));
        continue;
      }
      has_dynamic_tiles_ = has_dynamic_tiles_ || !is_literal(extent);
      if (is_literal(extent)) elements *= bounded(extent, "a tile's extent", tile_limit, node.location);
      if (elements > tile_limit)
        fail(node.location, "`{}` has over {} elements. Work on smaller tiles", node.name, tile_limit);
    }
    return buffers_[buffer] = make_buffer(std::move(node));
  }

  /// A fold of a view, or of a tensor with a safe value, is traced with a tile for its terms. If their number is
  /// dynamic, it must do without.
  void fuse_dynamic_tiles() {
    function_ = map_launches(function_,
                             [](const Launch& launch) { return FoldStreamer(launch, INT64_MAX).with_tiles_fused(); });
    walk(function_.body, [&](const Stmt& stmt) {
      const auto* tile = stmt.as<Allocate>();
      for (const Expr& extent : tile != nullptr ? tile->buffer->shape : Exprs())
        bounded(extent, "a tile's extent", tile_limit,
                tile->buffer->location.file != nullptr ? tile->buffer->location : stmt.location());
    });
  }

  int64_t bounded(const Expr& value, const char* what, int64_t limit, SourceLocation where) {
    const Expr known = analyzer_.simplify(value);
    if (!is_literal(known))
      fail(where, "{} must be a constant, but is {}. Use a Const or a literal", what, to_script(known));
    if (integer_of(known) < 1 || integer_of(known) > limit)
      fail(where, "{} must be from 1 to {}, but is {}", what, limit, integer_of(known));
    return integer_of(known);
  }

  /// Folds what must be a literal from here on, and checks it.
  Stmt settle(const Stmt& stmt) {
    const SourceLocation where = stmt.location();
    if (const auto* found = stmt.as<Launch>()) {
      Launch launch = *found;
      launch.threads = bounded(launch.threads, "the number of threads", thread_limit, where);
      if (launch.panel.defined()) launch.panel = bounded(launch.panel, "use_swizzle's panel size", INT32_MAX, where);
      if (launch.min_blocks.defined())
        launch.min_blocks =
            bounded(launch.min_blocks, "the number of blocks per multiprocessor",
                    std::min(resident_block_limit, resident_thread_limit / integer_of(launch.threads)), where);
      if (launch.ping_pong.defined())
        launch.ping_pong = bounded(cast_to(index_type, launch.ping_pong) + 1, "ping_pong's condition", 2, where) == 2
                               ? truth(true)
                               : Expr();
      if (launch.spread.defined()) launch.spread = bounded(launch.spread, "a block's spread", cluster_limit, where);
      for (Expr& blocks : launch.cluster) blocks = bounded(blocks, "a cluster's extent", cluster_limit, where);
      if (product(integers_of(launch.cluster)) > cluster_limit)
        fail(where, "a cluster has at most {} blocks, but this has {}", cluster_limit,
             product(integers_of(launch.cluster)));
      return {std::move(launch), where};
    }
    if (const auto* found = stmt.as<For>(); found != nullptr && (found->stages.defined() || found->parts.defined())) {
      For loop = *found;
      if (loop.stages.defined()) loop.stages = bounded(loop.stages, "the number of stages", stage_limit, where);
      if (loop.parts.defined()) loop.parts = bounded(loop.parts, "split_reduction's parts", cluster_limit, where);
      if (loop.parts.defined() && integer_of(loop.parts) == 1) loop.parts = {};
      return {std::move(loop), where};
    }
    if (const auto* pipeline = stmt.as<SchedulePipeline>()) {
      return {SchedulePipeline{pipeline->name, bounded(pipeline->depth, "a pipeline's depth", stage_limit, where),
                               pipeline->tiles},
              where};
    }
    if (const auto* persist = stmt.as<PersistInL2>()) {
      const Expr ratio = analyzer_.simplify(persist->hit_ratio);
      if (is_literal(ratio) && as_float(ratio->bits) >= 0 && as_float(ratio->bits) <= 1)
        return {PersistInL2{persist->tensor, ratio}, where};
      fail(where, "a hit ratio must be a constant from 0 to 1, but is {}", to_script(ratio));
    }
    ExtentFolder folder(analyzer_);
    Stmt folded = stmt.edited(folder);
    TileOperations::dispatch(folded, [&](const auto& operation) { operation.check(where); });
    return folded;
  }

  // The language's limits, which are the same on every target. All but the last two are CUDA's.
  static constexpr int64_t thread_limit = 1024;
  static constexpr int64_t resident_thread_limit = 2048;  // on one multiprocessor
  static constexpr int64_t resident_block_limit = 32;
  static constexpr int64_t cluster_limit = 8;
  static constexpr int64_t stage_limit = 64;
  static constexpr int64_t tile_limit = int64_t{1} << 28;
  bool has_dynamic_tiles_ = false;
  Function& function_;
  Analyzer analyzer_;
  Bindings constants_;
  BufferMap buffers_;
};

/// Puts `values` for the constants, and reports what is wrong now that they are known. Only shapes and options are
/// simplified, so that the interpreter, which runs the result, does not depend on the simplifier for values.
inline Function specialize_constants(Function function, const List<Bits>& values) {
  Specializer(function, values).run();
  return settle_layouts(std::move(function));
}

}  // namespace tile::detail
