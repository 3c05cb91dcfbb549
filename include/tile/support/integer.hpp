// Integer arithmetic that is right for negatives.
#pragma once

#include <cstdint>

#include "tile/support/list.hpp"

namespace tile::detail {

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 && (a < 0) == (b < 0) ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t step) { return ceil_div(a, step) * step; }

/// The largest power of two that divides `value` and is at most `limit`, itself a power of two.
constexpr int64_t power_of_two_factor(int64_t value, int64_t limit) {
  while (limit > 1 && value % limit != 0) limit /= 2;
  return limit;
}

inline int64_t product(const List<int64_t>& values) {
  int64_t result = 1;
  for (const int64_t value : values) result *= value;
  return result;
}

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15U;
  return mixed ^ (mixed >> 29U);
}

/// The same on every run and platform, which std::hash is not.
constexpr uint64_t hash_text(const char* text) {
  uint64_t hash = 1;
  for (; *text != '\0'; ++text) hash = hash_combine(hash, static_cast<unsigned char>(*text));
  return hash;
}

}  // namespace tile::detail
