// Canonical scales: an exact factor is applied after a maximum, and not to each of its terms.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/analysis/overwrites.hpp"
#include "tile/analysis/tile_load.hpp"

namespace tile::detail {

/// A fragment of floats that from some statement on lacks a factor, which each reader makes up for. The factor is a
/// power of two. With any other, a reader's fused `x * c - max` is not 0 for the largest x, and for a large one, such
/// as a finite mask gives, its exponential overflows.
class DeferredScale {
 public:
  /// The block with the factor that statement `first` applies deferred, if that spares a maximum's terms their product.
  static Optional<Block> in(const Block& block, size_t first, const AccessCounts& in_launch) {
    const Optional<Store> store = sole_store(block[first]);
    if (!store) return std::nullopt;
    DeferredScale scale(store->target.buffer);
    const Expr unscaled = scale.without_factor(store->value);
    if (!unscaled.defined() || !scale.factor_.defined()) return std::nullopt;
    ParallelFor loop = *block[first].as<ParallelFor>();
    loop.body = located({Store{store->target, unscaled}}, block[first].location());

    Block result(block.begin(), block.begin() + first);
    result.emplace_back(loop, block[first].location());
    for (size_t i = first + 1; i < block.size(); ++i) {
      const Optional<Block> reader = scale.ended_ ? Block{block[i]} : scale.making_up(block[i]);
      if (!reader) return std::nullopt;
      append(result, located(*reader, block[i].location()));
    }
    const bool is_dead =
        count_accesses(block).at(scale.tile_) == in_launch.at(scale.tile_) && !may_read_earlier(block, scale.tile_);
    return scale.pays_ && (scale.ended_ || is_dead) ? Optional(result) : std::nullopt;
  }

 private:
  explicit DeferredScale(Buffer tile) : tile_(std::move(tile)) {}

  static bool sets_own_element(const Stmt& stmt, const ParallelFor& loop) {
    const auto* store = stmt.as<Store>();
    return store != nullptr && store->target.buffer->scope == Scope::Fragment &&
           same_shape(loop.extents, store->target.buffer->shape) &&
           same_shape(store->target.indices, to_exprs(loop.variables));
  }

  /// Of a loop that does nothing but set every element of a fragment of floats.
  static Optional<Store> sole_store(const Stmt& stmt) {
    const auto* loop = stmt.as<ParallelFor>();
    const Optional<Stmt> only = loop != nullptr ? sole_statement(loop->body) : std::nullopt;
    if (!only || !sets_own_element(as_select(*only), *loop)) return std::nullopt;
    const Store store = *as_select(*only).as<Store>();
    return store.target.buffer->type == DType::Float && !store.target.buffer->reducer ? Optional(store) : std::nullopt;
  }

  static bool is_infinite(const Expr& value) {
    return is_literal(value) && std::isinf(to_float(DType::Float, value->bits));
  }
  bool is_element(const Expr& value) const { return value->op == Op::Load && value->buffer == tile_; }
  bool is_read_by(const Expr& value) const { return buffers_read_by(value).contains(tile_); }

  /// Undefined unless each side of the value is infinite, or a product with one and the same power of two below 1.
  Expr without_factor(const Expr& value) {
    if (is_infinite(value)) return value;
    if (value->op == Op::Select) {
      const Expr yes = without_factor(value->args[1]);
      const Expr no = without_factor(value->args[2]);
      return yes.defined() && no.defined() ? choose(value->args[0], yes, no) : Expr();
    }
    if (value->op != Op::Mul) return {};
    const size_t side = is_literal(value->args[0]) ? 0 : 1;
    const Expr& factor = value->args[side];
    int exponent = 0;
    if (!is_literal(factor) || std::frexp(to_float(DType::Float, factor->bits), &exponent) != 0.5F || exponent > 0)
      return {};
    if (!factor_.defined()) factor_ = factor;
    return same(factor, factor_) ? value->args[1 - side] : Expr();
  }

