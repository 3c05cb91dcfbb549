// A tensor's safe value is what a read outside its bounds gives. This last step of tracing makes each one explicit.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/ops/operations.hpp"
#include "tile/ops/plain_reductions.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

/// Writes each annotated safe value into every read of its tensor, so that later only zero and `pad` exist.
class SafeValues {
 public:
  void set(const Buffer& tensor, const Expr& value, SourceLocation where) {
    if (!values_.insert(tensor, value) && !same(values_.at(tensor), value))
      fail(where, "`{}` has another safe value already. Keep one", tensor->name);
  }

  Block applied_to(const Block& block) const {
    if (values_.empty()) return block;
    return rewrite(map_exprs(block, [&](const Expr& value) { return in_loads(value); }),
                   [&](const Stmt& stmt) { return in_own_reads(stmt); });
  }

 private:
  Expr in_loads(const Expr& value) const {
    if (!value->reads_memory) return value;
    Expr result = map_args(value, [&](const Expr& arg) { return in_loads(arg); });
    if (!values_.contains(value->buffer)) return result;
    return choose(is_inside({value->buffer, result->args}), result, values_.at(value->buffer));
  }

  Block in_own_reads(const Stmt& stmt) const {
    if (const auto* found = stmt.as<Copy>(); found != nullptr && values_.contains(found->source.buffer)) {
      Copy copy = *found;
      if (!copy.pad.defined()) copy.pad = cast_to(copy.target.buffer->type, values_.at(copy.source.buffer));
      return {copy};
    }
    if (const auto* found = stmt.as<Atomic>();
        found != nullptr && found->result && values_.contains(found->target.buffer)) {
      const Variable inside = make_variable("inside", DType::Bool);
      Atomic atomic = *found;
      atomic.result = make_variable("seen", found->result->type);
      return {Let{inside, is_inside(atomic.target)}, atomic,
              Let{found->result, choose(inside, atomic.result, values_.at(atomic.target.buffer))}};
    }
    if (const auto* reduce = stmt.as<Reduce>(); reduce != nullptr && values_.contains(reduce->source.buffer))
      return reduce->magnitudes ? applied_to(as_plain_reductions(*reduce))
                                : through_copy(*reduce, reduce->position ? "viewed" : "terms");
    if (const auto* scan = stmt.as<Scan>()) return through_copy(*scan);
    if (const auto* found = stmt.as<Sort>()) {
      Sort sort = *found;
      Block block = in_place_of(sort.source, sort.any_target());
      block.emplace_back(sort);
      return block;
    }
    if (const auto* found = stmt.as<Combine>()) {
      Combine combine = *found;
      Block block;
      for (size_t i = 0; Terms terms : found->terms()) {
        append(block, in_place_of(terms.source, found->any_target()));
        combine.parts[i++] = Stmt(terms, stmt.location());
      }
      block.emplace_back(combine);
      return block;
    }
    if (const auto* update = stmt.as<AtomicUpdate>(); update != nullptr && values_.contains(update->source.buffer)) {
      const Block loops = expand_operations({stmt}, [](const Stmt& inner) { return inner.is<AtomicUpdate>(); });
      return applied_to(loops);
    }
    return {stmt};
  }

  template <TileOperation Operation>
  Block through_copy(Operation operation, const char* name = "terms") const {
    Block block = in_place_of(operation.source, operation.target, name);
    block.emplace_back(operation);
    return block;
  }

  /// If `source` has a safe value, makes it a padded copy, and gives the statements that fill that.
  Block in_place_of(Region& source, const Region& target, const char* name = "terms") const {
    if (!values_.contains(source.buffer)) return {};
    const Scope scope = target.buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment;
    const Region given = std::exchange(source, whole(make_tile(name, source.buffer->type, scope, shape_of(source))));
    return {Allocate{source.buffer}, Copy{given, source, values_.at(given.buffer)}};
  }

  Map<Buffer, Expr> values_;
};

}  // namespace tile::detail
