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

/// The same for mma_packed weights. A thread has a run of 32 columns in several lines, enough that its work on x counts
/// for little beside that on the weights. Several threads of a warp have the same run, and so share their loads of x.
struct PackedLines {
  static constexpr int run = 32;
  static constexpr int runs_in_step = MmaOrder::step / run;
  static constexpr int own_lines = 8;
  static constexpr int sharers = 2;
  static constexpr int most_warps = 8;
  static constexpr int lines = own_lines * sharers;

  Index depth;
  Index workers = 32 * clamp(ceildiv(depth * sharers, 32 * run), 1, most_warps);

  /// A field, less half of its range. Under the right exponent its bits already are a float, so nothing is converted.
  static Value<float> number_in(const Value<uint32_t>& word, int shift, int bits) {
    constexpr int mantissa = 23;
    const int place = shift % 16;
    const auto base = static_cast<float>(1 << (mantissa - place));
    const auto field = word >> static_cast<uint32_t>(shift - place) & (((1U << bits) - 1) << place);
    return bit_cast<float>(field | std::bit_cast<uint32_t>(base)) - (base + static_cast<float>(1 << (bits - 1)));
  }

  /// Adds to each of the `totals` the dot product of `x` and that run of its line. The smallest group is half of a run.
  static void add_runs(const auto& totals, const auto& w, int bits, const Index& first, const Index& column,
                       const Local<float, run>& x) {
    const Index step = column / MmaOrder::step;
    const Index part = column % MmaOrder::step / run;
    const Local<uint32_t, own_lines, 8> words{"words"};
    for (int line = 0; line < own_lines; ++line)
      copy(w.words(step, first + line, Slice(part * bits, bits)), words(line, Slice(0, bits)));
    for (const int start : {0, run / 2}) {
      const Index g = (part * run + start) / w.group;
      Var<float> sum = 0;
      for (int k = start; k < start + run / 2; ++k) sum += x(k);
      for (auto line : Unroll(own_lines)) {
        Var<float> dot = 0;
        for (int k = start; k < start + run / 2; ++k)
          dot += number_in(words(line, MmaOrder::word_of(k, bits)), MmaOrder::shift_of(k, bits), bits) * x(k);
        totals(line) += dot * w.scales(step, g, 0, first + line);
        If(w.parts() > 1, [&] { totals(line) -= sum * w.scales(step, g, 1, first + line); });
      }
    }
  }

  template <class... W>
  auto sums(const auto& x, const std::tuple<W...>& weights, const Index& first) const {
    constexpr int matrices = sizeof...(W);
    const Index runs = workers / sharers;
    const auto partials = shared_of<float>("partials", matrices, lines, runs);
    for (auto t : Parallel(workers)) {
      const Index own_run = t / (runs_in_step * sharers) * runs_in_step + t % runs_in_step;
      const Index own_line = t / runs_in_step % sharers * own_lines;
      const Local<float, matrices, own_lines> totals{"totals"};
      clear(totals);
      for (auto round : Serial(ceildiv(depth, runs * run))) {
        const Index column = (round * runs + own_run) * run;
        const auto add_all = [&](int bits) {
          const Local<float, run> own{"x"};
          for (auto k : Unroll(run)) own(k) = select(column + k < depth, x(column + k), 0);
          int which = 0;
          const auto add = [&](const auto& w) {
            add_runs(totals(which++, All), w, bits, first + own_line, column, own);
          };
          std::apply([&](const auto&... one) { (add(one), ...); }, weights);
        };
        If(column < depth, [&] {
          If(
              std::get<0>(weights).bits() == 4, [&] { add_all(4); }, [&] { add_all(8); });
        });
      }
      for (auto which : Unroll(matrices))
        for (auto line : Unroll(own_lines)) partials(which, own_line + line, own_run) = totals(which, line);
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
  require_constant_row(columns_of(std::get<0>(weights)), where);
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
