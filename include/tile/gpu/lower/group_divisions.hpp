// A correctly rounded division has a branch in it, so a run of them overlaps nothing. Rows are often divided by one
// number, and such divisions can share the branch and the reciprocal.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/region.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Loop fission for one nest of unrolled loops: its divisions go before it, and it reads their results.
class DivisionGrouper {
 public:
  static constexpr int64_t largest_group = 16;  // each takes a register

  explicit DivisionGrouper(const Stmt& nest)
      : nest_(nest), inner_(variables_bound_in({nest})), written_(effects_of({nest}).written) {}

  Block result() {
    bool is_arithmetic = true;
    walk({nest_}, [&](const Stmt& stmt) {
      is_arithmetic =
          is_arithmetic && KindList<For, Branch, Let, Allocate, Store, Move, ConvertPair, WidenPair>::holds(stmt);
    });
    if (!is_arithmetic) return {nest_};
    const Block rest = visit({nest_});
    append(before_, rest);
    return before_;
  }

 private:
  Block visit(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<For>();
      if (loop != nullptr && loop->kind == LoopKind::Unrolled && is_literal(loop->extent)) {
        loops_.push_back(loop);
        inner_.erase(loop->variable);
        out.push_back(map_blocks(stmt, [&](const Block& body) { return visit(body); }));
        loops_.pop_back();
      } else if (has_blocks(stmt)) {
        out.push_back(stmt);
      } else {
        out.push_back(map_own_exprs(stmt, [&](const Expr& value) { return visit(value, stmt); }));
        if (const auto* let = stmt.as<Let>(); let != nullptr && let->value->size <= largest_shared_expr)
          lets_[let->variable] = substitute(let->value, lets_);
      }
    }
    return out;
  }

  Expr visit(const Expr& value, const Stmt& user) {
    if (is_lazy(value->op)) return value;
    if (value->op == Op::Div && value->type == DType::Float) {
      const Expr dividend = substitute(value->args[0], lets_);
      const Expr divisor = substitute(value->args[1], lets_);
      if (iterations() > 1 && iterations() <= largest_group && is_shared(divisor) && is_known_ahead(dividend, user) &&
          is_known_ahead(divisor, user))
        return divided_ahead(dividend, divisor, user.location());
    }
    return map_args(value, [&](const Expr& arg) { return visit(arg, user); });
  }

  int64_t iterations() const {
    int64_t count = 1;
    for (const For* loop : loops_) count = std::min(count * integer_of(loop->extent), largest_group + 1);
    return count;
  }

  /// The next compiler already multiplies by the reciprocal of a power of two.
  bool is_shared(const Expr& divisor) const {
    constexpr Bits fraction = (Bits{1} << 23U) - 1;
    if (is_literal(divisor)) return (divisor->bits & fraction) != 0;
    return any_of(loops_,
                  [&](const For* loop) { return integer_of(loop->extent) > 1 && !uses(divisor, loop->variable); });
  }

  bool is_known_ahead(const Expr& value, const Stmt& user) const {
    bool known = !uses_any(value, inner_);
    walk(value, [&](const Expr& node) {
      known = known && (!node->buffer || !overlaps(written_, node->buffer) || is_updated_in_place(node, user));
    });
    return known;
  }

  /// Whether `user` is the nest's only write to that array, and stores to `element`, which no other iteration has.
  bool is_updated_in_place(const Expr& element, const Stmt& user) const {
    const auto* store = user.as<Store>();
    if (store == nullptr || element->buffer->scope != Scope::Local ||
        !same(substitute(load(store->target), lets_), element) ||
        any_of(element->args, [](const Expr& index) { return index->reads_memory; }))
      return false;
    int64_t writes = 0;
    for_accesses({nest_}, [&](const Access& access, Use use) {
      writes += access.buffer == element->buffer && is_write(use) ? 1 : 0;
    });
    Set<int64_t> offsets{0};
    for (const For* loop : loops_) {
      const std::optional<int64_t> step =
          element->args.size() == 1 ? step_of(element->args[0], loop->variable) : std::nullopt;
      if (!step) return false;
      for (const int64_t offset : Set<int64_t>(offsets)) {
        for (int64_t i = 1; i < integer_of(loop->extent); ++i) offsets.insert(offset + i * *step);
      }
    }
    return writes == 1 && std::ssize(offsets) == iterations();
  }

  Expr divided_ahead(const Expr& dividend, const Expr& divisor, SourceLocation where) {
    const Buffer values = make_tile("quotients", DType::Float, Scope::Local, {iterations()});
    const Buffer divisors = make_tile("divisors", DType::Float, Scope::Local, {iterations()});
    Expr place = 0;
    for (const For* loop : loops_) place = place * loop->extent + loop->variable;
    Block gather{Store{{values, {place}}, dividend}, Store{{divisors, {place}}, divisor}};
    for (size_t depth = loops_.size(); depth-- > 0;) {
      gather = {make_loop("r", loops_[depth]->extent, LoopKind::Unrolled, [&](const Expr& counter) {
        return substitute(gather, {{loops_[depth]->variable, counter}});
      })};
    }
    append(before_, located({Allocate{values}, Allocate{divisors}, gather[0],
                             DivideAll{origin(values), origin(divisors), iterations()}},
                            where));
    return load(values, {place});
  }

  const Stmt& nest_;
  Set<Variable> inner_;  // that have no value before the nest
  BufferSet written_;
  List<const For*> loops_;
  Bindings lets_;
  Block before_;
};

