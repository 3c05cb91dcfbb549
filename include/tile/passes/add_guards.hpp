// Bounds checks on accesses to tensors.
#pragma once

#include "tile/analysis/vector_access.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

class GuardInserter final : public ContextRewriter {
 public:
  using ContextRewriter::ContextRewriter;

 private:
  static bool is_tensor(const Access& access) { return access.buffer->scope == Scope::Global; }
  static Expr safe_value(const Buffer& tensor) { return literal(tensor->type, 0); }

  /// A load of several lanes stands under a test of its own already.
  static Expr guard_loads(const Expr& value) {
    if (!value->reads_memory) return value;
    Expr guarded = map_args(value, guard_loads);
    if (value->op != Op::Load || value->buffer->scope != Scope::Global || value->lanes > 1) return guarded;
    return choose(is_inside({value->buffer, guarded->args}), guarded, safe_value(value->buffer));
  }

  static Block guard_atomic(const Atomic& atomic) {
    if (!atomic.result) return only_if(is_inside(atomic.target), {atomic});
    const Access old{make_tile("old", atomic.result->type, Scope::Local, {})};
    Atomic inner = atomic;
    inner.result = make_variable("seen", atomic.result->type);
    return {Allocate{old.buffer}, Store{old, safe_value(atomic.target.buffer)},
            Branch{is_inside(atomic.target), {inner, Store{old, inner.result}}}, Let{atomic.result, load(old)}};
  }

  /// One test serves a move that cannot straddle the tensor's edge. Any other goes element by element at the edge.
  Block guard_move(const Move& move) {
    const bool loads = is_tensor(move.source);
    const Access& tensor = loads ? move.source : move.target;
    const bool whole = never_straddles(analyzer(), tensor, move.count);
    const Stmt by_element = make_loop("lane", move.count, LoopKind::Unrolled, [&](const Expr& lane) -> Block {
      const Access element = shifted(tensor, lane);
      if (!loads) return only_if(is_inside(element), {Store{element, load(shifted(move.source, lane))}});
      const Expr safe = safe_value(tensor.buffer);
      return {Store{shifted(move.target, lane), whole ? safe : choose(is_inside(element), load(element), safe)}};
    });
    const Expr inside = whole ? is_inside(tensor) : both(is_inside(tensor), is_inside(shifted(tensor, move.count - 1)));
    return {Branch{inside, {move}, whole && !loads ? Block() : Block{by_element}}};
  }

  Block guard_vector(const AtomicAddVector& add) {
    if (never_straddles(analyzer(), add.target, add.count)) return only_if(is_inside(add.target), {add});
    const Stmt by_element = make_loop("lane", add.count, LoopKind::Unrolled, [&](const Expr& lane) {
      return guard_atomic({Op::Add, shifted(add.target, lane), load(shifted(add.source, lane))});
    });
    return {Branch{both(is_inside(add.target), is_inside(shifted(add.target, add.count - 1))), {add}, {by_element}}};
  }

  Block visit(const Stmt& original) override {
    const Stmt stmt = map_own_exprs(descend(original), guard_loads);
    if (const auto* store = stmt.as<Store>();
        store != nullptr && is_tensor(store->target) && store->value->lanes == 1) {
      return only_if(is_inside(store->target), {stmt});
    }
    if (const auto* atomic = stmt.as<Atomic>(); atomic != nullptr && is_tensor(atomic->target))
      return guard_atomic(*atomic);
    if (const auto* move = stmt.as<Move>(); move != nullptr && (is_tensor(move->source) || is_tensor(move->target)))
      return guard_move(*move);
    if (const auto* add = stmt.as<AtomicAddVector>()) return guard_vector(*add);
    if (const auto* move = stmt.as<AsyncMove>())
      return {AsyncMove{move->target, move->source, move->count, is_inside(move->source)}};
    return {stmt};
  }
};

/// Outside a tensor, a read gives zero and a write is dropped. Every access gets its test here, and the simplifier then
/// removes those that it can prove.
///
///   B[i] = A[j]     becomes     if 0 <= i < n: B[i] = select(0 <= j < m, A[j], 0)
struct AddGuards {
  static constexpr Contract contract{.name = "add_guards", .needs = Form::NoTileOperations, .gives = Form::Guarded};

  static Function run(const Function& function) { return GuardInserter(function).run(function); }
};

}  // namespace tile::detail
