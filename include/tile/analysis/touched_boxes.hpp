// Dependences by region: whether two pieces of code can touch the same element of a buffer, in any of their iterations.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/arith/context.hpp"

namespace tile::detail {

/// The boxes of one buffer that some code touches.
class TouchedBoxes {
 public:
  /// The `fixed` variables have one value wherever the buffer is touched, and `names` are Lets around the code. The
  /// analyzer knows the ranges of the loops around it.
  TouchedBoxes(Analyzer& analyzer, const Set<Variable>& fixed, Bindings names, const Block& code, Buffer buffer)
      : analyzer_(analyzer), fixed_(fixed), names_(std::move(names)), buffer_(std::move(buffer)) {
    add(code);
  }

  /// Whether one of the two may write an element that the other touches.
  bool conflicts_with(const TouchedBoxes& other) const {
    return any_of(boxes_, [&](const Box& a) {
      return any_of(other.boxes_, [&](const Box& b) { return (a.writes || b.writes) && !lie_apart(a, b); });
    });
  }

 private:
  /// The indices `base + offsets`.
  struct Span {
    Linear base;
    Interval offsets;
  };
  struct Box {
    List<Span> spans;
    bool writes;
  };

  void add(const Block& block) {
    struct Collector final : Fields {
      void value(const char* /*name*/, Expr& value) override {
        if (value.defined())
          walk(value, [&](const Expr& node) { owner->add({node->buffer, node->args}, {}, Use::Read); });
      }
      void access(const char* name, Access& access, Use use) override {
        values(name, access.indices);
        owner->add(access, {}, use);
      }
      void region(const char* name, Region& region, Use use) override {
        for (Exprs* part : {&region.indices, &region.extents, &region.lower, &region.upper}) values(name, *part);
        owner->add(region, region.extents, use);
      }
      TouchedBoxes* owner = nullptr;
    } collector;
    collector.owner = this;
    for (const Stmt& stmt : block) {
      stmt.inspect(collector);
      if (const auto* let = stmt.as<Let>()) {
        if (const Expr value = substitute(let->value, names_); value->size <= largest_inlined_expr)
          names_[let->variable] = value;
      }
      int position = 0;
      for_blocks(stmt, [&](const Block& inner) {
        const Analyzer::Scope scope(analyzer_);
        enter(analyzer_, stmt, position++);
        add(inner);
      });
    }
  }

  void add(const Access& corner, const Exprs& extents, Use use) {
    if (corner.buffer != buffer_ || use == Use::Name) return;
    Box& box = boxes_.emplace_back(Box{{}, is_write(use)});
    for (size_t axis = 0; axis < corner.indices.size(); ++axis) {
      const Linear index = to_linear(analyzer_.simplify(substitute(corner.indices[axis], names_)));
      Linear base;
      Linear rest{index.constant};
      for (const Term& term : index.terms) (is_fixed(term.atom) ? base : rest).terms.push_back(term);
      const bool spans = axis < extents.size() && extents[axis].defined();
      const Interval reach{0, spans ? analyzer_.range(extents[axis] - 1).high : 0};
      box.spans.push_back({base, analyzer_.range(to_expr(rest)) + reach});
    }
  }

  bool is_fixed(const Expr& value) const {
    return !value->reads_memory && (!value->variable || fixed_.contains(value->variable)) &&
           all_of(value->args, [&](const Expr& arg) { return is_fixed(arg); });
  }

  bool lie_apart(const Box& a, const Box& b) const {
    for (size_t axis = 0; axis < a.spans.size(); ++axis) {
      const Interval others = b.spans[axis].offsets;
      const Interval own =
          analyzer_.range(to_expr(difference(a.spans[axis].base, b.spans[axis].base))) + a.spans[axis].offsets;
      if (own.high < others.low || others.high < own.low) return true;
    }
    return false;
  }

  Analyzer& analyzer_;
  const Set<Variable>& fixed_;
  Bindings names_;
  Buffer buffer_;
  List<Box> boxes_;
};

}  // namespace tile::detail
