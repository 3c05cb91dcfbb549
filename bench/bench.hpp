// What the benchmarks share: paired timing, random data and checking.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <tile/tile.hpp>

#include "tile/support/function_ref.hpp"
#include "tile/support/random.hpp"

namespace bench {

void launch();
void cpu();
void beside_onednn();
void beside_ggml();
void sharing_blocks();
void compile_time();
void checkers();
void driver();
void scaling();

/// Thrown when a section's peer or hardware is missing.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Runs something and gives its time in seconds.
using Timed = tile::detail::FunctionRef<double()>;

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

struct Paired {
  double first;   // median seconds
  double second;  // median seconds
  double ratio;   // the median of first / second over the pairs
};

/// Alternates the two, and which of them goes first, after one untimed pair.
inline Paired paired(int pairs, Timed first, Timed second) {
  std::vector<double> times[2];
  std::vector<double> ratios;
  for (int pair = -1; pair < pairs; ++pair) {
    double taken[2];
    for (const int side : {pair & 1, ~pair & 1}) taken[side] = side == 0 ? first() : second();
    if (pair < 0) continue;
    times[0].push_back(taken[0]);
    times[1].push_back(taken[1]);
    ratios.push_back(taken[0] / taken[1]);
  }
  return {median(times[0]), median(times[1]), median(ratios)};
}

template <std::invocable Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <tile::ElementType T>
tile::Array<T> normal_array(const tile::Dims& shape, uint64_t seed) {
  tile::Array<T> array(shape);
  tile::detail::Random random(seed);
  for (T& element : array) element = static_cast<T>(random.normal());
  return array;
}

/// Throws unless every element is within `tolerance` of `expected(index)`, relative to that and to `scale`.
template <tile::ElementType T, std::invocable<int64_t> Expected>
void expect_close(const tile::Array<T>& actual, const Expected& expected, double tolerance, double scale) {
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected(i);
    if (std::abs(actual[i] - wanted) <= tolerance * (std::abs(wanted) + scale)) continue;
    throw std::runtime_error(fmt::format("wrong result: element {} is {} instead of {}", i, double{actual[i]}, wanted));
  }
}

}  // namespace bench
