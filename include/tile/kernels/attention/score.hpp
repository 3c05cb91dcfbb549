// The number that attention's score function takes and gives. It carries its own derivative (forward-mode automatic
// differentiation), so one function serves the forward pass and the backward one.
#pragma once

#include <optional>
#include <utility>

#include "tile/lang.hpp"

namespace tile::kernels {
namespace detail::flash {
struct ChangedScore;
}

/// A float, and its derivative by the scaled product of the query and the key. Any other number converts to one. It
/// does not convert back, which would lose the derivative and give wrong gradients.
class Score {
 public:
  template <tile::detail::Operand Number>
  Score(const Number& constant) : value_(constant) {}

  /// This score through a function of your own, which takes a float and gives a std::pair of its value and its slope.
  template <std::invocable<Value<float>> Function>
  Score through(const Function& function) const {
    const auto [value, slope] = function(value_);
    return chained(value, slope);
  }

  friend Score operator-(const Score& a) { return a.chained(-a.value_, -1); }
  friend Score operator+(const Score& a, const Score& b) { return of_two(a.value_ + b.value_, a, 1, b, 1); }
  friend Score operator-(const Score& a, const Score& b) { return of_two(a.value_ - b.value_, a, 1, b, -1); }
  friend Score operator*(const Score& a, const Score& b) {
    return of_two(a.value_ * b.value_, a, b.value_, b, a.value_);
  }
  /// By the reciprocal, which leaves the loop if the divisor does not change in it.
  friend Score operator/(const Score& a, const Score& b) {
    const Value<float> reciprocal = 1 / b.value_;
    return a * b.chained(reciprocal, -reciprocal * reciprocal);
  }
  friend Value<bool> operator<(const Score& a, const Score& b) { return a.value_ < b.value_; }
  friend Value<bool> operator<=(const Score& a, const Score& b) { return a.value_ <= b.value_; }
  friend Value<bool> operator>(const Score& a, const Score& b) { return b < a; }
  friend Value<bool> operator>=(const Score& a, const Score& b) { return b <= a; }

  friend Score select(const Value<bool>& condition, const Score& a, const Score& b) {
    return {select(condition, a.value_, b.value_), select(condition, a.derivative(), b.derivative())};
  }
  friend Score min(const Score& a, const Score& b) { return select(b < a, b, a); }
  friend Score max(const Score& a, const Score& b) { return select(b > a, b, a); }
  friend Score abs(const Score& a) { return select(a < 0, -a, a); }
  friend Score exp(const Score& a) { return a.chained(exp(a.value_), exp(a.value_)); }
  friend Score log(const Score& a) { return a.chained(log(a.value_), 1 / a.value_); }
  friend Score tanh(const Score& a) { return a.with_tanh(tanh(a.value_)); }
  friend Score fast_tanh(const Score& a) { return a.with_tanh(fast_tanh(a.value_)); }

 private:
  friend struct detail::flash::ChangedScore;

  Score(const Value<float>& value, const Value<float>& derivative) : value_(value), derivative_(derivative) {}

  Value<float> derivative() const { return derivative_.value_or(Value<float>(0)); }
  Score chained(const Value<float>& value, const Value<float>& slope) const {
    return derivative_ ? Score(value, *derivative_ * slope) : Score(value);
  }
  static Score of_two(const Value<float>& value, const Score& a, const Value<float>& by_a, const Score& b,
                      const Value<float>& by_b) {
    if (!b.derivative_) return a.chained(value, by_a);
    if (!a.derivative_) return b.chained(value, by_b);
    return {value, *a.derivative_ * by_a + *b.derivative_ * by_b};
  }
  Score with_tanh(const Value<float>& value) const { return chained(value, 1 - value * value); }

  Value<float> value_;
  std::optional<Value<float>> derivative_;  // a constant has none, since a product with a float zero is not dropped
};

/// What a score function makes of one score.
struct detail::flash::ChangedScore {
  template <class Function, class Place>
  static ChangedScore by(const Function& function, const Value<float>& score, const Place& at) {
    const Score changed = function(Score(score, 1), at);
    return {changed.value_, changed.derivative()};
  }

  Value<float> value;
  Value<float> slope;
};

}  // namespace tile::kernels
