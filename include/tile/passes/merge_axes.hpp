// Makes a reshape of a contiguous tensor cost nothing, by declaring the tensor with the shape that the kernel uses.
#pragma once

#include "tile/analysis/tile_load.hpp"
#include "tile/arith/context.hpp"
#include "tile/passes/bind_target.hpp"
#include "tile/passes/simplify.hpp"

namespace tile::detail {

/// An access through a view, taken apart. It is outside the tensor unless all the tests hold.
class TestedAccess {
 public:
  TestedAccess(Analyzer& analyzer, const Access& access, const Bindings& named)
      : analyzer_(analyzer), element_{access.buffer} {
    for (const Expr& index : access.indices) element_.indices.push_back(analyzer.simplify(substitute(index, named)));
    for (Expr& first = element_.indices[0]; first->op == Op::Select && is_literal(first->args[2], -1);
         first = Expr(first->args[1]))
      add_test(first->args[0]);
    for (const Expr& test : tests_) drop_carry(test);
  }

  /// Whether `axis` can become part of the one before, because its index never leaves it.
  bool stays_in(size_t axis) const {
    const Expr& index = element_.indices[axis];
    // One that comes from 64 bits of data might overflow when it is scaled, and so land inside the tensor.
    const auto is_bounded = [&](const Expr& outer) { return analyzer_.range(outer).is_bounded(); };
    return std::all_of(element_.indices.begin(), element_.indices.begin() + axis, is_bounded) &&
           analyzer_.proves(less_equal(0, index)) &&
           ((index->op == Op::FloorMod && same(index->args[1], extent(axis))) ||
            analyzer_.proves(less(index, extent(axis))));
  }
  /// Whether one of `counters` moves along the last axis but one, and not the last. It then counts a matrix's rows.
  bool has_rows(const List<Variable>& counters) const {
    const Exprs& at = element_.indices;
    return any_of(counters, [&](const Variable& one) { return uses(at[at.size() - 2], one) && !uses(at.back(), one); });
  }
  /// The axes whose merging makes the indices simpler.
  Set<size_t> gaining_axes() const {
    Set<size_t> axes;
    Expr high = element_.indices[0];
    for (size_t axis = 1; axis < element_.indices.size(); ++axis) {
      const Expr& low = element_.indices[axis];
      const Expr both_digits = joined(high, axis);
      if (divisions_in(both_digits) < divisions_in(high) + divisions_in(low)) axes.insert(axis);
      high = axes.contains(axis) ? both_digits : low;
    }
    return axes;
  }

  /// The access to `tensor`, which has each axis in `merged` as part of the one before.
  Access in(const Buffer& tensor, const Set<size_t>& merged) const {
    Access access{tensor};
    for (size_t axis = 0; axis < element_.indices.size(); ++axis) {
      if (merged.contains(axis)) {
        access.indices.back() = joined(access.indices.back(), axis);
      } else {
        access.indices.push_back(element_.indices[axis]);
      }
    }
    const Analyzer::Scope scope(analyzer_);
    analyzer_.assume(is_inside(access));
    Expr needed = truth(true);
    for (const Expr& test : tests_) needed = analyzer_.proves(test) ? needed : both(needed, test);
    access.indices[0] = choose(needed, access.indices[0], -1);
    return access;
  }

 private:
  static int divisions_in(const Expr& index) {
    int count = 0;
    walk(index, [&](const Expr& node) { count += node->op == Op::FloorDiv || node->op == Op::FloorMod ? 1 : 0; });
    return count;
  }

  const Expr& extent(size_t axis) const { return element_.buffer->shape[axis]; }

  void add_test(const Expr& test) {
    if (test->op != Op::And) return tests_.push_back(test);
    for (const Expr& part : test->args) add_test(part);
  }

  /// A reshape's indices carry a column past the view's last into the next row. It fails `test`, so they need not.
  void drop_carry(const Expr& test) {
    if (test->op != Op::Less || !is_literal(test->args[1]) || analyzer_.range(test->args[0]).low < 0) return;
    const Expr last = element_.indices.back();
    const Linear column = to_linear(test->args[0]);
    const auto* counter = find_if(column.terms, [&](const Term& term) {
      return term.coefficient == 1 && term.atom->variable && uses(last, term.atom->variable);
    });
    if (counter == column.terms.end() || divisions_in(last) == 0) return;
    const Expr first = analyzer_.simplify(test->args[0] - counter->atom);
    if (uses(first, counter->atom->variable)) return;
    const Analyzer::Scope scope(analyzer_);
    const Variable within = make_variable("column");
    analyzer_.bind_range(within, test->args[1]);
    for (Expr& index : element_.indices) {
      const Expr bounded = analyzer_.simplify(substitute(index, {{counter->atom->variable, within - first}}));
      index = analyzer_.simplify(substitute(bounded, {{within, test->args[0]}}));
    }
  }

