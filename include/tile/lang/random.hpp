// Counter-based random numbers. Each is a function of its arguments alone, and has the same bits on every target.
#pragma once

#include <array>

#include "tile/lang/scalar_ops.hpp"

namespace tile {
namespace detail {

/// Floats would lose their fractions, and so share streams.
struct Seed {
  template <Operand T>
  Seed(const T& operand) : value(operand) {
    static_assert(IntegerOperand<T>, "tile: a seed must be an integer. Take a float's bits with bit_cast<uint32_t>");
  }

  Value<uint64_t> value;
};

}  // namespace detail

/// Philox4x32-10, of Salmon, Moraes, Dror and Shaw. Each operand is two of its words, the first in the low bits.
inline std::array<Value<uint32_t>, 4> philox(const Value<uint64_t>& key, const Value<uint64_t>& counter,
                                             const Value<uint64_t>& counter_high = 0) {
  using Word = Value<uint32_t>;
  constexpr uint32_t rounds = 10;
  constexpr uint64_t multipliers[] = {0xd2511f53, 0xcd9e8d57};
  constexpr uint32_t key_steps[] = {0x9e3779b9, 0xbb67ae85};
  const auto high = [](const Value<uint64_t>& pair) { return Word(pair >> 32); };
  std::array words{Word(counter).expr(), high(counter).expr(), Word(counter_high).expr(), high(counter_high).expr()};
  for (uint32_t round = 0; round < rounds; ++round) {
    const Value<uint64_t> first = Word(words[0]) * multipliers[0];
    const Value<uint64_t> second = Word(words[2]) * multipliers[1];
    words = {(high(second) ^ Word(words[1]) ^ (Word(key) + round * key_steps[0])).expr(), Word(second).expr(),
             (high(first) ^ Word(words[3]) ^ (high(key) + round * key_steps[1])).expr(), Word(first).expr()};
  }
  return {Word(words[0]), Word(words[1]), Word(words[2]), Word(words[3])};
}

/// Word `index` % 4 of philox(seed, `index` / 4, stream). A thread's neighbouring indices share the work.
inline Value<uint32_t> random_bits(const detail::Seed& seed, const detail::IndexArgument& index,
                                   const Value<uint64_t>& stream = 0) {
  const auto words = philox(seed.value, floordiv(Index(index.value), 4), stream);
  const Index word = floormod(Index(index.value), 4);
  return select(word < 2, select(word == 0, words[0], words[1]), select(word == 2, words[2], words[3]));
}

/// A multiple of 2^-24 from 0 up to but without 1: the top 24 of random_bits.
inline Value<float> random_uniform(const detail::Seed& seed, const detail::IndexArgument& index,
                                   const Value<uint64_t>& stream = 0) {
  return cast<float>(random_bits(seed, index, stream) >> 8) * 0x1p-24F;
}

namespace detail {

// Series in fixed point. Unlike the float functions and fused sums, these round alike everywhere.

inline Value<uint32_t> high_product(const Value<uint32_t>& a, const Value<uint32_t>& b) {
  return (cast<uint64_t>(a) * b) >> 32;
}

/// -ln(x / 2^32), in units of 2^-32, for an x that is not 0. With x = m / 2^shift, -ln m = 2 atanh((1 - m) / (1 + m)).
inline Value<uint64_t> negated_logarithm(const Value<uint32_t>& x) {
  constexpr uint32_t terms = 9;
  constexpr uint32_t one = 1U << 31U;
  constexpr uint64_t ln2 = 0xb17217f8;
  const Value<uint32_t> shift = leading_zeros(x);
  const Value<uint32_t> mantissa = x << shift;
  const Value<uint32_t> ratio = cast<float>(0U - mantissa) / cast<float>((mantissa >> 1) + one) * 0x1p31F;
  const Value<uint32_t> square = high_product(ratio, ratio);
  ExprRef sum = expr_of(one / (2 * terms - 1));
  for (uint32_t k = terms - 1; k-- > 0;) sum = (one / (2 * k + 1) + high_product(Value<uint32_t>(sum), square)).expr();
  return shift * ln2 + ((cast<uint64_t>(ratio) * Value<uint32_t>(sum)) >> 30);
}

/// cos(pi / 2 * t / 2^32), in units of 2^-30.
inline Value<int32_t> quarter_cosine(const Value<uint32_t>& t) {
  constexpr size_t terms = 7;
  constexpr double quarter_turn = 1.5707963267948966;
  std::array<double, terms> sizes{0x1p30};
  for (size_t k = 1; k < terms; ++k)
    sizes[k] = sizes[k - 1] * quarter_turn * quarter_turn / static_cast<double>(2 * k * (2 * k - 1));
  const Value<uint32_t> square = high_product(t, t);
  ExprRef sum = expr_of(static_cast<uint32_t>(sizes.back()));
  for (size_t k = terms - 1; k-- > 0;)
    sum = (static_cast<uint32_t>(sizes[k]) - high_product(Value<uint32_t>(sum), square)).expr();
  return bit_cast<int32_t>(Value<uint32_t>(sum));
}

}  // namespace detail

/// With mean 0 and variance 1, by the Box-Muller transform of random_bits at 2 * `index` and the next.
inline Value<float> random_normal(const detail::Seed& seed, const detail::IndexArgument& index,
                                  const Value<uint64_t>& stream = 0) {
  const auto words = philox(seed.value, floordiv(Index(index.value), 2), stream);
  const Value<bool> first = floormod(Index(index.value), 2) == 0;
  const Value<uint32_t> angle = select(first, words[1], words[3]);
  const Value<float> radius =
      sqrt(cast<float>(detail::negated_logarithm(select(first, words[0], words[2]) | 1U)) * 0x1p-31F);
  const Value<float> size = radius * (cast<float>(detail::quarter_cosine(angle << 1)) * 0x1p-30F);
  return bit_cast<float>(bit_cast<uint32_t>(size) ^ (angle & 0x80000000U));
}

}  // namespace tile