  /// Whether it only makes some elements infinite, whatever they hold.
  bool is_mask(const Expr& value) const {
    if (value->op != Op::Select) return is_infinite(value) || (is_element(value) && !any_of(value->args, may_fault));
    return !is_read_by(value->args[0]) && is_mask(value->args[1]) && is_mask(value->args[2]);
  }
  bool is_mask(const Block& body) const {
    return all_of(body, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<Let>()) return !is_read_by(let->value);
      if (const auto* branch = stmt.as<Branch>())
        return !is_read_by(branch->condition) && is_mask(branch->then) && is_mask(branch->otherwise);
      const auto* store = stmt.as<Store>();
      return store != nullptr && store->target.buffer == tile_ && !any_of(store->target.indices, may_fault) &&
             is_mask(store->value);
    });
  }

  Expr scaled(const Expr& value) const {
    if (!value->reads_memory) return value;
    const Expr inner = map_args(value, [&](const Expr& arg) { return scaled(arg); });
    return is_element(value) ? inner * factor_ : inner;
  }

  Optional<Block> making_up(const Stmt& stmt) {
    if (may_jump_out({stmt})) return std::nullopt;
    if (!effects_of({stmt}).touches(tile_)) return Block{stmt};
    if (const auto* fold = stmt.as<Reduce>()) return scaled_afterwards(*fold);
    if (!stmt.is<ParallelFor>()) return std::nullopt;
    ParallelFor loop = *stmt.as<ParallelFor>();
    if (is_mask(loop.body)) return Block{stmt};
    // Otherwise the threads may keep their own maxima, and exchange them once after a loop.
    pays_ = pays_ || (maxima_ && effects_of(loop.body).read.contains(maxima_));
    for (Stmt& inner : loop.body) {
      if (ended_) break;
      ended_ = sets_own_element(inner, loop) && inner.as<Store>()->target.buffer == tile_;
      bool is_plain = ended_ || !effects_of({inner}).written.contains(tile_);
      walk({inner}, [&](const Stmt& one) { is_plain = is_plain && KindList<Let, Store, Branch>::holds(one); });
      if (!is_plain) return std::nullopt;
      inner = map_exprs({inner}, [&](const Expr& value) { return scaled(value); })[0];
    }
    return Block{loop};
  }

  Optional<Block> scaled_afterwards(Reduce fold) {
    const Buffer target = fold.target.buffer;
    if ((fold.op != Op::Max && fold.op != Op::Min) || !fold.is_plain() || target == tile_ || target->reducer ||
        target->scope != Scope::Fragment || target->type != DType::Float || target->shape.empty() ||
        !is_whole(fold.target) || !is_whole(fold.source))
      return std::nullopt;
    const Buffer best = make_tile(target->name + "_unscaled", DType::Float, Scope::Fragment, target->shape);
    ParallelFor loop{{}, target->shape};
    for (size_t axis = 0; axis < target->shape.size(); ++axis) loop.variables.push_back(make_variable("i"));
    const Exprs at = to_exprs(loop.variables);
    const Expr product = load(best, at) * factor_;
    loop.body = {Store{{target, at}, fold.accumulates ? binary(fold.op, load(target, at), product) : product}};
    fold.target = whole(best);
    fold.accumulates = false;
    maxima_ = target;
    return Block{Allocate{best}, fold, loop};
  }

  Buffer tile_;
  Expr factor_;
  Buffer maxima_;
  bool pays_ = false;
  bool ended_ = false;  // the fragment has been overwritten
};

/// The product then fuses with the subtraction that a softmax has next.
///
///   S = select(seen, S * c, -inf);  m = max(S);  S = exp2(S - m)
///   becomes   S = select(seen, S, -inf);  m = max(S) * c;  S = exp2(S * c - m)
inline Block with_deferred_scales(const Block& body) {
  if (!contains<Reduce>(body)) return body;
  AccessCounts counts = count_accesses(body);
  return map_every_block(body, [&](Block block) {
    for (size_t first = block.size(); first-- > 0;) {
      const Optional<Block> deferred = DeferredScale::in(block, first, counts);
      if (!deferred) continue;
      for_accesses(block, [&](const Access& access, Use) { --counts[access.buffer]; });
      for_accesses(*deferred, [&](const Access& access, Use) { ++counts[access.buffer]; });
      block = *deferred;
    }
    return block;
  });
}

}  // namespace tile::detail
