// What can be assigned to: an element of a tile, and a Var.
#pragma once

#include "tile/lang/scalar_ops.hpp"

namespace tile {
namespace detail {

template <class T>
constexpr void refuse_named_element() {
  static_assert(never<T>,
                "tile: an element with a name, such as a helper's parameter, is the value that was read. To store, "
                "pass the tile and its indices, or write std::move(name) = value where it is not const. Declare it as "
                "a Var to change a copy");
}

}  // namespace detail

/// `A(i, j)`. As a temporary it can be stored to; once named it is the value that was read there.
template <ElementType T, detail::Scope scope, size_t rank>
class Element : public Value<T> {
 public:
  Element(const Element&) = default;
  Element(detail::RegionRef point, SourceLocation where)
      : Value<T>(detail::recorder().load(point, where)), point_(point) {}

  // NOLINTBEGIN(misc-unconventional-assign-operator): a store has no value
  void operator=(const detail::Located& value) && { detail::recorder().store(point_, value.value, value.location); }
  void operator=(const detail::Located& /*value*/) const& { detail::refuse_named_element<T>(); }
  void operator=(const Element& /*value*/) & { detail::refuse_named_element<T>(); }
  // NOLINTEND(misc-unconventional-assign-operator)

  void update(detail::Op op, const detail::Located& operand) && {
    detail::recorder().update(op, point_, operand.value, operand.is_host_double, operand.location);
  }
  detail::RegionRef point() const { return point_; }

 private:
  detail::RegionRef point_;
};

/// A mutable scalar: one per block, iteration or thread, by where it is declared.
template <ElementType T>
class Var : public detail::NotAHostValue<T> {
 public:
  using ValueType = T;

  template <detail::Operand From>
  Var(const From& initial, SourceLocation where = SourceLocation::here())
      : point_(detail::recorder().declare_var(dtype_of<T>, detail::expr_of(initial), where)) {}
  Var(const Var& other, SourceLocation where = SourceLocation::here()) : Var(Value<T>(other), where) {}
  ~Var() {}  // NOLINT(modernize-use-equals-default): as for Value

  // NOLINTBEGIN(misc-unconventional-assign-operator): a store has no value
  void operator=(const detail::Located& value) & { detail::recorder().store(point_, value.value, value.location); }
  // Takes the place of the implicit copy assignment, and loses to the one above, which knows the line.
  void operator=(const Var&) && = delete;
  // NOLINTEND(misc-unconventional-assign-operator)

  void update(detail::Op op, const detail::Located& operand) {
    detail::recorder().update(op, point_, operand.value, operand.is_host_double, operand.location);
  }
  detail::ExprRef expr() const { return detail::recorder().load(point_, {}); }

 private:
  detail::RegionRef point_;
};

namespace detail {

template <Op op, class Target>
void update(Target&& target, const Located& operand) {
  if constexpr (requires { std::forward<Target>(target).update(op, operand); }) {
    std::forward<Target>(target).update(op, operand);
  } else if constexpr (requires { target.point(); }) {
    refuse_named_element<Target>();
  } else {
    static_assert(never<Target>, "tile: a value is immutable. Declare it as a Var to assign to it");
  }
}

}  // namespace detail

#define TILE_DETAIL_UPDATE(function, op)                                   \
  template <class Target>                                                  \
    requires detail::KernelValue<std::remove_cvref_t<Target>>              \
  void function(Target&& target, const detail::Located& operand) {         \
    detail::update<detail::Op::op>(std::forward<Target>(target), operand); \
  }
TILE_DETAIL_UPDATE(operator+=, Add)
TILE_DETAIL_UPDATE(operator-=, Sub)
TILE_DETAIL_UPDATE(operator*=, Mul)
TILE_DETAIL_UPDATE(operator/=, Div)
TILE_DETAIL_UPDATE(operator%=, Mod)
TILE_DETAIL_UPDATE(operator&=, BitAnd)
TILE_DETAIL_UPDATE(operator|=, BitOr)
TILE_DETAIL_UPDATE(operator^=, BitXor)
TILE_DETAIL_UPDATE(operator<<=, ShiftLeft)
TILE_DETAIL_UPDATE(operator>>=, ShiftRight)
#undef TILE_DETAIL_UPDATE

/// Like the other assignments, these have no value.
#define TILE_DETAIL_STEP(function, op)                                                   \
  template <class Target>                                                                \
    requires detail::KernelValue<std::remove_cvref_t<Target>>                            \
  void function(Target&& target) {                                                       \
    detail::update<detail::Op::op>(std::forward<Target>(target), {1, SourceLocation()}); \
  }                                                                                      \
  template <class Target>                                                                \
    requires detail::KernelValue<std::remove_cvref_t<Target>>                            \
  void function(Target&& target, int) {                                                  \
    function(std::forward<Target>(target));                                              \
  }
TILE_DETAIL_STEP(operator++, Add)  // NOLINT(bugprone-macro-repeated-side-effects): it is a name
TILE_DETAIL_STEP(operator--, Sub)  // NOLINT(bugprone-macro-repeated-side-effects)
#undef TILE_DETAIL_STEP

/// Exchanges two elements or Vars.
template <class A, class B>
  requires detail::KernelValue<std::remove_cvref_t<A>> && detail::KernelValue<std::remove_cvref_t<B>>
void swap(A&& a, B&& b, SourceLocation where = SourceLocation::here()) {
  const Value<typename std::remove_cvref_t<A>::ValueType> first(a);
  const Value<typename std::remove_cvref_t<B>::ValueType> second(b);
  const auto store = [&]<class Target>(Target&& target, const auto& value) {
    if constexpr (std::is_assignable_v<Target, detail::Located>) {
      std::forward<Target>(target) = detail::Located(value, where);
    } else {
      static_assert(detail::never<Target>, "tile: a value is immutable. Declare it as a Var to assign to it");
    }
  };
  store(std::forward<A>(a), second);
  store(std::forward<B>(b), first);
}

}  // namespace tile
