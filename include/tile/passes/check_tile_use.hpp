// Finds, at specialisation, accesses that are sure to leave an on-chip tile or to read one that nothing wrote.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/arith/context.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/script/script.hpp"

namespace tile::detail {

class TileUseChecker final : Fields {
 public:
  /// `certain`: every run of the launch gets here, with every value of the loops around it.
  /// `first_iteration`: if this runs at all, it runs before anything written later in the text.
  void check(const Block& block, bool certain, bool first_iteration) {
    for (const Stmt& stmt : block) {
      where_ = stmt.location();
      certain_ = certain;
      first_iteration_ = first_iteration;
      stmt.inspect(*this);

      const Analyzer::Scope scope(analyzer_);
      const bool counted = bind_counters(stmt);
      const bool jumps = stmt.is<For>() && (may_jump_out(stmt.as<For>()->body));
      // Threads interleave at barriers, so within one Threads loop the text's order says nothing.
      // Nor does it in a loop that may have no iterations on the first iteration of another.
      const bool is_loop = stmt.is<For>() || stmt.is<ParallelFor>() || stmt.is<Loop>() || stmt.is<PersistentFor>();
      const bool in_order =
          is_loop ? counted || (loop_depth_ == 0 && !is_empty(stmt)) : stmt.is<Launch>() || stmt.is<Named>();
      loop_depth_ += is_loop ? 1 : 0;
      for_blocks(stmt,
                 [&](const Block& inner) { check(inner, certain && counted && !jumps, first_iteration && in_order); });
      loop_depth_ -= is_loop ? 1 : 0;
      if (!stmt.is<Launch>() && may_jump_out({stmt})) certain = first_iteration = false;
    }
  }

 private:
  bool is_empty(const Stmt& loop) {
    const Exprs extents = loop.is<For>()           ? Exprs{loop.as<For>()->extent}
                          : loop.is<ParallelFor>() ? loop.as<ParallelFor>()->extents
                                                   : Exprs();
    return any_of(extents, [&](const Expr& extent) { return analyzer_.proves(less_equal(extent, 0)); });
  }

  /// Whether the statement runs its body for all values of literal ranges.
  bool bind_counters(const Stmt& stmt) {
    const auto bind = [&](const Variable& variable, const Expr& extent) {
      const Expr known = analyzer_.simplify(extent);
      if (!is_literal(known) || integer_of(known) < 1) return false;
      analyzer_.bind_range(variable, known);
      return true;
    };
    if (const auto* launch = stmt.as<Launch>()) return bind(launch->thread, launch->threads);
    if (const auto* loop = stmt.as<For>()) return bind(loop->variable, loop->extent);
    const auto* loop = stmt.as<ParallelFor>();
    bool counted = loop != nullptr || stmt.is<PerThread>() || stmt.is<Named>();
    for (size_t i = 0; loop != nullptr && i < loop->extents.size(); ++i)
      counted = counted && bind(loop->variables[i], loop->extents[i]);
    return counted;
  }

  void check_axis(const Buffer& tile, size_t axis, const Expr& index) {
    const Expr known = analyzer_.simplify(index);
    for (const Term& term : to_linear(known).terms) {
      // Only over counters is the range exact.
      if (term.atom->op != Op::Variable || !analyzer_.range(term.atom).is_bounded() || term.atom->type != index_type)
        return;
    }
    const Interval reached = analyzer_.range(known);
    const int64_t extent = integer_of(tile->shape[axis]);
    if (reached.within({0, extent - 1})) return;
    fail(where_, "this reaches index {} on axis {} of `{}`, which has extent {}. Stay inside the tile",
         reached.low < 0 ? reached.low : reached.high, axis, tile->name, extent);
  }

  void value(const char* /*name*/, Expr& value) override {
    if (!value.defined() || !value->reads_memory) return;
    Exprs args = value->args;
    if (is_lazy(value->op)) args.resize(1);
    values("", args);
    if (value->op == Op::Load) check_access({value->buffer, value->args}, Use::Read);
  }

  void access(const char* name, Access& access, Use use) override {
    Fields::access(name, access, use);
    check_access(access, use);
  }

  void region(const char* name, Region& region, Use use) override {
    for (const Expr& extent : shape_of(region)) {
      if (region.buffer->scope == Scope::Global) break;
      if (!is_literal(extent))
        fail(where_, "a slice of `{}` has the length {}. Use a constant", region.buffer->name, to_script(extent));
    }
    for (size_t axis = 0; axis < region.extents.size(); ++axis) {
      const Expr& extent = region.extents[axis];
      if (!extent.defined() || !is_literal(extent)) continue;
      if (integer_of(extent) < 1 && region.buffer->scope != Scope::Global) {
        fail(where_, "a slice of `{}` has the length {}. It must be positive", region.buffer->name, integer_of(extent));
      }
      if (certain_ && region.buffer->scope != Scope::Global)
        check_axis(region.buffer, axis, region.indices[axis] + extent - 1);
    }
    access(name, region, use);
  }

  void check_access(const Access& access, Use use) {
    if (access.buffer->scope == Scope::Global) return;
    for (size_t axis = 0; certain_ && axis < access.indices.size(); ++axis)
      check_axis(access.buffer, axis, access.indices[axis]);
    if (first_iteration_ && is_read(use) && !written_.contains(access.buffer)) {
      fail(where_, "this reads `{}`, declared at {}, before anything wrote it. Clear or fill it first",
           access.buffer->name, to_string(access.buffer->location));
    }
    if (is_write(use)) written_.insert(access.buffer);
  }

  Analyzer analyzer_;
  BufferSet written_;
  SourceLocation where_;
  int loop_depth_ = 0;
  bool certain_ = true;
  bool first_iteration_ = true;
};

/// Throws Error where a kernel is sure to go outside an on-chip tile or to read one that nothing wrote. What depends on
/// data is left to the interpreter.
inline Function check_tile_use(Function function) {
  TileUseChecker().check(function.body, true, true);
  return function;
}

}  // namespace tile::detail
