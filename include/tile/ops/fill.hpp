// The tile operation behind `fill` and `clear`.
#pragma once

#include "tile/ir/region.hpp"

namespace tile::detail {

/// Every element of `target` becomes `value`, which has its type and reads no memory.
struct Fill {
  static constexpr const char* keyword = "fill";
  Region target;
  Expr value;

  void fields(Fields& f) {
    f.region("target", target, Use::Write);
    f.value("value", value);
  }

  void check(SourceLocation /*where*/) const {}

  Block meaning() const {
    return {make_parallel(shape_of(target), [&](const Exprs& at) -> Block {
      return {Store{element_of(target, at), value}};
    })};
  }
};

}  // namespace tile::detail
