// The tile operation behind `atomic_add` and its kin on whole regions. Atomic, in ir/statements.hpp, is for one
// element.
#pragma once

#include "tile/ops/copy.hpp"

namespace tile::detail {

/// target = op(target, source), each element atomically.
struct AtomicUpdate {
  static constexpr const char* keyword = "atomic_update";
  Op op;
  Region source;
  Region target;

  void fields(Fields& f) {
    f.operation("op", op);
    f.region("source", source, Use::Read);
    f.region("target", target, Use::Update);
  }

  void check(SourceLocation where) const { Copy{source, target}.check(where); }

  Block meaning() const {
    if (may_share_memory(source.buffer, target.buffer)) {
      const Buffer held = temporary_for(target, "held", target.buffer->type);
      return {Allocate{held}, Copy{source, whole(held)}, AtomicUpdate{op, whole(held), target}};
    }
    return {make_parallel(shape_of(target), [&](const Exprs& at) -> Block {
      return {Atomic{op, element_of(target, at), cast_to(target.buffer->type, load(element_of(source, at)))}};
    })};
  }
};

}  // namespace tile::detail
