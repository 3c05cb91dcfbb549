// The product of one row, or a few, with a matrix. It is bound by reading the weights, and uses no tensor cores.
#pragma once

#include <bit>

#include "tile/kernels/gemm.hpp"
#include "tile/kernels/packed_weights.hpp"
#include "tile/kernels/rows.hpp"

namespace tile::kernels {
namespace detail {

/// How a block takes its lines of any matrix. A thread has the same run of columns of every line, so it reads x once
/// for them all.
struct PlainLines {
  Index depth;
  // Small blocks end a launch evenly. In a short line the runs are shorter, if whole warps then cover it exactly.
  Index lines = select(depth >= 2048, 2, select(depth > 1024, 4, 8));
  Index run = select(depth > 1024 || depth % 256 == 0, 8, select(depth % 128 == 0, 4, 2));
  Index steps = max(ceildiv(depth, select(depth >= 4096, 4096, 2048)), 1);
  Index workers = max(ceildiv(depth, steps* run * 32), 1) * 32;

  /// For each of the weights, a fragment with the dot products of `x(k)` and the lines from `first`.
  template <class... W>
  auto sums(const auto& x, const std::tuple<W...>& weights, const Index& first) const {
    const auto owner = [&](const Index& j, const Index& i) { return std::pair(i / run, j * run + i % run); };
    const auto all = transformed(weights, [&](const auto& matrix) {
      const auto totals = fragment_of<float>("sums", lines);
      clear(totals);
      return std::pair(matrix, totals);
    });
    for (auto step : Unroll(steps)) {
      const auto add = [&](const auto& matrix, const auto& totals) {
        const auto products = fragment_of<float>("products", lines, workers * run);
        annotate_layout(products, fragment_layout(owner));
        for (auto [j, i] : Parallel(lines, workers * run)) {
          const Index k = step * workers * run + i;
          products(j, i) = select(k < depth, cast<float>(matrix(first + j, k)) * x(k), 0);
        }
        reduce_sum<1>(products, totals, accumulate);
      };
      std::apply([&](const auto&... one) { (add(one.first, one.second), ...); }, all);
    }
    return transformed(all, [](const auto& one) { return one.second; });
  }
};

/// The same for mma_packed weights. A thread's run is 16 or 32 bytes of each line. Arithmetic bounds this as nearly as
/// memory does, so a thread takes enough lines that its work on x hardly counts.
struct PackedLines {
  static constexpr int run = 32;
  static constexpr int half_run = run / 2;  // the smallest group
  static constexpr int lines = 8;
  static constexpr int mantissa = 23;

  Index depth;
  Index workers = 32 * clamp(ceildiv(depth, 32 * run), 1, 4);

  // A field's byte is moved to the top of a mantissa. Under the right exponent the bits then are the float base + field,
  // so nothing is converted. The bases' share of a sum is the same for all lines, and costs it 5 of its 24 bits.
  static int place_of(int shift) { return mantissa - 8 + shift % 8; }
  static float base_of(int shift) { return static_cast<float>(1 << (mantissa - place_of(shift))); }
  static Value<float> based_field(const Value<uint32_t>& word, int shift, int bits) {
    const int left = place_of(shift) - shift;
    const auto moved = left >= 0 ? word << static_cast<uint32_t>(left) : word >> static_cast<uint32_t>(-left);
    return bit_cast<float>((moved & (((1U << bits) - 1) << place_of(shift))) | std::bit_cast<uint32_t>(base_of(shift)));
  }