  /// (a + b / m) / n is (a * m + b) / (m * n). The simplifier leaves either form.
  Expr as_one_quotient(const Expr& value) const {
    if (value->op != Op::FloorDiv || !is_literal(value->args[1]) || integer_of(value->args[1]) < 1) return value;
    Linear sum = to_linear(value->args[0]);
    const auto* inner = find_if(sum.terms, [](const Term& term) {
      return term.coefficient == 1 && term.atom->op == Op::FloorDiv && is_literal(term.atom->args[1]) &&
             integer_of(term.atom->args[1]) > 0;
    });
    if (inner == sum.terms.end()) return value;
    const Expr part = inner->atom;
    const int64_t by = integer_of(part->args[1]);
    return as_one_quotient(
        floor_div(to_expr(to_linear(part->args[0]).add(sum.add(part, -1), by)), by * integer_of(value->args[1])));
  }

  /// high * extent + the index of `axis`. The simplifier joins digits only where their base is a constant.
  Expr joined(const Expr& high, size_t axis) const {
    const Expr& low = element_.indices[axis];
    if (low->op == Op::FloorMod && same(low->args[1], extent(axis))) {
      const Expr quotient = as_one_quotient(floor_div(low->args[0], low->args[1]));
      if (same(as_one_quotient(high), quotient)) return low->args[0];
      if (high->op == Op::FloorMod && same(as_one_quotient(high->args[0]), quotient) &&
          analyzer_.range(high->args[1]).low > 0)
        return analyzer_.simplify(floor_mod(low->args[0], high->args[1] * extent(axis)));
    }
    return analyzer_.simplify(high * extent(axis) + low);
  }

  Analyzer& analyzer_;
  Access element_;
  Exprs tests_;
};

/// Shows every access to a function, with what is known at its statement, and keeps what that gives.
class AccessRewriter final : public ContextRewriter, private Fields {
 public:
  /// `is_region` says that the access is the corner of a tile operation's operand.
  using Change = FunctionRef<Access(Analyzer&, const Access&, bool is_region)>;

  AccessRewriter(const Function& function, Change change) : ContextRewriter(function), change_(change) {}

 private:
  Block visit(const Stmt& stmt) override {
    const Stmt changed = stmt.edited(*this);
    return {has_blocks(stmt) ? descend(changed) : changed};
  }
  void value(const char* /*name*/, Expr& value) override {
    if (value.defined())
      value = map_accesses(value, [&](const Access& one) { return change_(analyzer(), one, false); });
  }
  void access(const char* name, Access& access, Use /*use*/) override {
    values(name, access.indices);
    access = change_(analyzer(), access, false);
  }
  void region(const char* name, Region& region, Use use) override {
    change_(analyzer(), region, true);
    Fields::region(name, region, use);
  }

  Change change_;
};

/// Merges neighbouring axes of a contiguous tensor where indices are only split to fit them, or rows are shorter than a
/// vector. Later passes then see boxes, which TMA can load and store. A tensor that tile operations use directly keeps
/// its shape.
///
///   Y: half[B, 56, 56, F]                                becomes     Y: half[B * 3136, F]
///   Y[p / 3136, p / 56 % 56, p % 56, j] = x                          Y[p, j] = x
struct MergeAxes {
  static constexpr Contract contract{.name = "merge_axes", .needs = Form::Bound | Form::Simplifiable};

