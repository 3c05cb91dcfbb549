// Algebraic simplification and dead code elimination.
#pragma once

#include <utility>

#include "tile/arith/context.hpp"
#include "tile/ir/rename.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

class StatementSimplifier final : public ContextRewriter {
 public:
  using ContextRewriter::ContextRewriter;

 private:
  /// A block that joins the one around it gets new names, since a copy of it may stand there too.
  Block spliced(const Block& block, Bindings known) { return visit_block(with_new_names(block, std::move(known))); }

  Block visit(const Stmt& original) override {
    const Stmt stmt = map_own_exprs(original, [&](const Expr& value) { return analyzer().simplify(value); });
    // A schedule may open what an id names as a scope, so that stays, however few times it runs.
    if (const auto* named = stmt.as<Named>(); named != nullptr && !named->body.empty())
      scope_ = identity(named->body.back());
    if (scope_ != nullptr && identity(original) == scope_) return {descend(stmt)};
    if (const auto* branch = stmt.as<Branch>(); branch != nullptr && is_literal(branch->condition)) {
      return spliced(is_literal(branch->condition, 1) ? branch->then : branch->otherwise, {});
    }
    if (const auto* loop = stmt.as<For>()) {
      if (analyzer().range(loop->extent).high <= 0) return {};
      if (is_literal(loop->extent, 1) && !may_jump_out(loop->body)) return spliced(loop->body, {{loop->variable, 0}});
    }
    if (const auto* loop = stmt.as<ParallelFor>()) {
      for (const Expr& extent : loop->extents) {
        if (analyzer().range(extent).high <= 0) return {};
      }
    }
    return {descend(stmt)};
  }

  static const void* identity(const Stmt& stmt) {
    return stmt.is<For>() ? static_cast<const void*>(stmt.as<For>()) : stmt.as<Branch>();
  }

  const void* scope_ = nullptr;
};

/// Walks backwards, so that `live` holds what the statements after this point use.
class DeadCodeRemover {
 public:
  Block remove_from(const Block& block) {
    Block kept;
    for (size_t i = block.size(); i-- > 0;) {
      if (const Optional<Stmt> needed = trimmed(block[i])) {
        note_uses(*needed);
        kept.push_back(*needed);
      }
    }
    return reversed(kept);
  }

 private:
  Optional<Stmt> trimmed(const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) return live_.erase(let->variable.get()) ? Optional(stmt) : std::nullopt;
    if (const auto* tile = stmt.as<Allocate>()) return live_.erase(tile->buffer.get()) ? Optional(stmt) : std::nullopt;
    if (const auto* atomic = stmt.as<Atomic>(); atomic != nullptr && !live_.erase(atomic->result.get())) {
      return Stmt(Atomic{atomic->op, atomic->target, atomic->value, nullptr, atomic->expected}, stmt.location());
    }
    bool has_work = !stmt.is<For>() && !stmt.is<ParallelFor>() && !stmt.is<Branch>() && !stmt.is<PerThread>();
    Stmt result = map_blocks(stmt, [&](const Block& inner) {
      Block kept = remove_from(inner);
      has_work = has_work || !kept.empty();
      return kept;
    });
    return has_work ? Optional(std::move(result)) : std::nullopt;
  }

  void note_uses(const Stmt& stmt) {
    for_own_accesses(stmt, [&](const Access& access, Use) { live_.insert(access.buffer.get()); });
    for_own_exprs(stmt, [&](const Expr& value) {
      walk(value, [&](const Expr& node) {
        if (node->variable) live_.insert(node->variable.get());
        if (node->buffer) live_.insert(node->buffer.get());
      });
    });
  }

  Set<const void*> live_;
};

/// Simplifies every expression with what is known where it stands, and drops what can have no effect.
///
///   for i < 8: unused = i + 1;  if i < 16: A[(i * 4) / 4] = 0     becomes     for i < 8: A[i] = 0
struct Simplify {
  static constexpr Contract contract{.name = "simplify", .needs = Form::Simplifiable};

  static Function run(Function function) {
    function = StatementSimplifier(function).run(function);
    function.body = DeadCodeRemover().remove_from(function.body);
    return function;
  }
};

}  // namespace tile::detail
