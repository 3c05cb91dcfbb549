// Const and Dyn, and integer arithmetic on them that can stand in a type.
#pragma once

#include "tile/data/keyword.hpp"
#include "tile/lang/value.hpp"

// NOLINTBEGIN(misc-unconventional-assign-operator): assignment makes a keyword, or is an error
namespace tile {
namespace detail {

template <size_t size>
struct FixedString {
  char text[size]{};

  constexpr FixedString(const char (&characters)[size]) {
    for (size_t i = 0; i < size; ++i) text[i] = characters[i];
  }
};

/// The base of what may be a template argument in place of a literal extent.
struct Symbolic {};

}  // namespace detail

/// Fixed per specialisation: by a tensor's shape, else by a keyword, else by its default.
template <detail::FixedString name, ElementType T = int64_t>
struct Const : detail::Symbolic, detail::NotAHostValue<T> {
  using ValueType = std::conditional_t<detail::is_integer(dtype_of<T>) && dtype_of<T> != DType::UInt64, int64_t, T>;

  // Public only because a template argument's members must be.
  detail::Bits default_bits = 0;
  bool has_default = false;

  constexpr Const() = default;
  constexpr Const(const Const&) = default;
  constexpr explicit Const(T fallback) : default_bits(detail::to_bits(fallback)), has_default(true) {}

  /// Makes a keyword argument.
  template <class From>
  [[nodiscard]] constexpr Keyword operator=(const From& value) const {
    static_assert(ElementType<From>, "tile: a constant is immutable, and a keyword takes a host number. Use a Var");
    return {name.text, std::conditional_t<ElementType<From>, From, T>(value)};
  }
  template <class From>
  void operator=(const From& /*value*/) {
    static_assert(detail::never<From>, "tile: a copy of a constant is immutable. Declare it as a Var to assign to it");
  }
  void operator=(const Const& other) { operator=<Const>(other); }

  detail::ExprRef expr() const {
    return detail::recorder().constant(name.text, dtype_of<ValueType>, dtype_of<T>,
                                       has_default ? &default_bits : nullptr);
  }
};

template <detail::FixedString name, ElementType T>
constexpr Keyword set(T value) {
  return {name.text, value};
}

namespace detail {

template <class Self, class T = int64_t>
struct ImmutableSymbol : Symbolic, NotAHostValue<Self> {
  using ValueType = T;

  constexpr ImmutableSymbol() = default;
  constexpr ImmutableSymbol(const ImmutableSymbol&) = default;
  template <class From>
  void operator=(const From& /*value*/) const {
    static_assert(never<From>, "tile: a copy of a constant is immutable. Declare it as a Var to assign to it");
  }
  void operator=(const ImmutableSymbol& other) { operator=<ImmutableSymbol>(other); }
};

/// `left op right`, kept as a type so that `K / 2` can be an extent.
template <Op op, class T, class Left, class Right>
struct Formula : ImmutableSymbol<Formula<op, T, Left, Right>, T> {
  Left left;
  Right right;

  using ImmutableSymbol<Formula, T>::operator=;
  ExprRef expr() const { return recorder().apply(op, dtype_of<T>, {expr_of(left), expr_of(right)}); }
};

template <class T>
concept SymbolicExtent = std::derived_from<T, Symbolic> && is_integer(dtype_of<typename T::ValueType>);
template <class T>
concept Extent = SymbolicExtent<T> || (std::integral<T> && !std::same_as<T, bool>);
template <class A, class B>
concept FormulaOperands = Extent<A> && Extent<B> && (SymbolicExtent<A> || SymbolicExtent<B>);

}  // namespace detail

/// Read from the tensors at each call.
template <detail::FixedString name>
struct Dyn : detail::ImmutableSymbol<Dyn<name>> {
  using detail::ImmutableSymbol<Dyn>::operator=;
  detail::ExprRef expr() const { return detail::recorder().dynamic(name.text); }
};

}  // namespace tile
// NOLINTEND(misc-unconventional-assign-operator)