  static Function run(Function function) {
    List<Variable> counters;
    Bindings named;
    walk(function.body, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<ParallelFor>()) read_loop(*loop, counters, named);
    });
    const Map<Buffer, Set<size_t>> merged = choose_axes(function, counters, named);
    if (merged.empty()) return function;
    Analyzer analyzer = analyzer_for(function);
    BufferMap tensors;
    Exprs assumptions = function.assumptions;
    for (const auto& [tensor, axes] : merged) {
      BufferNode node = *tensor;
      node.shape.clear();
      for (size_t axis = 0; axis < tensor->shape.size(); ++axis) {
        if (!axes.contains(axis)) node.shape.emplace_back(1);
        node.shape.back() = analyzer.simplify(node.shape.back() * tensor->shape[axis]);
      }
      // The fast variant bounds a count of rows as it does any dynamic extent. A flat tensor may well be longer.
      for (size_t axis = 0; axis + 1 < node.shape.size() && function.aligned_tensors; ++axis) {
        const Expr bounded = less_equal(node.shape[axis], fast_extent_limit);
        if (is_literal(node.shape[axis]) || analyzer.proves(bounded)) continue;
        analyzer.assume(bounded);
        assumptions.push_back(bounded);
      }
      tensors.insert(tensor, make_buffer(std::move(node)));
    }
    const auto change = [&](Analyzer& here, const Access& access, bool /*is_region*/) {
      const Buffer* tensor = tensors.find(access.buffer);
      return tensor != nullptr ? TestedAccess(here, access, named).in(*tensor, merged.at(access.buffer)) : access;
    };
    function = AccessRewriter(function, change).run(function);
    function.assumptions = assumptions;
    for (Parameter& parameter : function.parameters) {
      if (const Buffer* tensor = parameter.tensor ? tensors.find(parameter.tensor) : nullptr)
        parameter.tensor = *tensor;
    }
    return Simplify::run(std::move(function));
  }

 private:
  /// Such as pairs or pixels. Several of them make up one vector.
  static bool has_short_rows(const Buffer& tensor) {
    return tensor->shape.size() > 1 && is_literal(tensor->shape.back()) &&
           integer_of(tensor->shape.back()) * bytes_of(tensor->type) < widest_access_bytes;
  }

  /// The tracer names long indices, and their parts.
  static void read_loop(const ParallelFor& loop, List<Variable>& counters, Bindings& named) {
    counters.insert(counters.end(), loop.variables.begin(), loop.variables.end());
    walk(loop.body, [&](const Stmt& stmt) {
      const auto* let = stmt.as<Let>();
      if (let == nullptr || let->value->reads_memory || is_float(let->value->type)) return;
      if (const Expr value = substitute(let->value, named); value->size <= largest_inlined_expr)
        named[let->variable] = value;
    });
  }

  /// For each tensor, the axes that no access needs, and that some access is simpler without.
  static Map<Buffer, Set<size_t>> choose_axes(const Function& function, const List<Variable>& counters,
                                              const Bindings& named) {
    const auto has_remainder = [&](const Expr& index) {
      bool found = false;
      walk(substitute(index, named), [&](const Expr& node) { found = found || node->op == Op::FloorMod; });
      return found;
    };
    Map<Buffer, Set<size_t>> gaining;
    for_accesses(function.body, [&](const Access& access, Use) {
      const Buffer& tensor = access.buffer;
      if (tensor->scope == Scope::Global && tensor->strides.empty() && !tensor->nibbles && !tensor->may_alias &&
          (any_of(access.indices, has_remainder) || has_short_rows(tensor)))
        gaining.insert(tensor, {});
    });
    if (gaining.empty()) return {};

    Map<Buffer, Set<size_t>> needed;
    const auto note = [&](Analyzer& analyzer, const Access& access, bool is_region) {
      if (!gaining.contains(access.buffer)) return access;
      const TestedAccess tested(analyzer, access, named);
      for (size_t axis = 1; axis < access.indices.size(); ++axis) {
        const bool is_last = axis + 1 == access.indices.size();
        const bool is_short = is_last && has_short_rows(access.buffer);
        if (is_region || !tested.stays_in(axis) || (is_last && !is_short && tested.has_rows(counters))) {
          needed[access.buffer].insert(axis);
        } else if (is_short && tested.has_rows(counters)) {
          gaining[access.buffer].insert(axis);
        }
      }
      gaining[access.buffer].insert_all(tested.gaining_axes());
      return access;
    };
    AccessRewriter(function, note).run(function);
    Map<Buffer, Set<size_t>> merged;
    for (const auto& [tensor, axes] : gaining) {
      for (const size_t axis : axes) {
        if (!needed[tensor].contains(axis)) merged[tensor].insert(axis);
      }
    }
    return merged;
  }
};

}  // namespace tile::detail