/// Outer loops go first, so that the groups are as large as they may be. A long loop is first cut into strips.
///
///   unrolled for r < 8: y[r] = x[r] / total     becomes     unrolled for r < 8: q[r] = x[r]; d[r] = total
///                                                           divide_all(q, d)
///                                                           unrolled for r < 8: y[r] = q[r]
struct GroupDivisions {
  static constexpr Contract contract{.name = "group_divisions",
                                     .needs = Form::NoTileOperations | Form::NoParallelLoops};

  static Function run(Function function) {
    function.body = grouped(function.body);
    return function;
  }

 private:
  static Block grouped(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      if (!has_blocks(stmt) || !divides(stmt)) {
        out.push_back(stmt);
        continue;
      }
      const auto* loop = stmt.as<For>();
      const bool is_unrolled = loop != nullptr && loop->kind == LoopKind::Unrolled && is_literal(loop->extent);
      const Stmt cut = is_unrolled ? in_strips(stmt) : stmt;
      Block parts = is_unrolled ? DivisionGrouper(cut).result() : Block{cut};
      parts.back() = map_blocks(parts.back(), grouped);
      append(out, parts);
    }
    return out;
  }

  static bool divides(const Stmt& outer) {
    bool found = false;
    walk({outer}, [&](const Stmt& stmt) {
      for_own_exprs(stmt, [&](const Expr& value) {
        walk(value, [&](const Expr& node) { found = found || (node->op == Op::Div && node->type == DType::Float); });
      });
    });
    return found;
  }

  static Stmt in_strips(const Stmt& stmt) {
    constexpr int64_t strip = 8;
    const For& loop = *stmt.as<For>();
    const int64_t extent = integer_of(loop.extent);
    if (extent <= DivisionGrouper::largest_group || extent % strip != 0 || contains<For>(loop.body) ||
        may_jump_out(loop.body))
      return stmt;
    return located(
        {make_loop(
            "strip", extent / strip, LoopKind::Unrolled,
            [&](const Expr& outer) -> Block {
              return {make_loop("r", strip, LoopKind::Unrolled, [&](const Expr& inner) {
                return substitute(loop.body, {{loop.variable, cast_to(loop.variable->type, outer * strip + inner)}});
              })};
            })},
        stmt.location())[0];
  }
};

}  // namespace tile::detail