  /// Adds to each of the `totals` the dot product of `x` and that run of its line.
  static void add_runs(const auto& totals, const auto& w, int bits, const Index& first, const Index& column,
                       const Local<float, run>& x) {
    const Index step = column / MmaOrder::step;
    const Index part = column % MmaOrder::step / run;
    const Local<uint32_t, lines, 8> words{"words"};
    for (int line = 0; line < lines; ++line)
      copy(w.words(step, first + line, Slice(part * bits, bits)), words(line, Slice(0, bits)));
    for (const int start : {0, half_run}) {
      const Index g = (part * run + start) / w.group;
      Var<float> excess = 0;  // a field is also half of its range too large
      Var<float> sum = 0;
      for (int k = start; k < start + half_run; ++k) {
        excess += (base_of(MmaOrder::shift_of(k, bits)) + static_cast<float>(1 << (bits - 1))) * x(k);
        sum += x(k);
      }
      for (auto line : Unroll(lines)) {
        Var<float> dot = -excess;
        for (int k = start; k < start + half_run; ++k)
          dot += based_field(words(line, MmaOrder::word_of(k, bits)), MmaOrder::shift_of(k, bits), bits) * x(k);
        totals(line) += dot * w.scales(step, g, 0, first + line);
        If(w.parts() > 1, [&] { totals(line) -= sum * w.scales(step, g, 1, first + line); });
      }
    }
  }

  template <class... W>
  auto sums(const auto& x, const std::tuple<W...>& weights, const Index& first) const {
    constexpr int matrices = sizeof...(W);
    const auto partials = shared_of<float>("partials", matrices, lines, workers);
    for (auto t : Parallel(workers)) {
      const Local<float, matrices, lines> totals{"totals"};
      clear(totals);
      for (auto round : Serial(ceildiv(depth, workers * run))) {
        const Index column = (round * workers + t) * run;
        const auto add_all = [&](int bits) {
          const Local<float, run> own{"x"};
          for (auto k : Unroll(run)) own(k) = select(column + k < depth, x(column + k), 0);
          int which = 0;
          std::apply([&](const auto&... w) { (add_runs(totals(which++, All), w, bits, first, column, own), ...); }, weights);
        };
        If(column < depth, [&] {
          If(
              std::get<0>(weights).bits() == 4, [&] { add_all(4); }, [&] { add_all(8); });
        });
      }
      for (auto i : Unroll(matrices * lines)) partials(i / lines, i % lines, t) = totals(i / lines, i % lines);
    }
    int which = 0;
    return transformed(weights, [&](const auto& /*w*/) {
      auto totals = fragment_of<float>("sums", lines);
      reduce_sum<1>(partials(which++, All, All), totals);
      return totals;
    });
  }
};

template <class W>
inline constexpr bool is_mma_packed = false;
template <class Words, class Scales>
inline constexpr bool is_mma_packed<MmaPacked<Words, Scales>> = true;

template <class... W>
auto lines_for(const std::tuple<W...>& weights, SourceLocation where) {
  const auto& first = std::get<0>(weights);
  if constexpr ((is_mma_packed<W> && ...)) {
    std::apply(
        [&](const auto&... w) {
          (require({w.bits() == first.bits() && w.group % 16 == 0, where},
                   "gemv needs packed weights to have the same bits, in groups of 16 or more. Use linear"),
           ...);
        },
        weights);
    return PackedLines{first.columns};
  } else {
    return PlainLines{columns_of(first)};
  }
}

}  // namespace detail

/// linear for so few rows that each may read all the weights. It computes in float, and x may be rms_normalized.
template <Rows X, Weights W, class Result>
void gemv(const X& x, const W& w, const Result& y, SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  const auto weights = as_tuple(w);
  const auto terms = without_factors(x);
  require_product(terms, weights, y, where);
  const auto plan = lines_for(weights, where);
  const Index columns = rows_of(std::get<0>(weights));
  for (auto block : Kernel(ceildiv(columns, plan.lines), rows_of(terms), threads(plan.workers), dependent_launch)) {
    const Index first = block[0] * plan.lines;
    const Index m = block[1];
    const auto term = [&](const Index& k) { return cast<float>(terms(m, k)); };
    const auto sums = plan.sums(term, weights, first);
    const Value<float> factor = factor_of(x, m);
    for (auto j : Parallel(plan.lines))
      std::apply([&](const auto&... one) { store(y, m, first + j, first + j < columns, one(j) * factor...); }, sums);
  }
}

template <Rows X, Weights W, class Result>
  requires(!Matrix<X>)
void linear(const X& /*x*/, const W& /*w*/, const Result& /*y*/) {
  static_assert(Matrix<X>, "tile: rms_normalized is for gemv and quantize. Before linear, call rms_norm");
}

}  // namespace tile::kernels
