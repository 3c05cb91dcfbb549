// Scalars in a kernel, and the rules for mixing them with host numbers.
#pragma once

#include "tile/lang/recorder.hpp"

namespace tile {
namespace detail {

template <class...>
inline constexpr bool never = false;

/// Anything that stands for a scalar in a kernel: a Value, a Var, an element or a constant.
template <class T>
concept KernelValue = requires(const T& value) {
  typename T::ValueType;
  { value.expr() } -> std::same_as<ExprRef>;
};

template <class T>
concept Operand = KernelValue<T> || ElementType<T>;

template <class... Ts>
concept KernelOperands = (Operand<Ts> && ...) && (KernelValue<Ts> || ...);

template <Operand T>
inline constexpr DType type_of = [] {
  if constexpr (KernelValue<T>) {
    return dtype_of<typename T::ValueType>;
  } else {
    return dtype_of<T>;
  }
}();

template <class T>
concept IntegerOperand = Operand<T> && !is_float(type_of<T>);

struct WeakDouble;
template <class Held>
struct Rounded;

template <class T>
inline constexpr bool is_rounded = false;
template <class Held>
inline constexpr bool is_rounded<Rounded<Held>> = true;

/// The type of the operand's expression.
template <Operand T>
inline constexpr DType held_type = type_of<T>;
template <class Held>
inline constexpr DType held_type<Rounded<Held>> = dtype_of<Held>;

template <class T>
inline constexpr bool is_literal_like = ElementType<T> || std::same_as<T, WeakDouble> || is_rounded<T>;
template <Operand T>
inline constexpr bool is_double_literal = is_literal_like<T> && type_of<T> == DType::Double;

/// The result of arithmetic on A and B. A host double gives way to a kernel's narrower float.
template <Operand A, Operand B>
inline constexpr DType arithmetic_type = [] {
  const bool a_yields = is_double_literal<A> && KernelValue<B> && is_float(type_of<B>);
  const bool b_yields = is_double_literal<B> && KernelValue<A> && is_float(type_of<A>);
  return common_type(a_yields ? type_of<B> : type_of<A>, b_yields ? type_of<A> : type_of<B>);
}();

template <Operand T>
ExprRef expr_of(const T& operand) {
  if constexpr (KernelValue<T>) {
    return operand.expr();
  } else {
    return recorder().literal(dtype_of<T>, to_bits(operand));
  }
}

/// An operand with its type erased and the line it was written on, for operators, which cannot take a location.
struct Located {
  template <Operand T>
  Located(const T& operand, SourceLocation where = SourceLocation::here())
      : value(expr_of(operand)), location(where), is_host_double(is_double_literal<T>) {}

  ExprRef value;
  SourceLocation location;
  bool is_host_double;
};

/// An integer operand as an index.
struct IndexArgument {
  template <Operand T>
  IndexArgument(const T& operand, SourceLocation where = SourceLocation::here())
      : value(recorder().cast(index_type, expr_of(operand))), location(where) {
    static_assert(IntegerOperand<T>, "tile: an index or extent must be an integer. Convert it with cast<int64_t>");
  }

  ExprRef value;
  SourceLocation location;
};

/// A native `if`, `?:` or `while` would be decided once, while tracing.
template <class Self>
struct NotAHostValue {
  explicit operator bool() const {
    static_assert(never<Self>,
                  "tile: a kernel value is not known while tracing. Use If, While or select, and min, max or clamp "
                  "without std::");
    return false;
  }
};

}  // namespace detail

/// An immutable scalar in a kernel.
template <ElementType T>
class Value : public detail::NotAHostValue<T> {
 public:
  using ValueType = T;

  Value(const Value&) = default;
  template <detail::Operand From>
    requires(!std::derived_from<From, Value>)
  Value(const From& from) : expr_(detail::recorder().cast(dtype_of<T>, detail::expr_of(from))) {}
  explicit Value(detail::ExprRef value) : expr_(value) {}
  // Not trivial, so that an index which a loop does not use gives no warning.
  ~Value() {}  // NOLINT(modernize-use-equals-default)

  Value& operator=(const Value& /*other*/) {  // NOLINT(bugprone-unhandled-self-assignment)
    static_assert(detail::never<T>, "tile: a value is immutable. Declare it as a Var to assign to it");
    return *this;
  }

  detail::ExprRef expr() const { return expr_; }

 private:
  detail::ExprRef expr_;
};

using Index = Value<int64_t>;

/// A double that widens a float no more than a literal would: `select(c, 0.5, 1.0)`.
struct detail::WeakDouble : Value<double> {
  using Value::Value;
};

/// A rounded integer that float may not hold, or arithmetic on one. It counts as a WeakDouble, but its expression stays
/// an integer for as long as it can, so that a store or cast keeps all 64 bits. Where only a float will do, it is one.
template <class Held>
struct detail::Rounded : Value<double> {
  using Value::Value;
};

}  // namespace tile
