// The tile operation `copy`, and the helpers on regions that the other operations share.
#pragma once

#include "tile/ir/instructions.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

inline std::string describe(const Region& region) {
  return formatted("`{}` [{}]", region.buffer->name,
                   join(shape_of(region), ", ", [](const Expr& e) { return to_script(e); }));
}

inline bool same_shape(const Exprs& a, const Exprs& b) {
  bool equal = a.size() == b.size();
  for (size_t axis = 0; equal && axis < a.size(); ++axis) equal = same(a[axis], b[axis]);
  return equal;
}

inline bool may_share_memory(const Buffer& a, const Buffer& b) { return a == b || (a->may_alias && b->may_alias); }

/// A tile for an intermediate result that goes to `target`, and so belongs to whoever owns that.
inline Buffer temporary_for(const Region& target, const char* name, DType type) {
  return make_tile(name, type, target.buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment, shape_of(target));
}

/// target = source, converted. The source is read whole before the target is written.
struct Copy {
  static constexpr const char* keyword = "copy";
  Region source;
  Region target;
  Expr pad{};  // stands for elements outside the source tensor, if defined
  Eviction eviction = Eviction::Normal;

  void fields(Fields& f) {
    f.region("source", source, Use::Read);
    f.region("target", target, Use::Write);
    f.value("pad", pad);
    eviction_field(f, eviction);
  }

  void check(SourceLocation where) const {
    if (!same_shape(shape_of(source), shape_of(target))) {
      fail(where, "copy from {} to {}: the extents disagree. {}", describe(source), describe(target),
           remedy_for_shapes(source, target));
    }
    for (const Expr& extent : shape_of(target)) {
      if (!may_share_memory(source.buffer, target.buffer) || is_literal(extent)) continue;
      fail(where, "a copy within {} needs constant extents. Copy it in slices", describe(source));
    }
  }

  Block meaning() const {
    if (may_share_memory(source.buffer, target.buffer)) {
      const Buffer held = temporary_for(target, "held", target.buffer->type);
      return {Allocate{held}, Copy{source, whole(held), pad}, Copy{whole(held), target}};
    }
    return {make_parallel(shape_of(target), [&](const Exprs& at) -> Block {
      const Access from = element_of(source, at);
      Expr value = cast_to(target.buffer->type, load(from));
      if (pad.defined() && from.buffer->scope == Scope::Global) value = choose(is_inside(from), value, pad);
      return {Store{element_of(target, at), value}};
    })};
  }
};

}  // namespace tile::detail
