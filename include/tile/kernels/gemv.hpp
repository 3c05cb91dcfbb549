// The product of one row, or a few, with a matrix. It is bound by reading the weights, and uses no tensor cores.
#pragma once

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

  /// For each of the weights, a fragment with the dot products of `x(k)` and the lines from `first`. It also runs
  /// `other_work` once, where that delays the loads least.
  template <class... W>
  auto sums(const auto& x, const std::tuple<W...>& weights, const Index& first, const auto& other_work) const {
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
    other_work();
    return transformed(all, [](const auto& one) { return one.second; });
  }
};

/// The packed matrix that has some weights' lines from `first`, and where it has them.
template <class Words, class Scales>
auto packed_lines(const MmaPacked<Words, Scales>& w, const Index& first) {
  return std::pair(w, first);
}
template <class Words, class Scales>
auto packed_lines(const HalfRows<MmaPacked<Words, Scales>>& w, const Index& first) {
  return std::pair(w.source, w.row_at(first));
}

template <class W>
concept HasPackedLines = requires(const W& w) { packed_lines(w, 0); };

/// The same as PlainLines for mma_packed weights, which are multiplied as integers: widening them would take longer
/// than reading them. A run is the columns of four words. For each, x is rounded to two signed bytes, times a power of
/// two.
struct PackedLines {
  static constexpr int most_lines = 16;
  static constexpr int sharers = 4;  // threads that have the same run, each in a quarter of the lines

  Index depth;
  Index bits;
  Index lines;
  Index run = 128 / bits;
  Index workers = select(depth > 8192, 256, 128);
  Index runs = workers / sharers;  // of a round
  Index rounds = ceildiv(depth, runs* run);
  Index held_rounds = min(rounds, 16384 / (runs * run));  // for which x is rounded at once

  /// Rounds the held runs of x, from column `first`. Each of the two digits lies as the weights' fields do, with a
  /// plane of words for each field of a byte.
  void round_runs(const auto& x, const Index& first, const auto& digits, const auto& units, const auto& totals) const {
    constexpr float rounder = 0x1.8p23F + 128;  // leaves an integer in the low bits, with its low byte unsigned
    const Index count = held_rounds * runs;
    const Index fields = run / 4;
    const auto terms = fragment_of<float>("terms", count, 4, fields);
    const auto of_words = fragment_of<float>("of_words", count, 4);
    const auto unit = fragment_of<float>("unit", count);
    annotate_layout(terms, fragment_layout([&](const Index& r, const Index& word, const Index& field) {
                      return std::pair(r % runs * 4 + word, r / runs * fields + field);
                    }));
    for (auto [r, word, field] : Parallel(count, 4, fields)) {
      const Index k = first + r * run + MmaOrder::column_of(word, field, bits);
      terms(r, word, field) = select(k < depth, x(k), 0);
    }
    reduce_absmax<2>(terms, of_words);
    reduce_max<1>(of_words, unit);
    // With this margin, the high digit has room for the low one's carry.
    for (auto r : Parallel(count))
      unit(r) = bit_cast<float>(bit_cast<uint32_t>(max(unit(r), 0x1p-100F) * 0x1.02p-14F) & 0x7f800000U);
    for (auto [r, word] : Parallel(count, 4)) {
      const Local<uint32_t, 2, 2> own{"own"};
      clear(own);
      of_words(r, word) = 0;
      for (auto field : Unroll(fields)) {
        const Value<float> rounded = terms(r, word, field) * fast_reciprocal(unit(r)) + rounder;
        const Index shift = MmaOrder::shift_of(MmaOrder::column_of(0, field, bits), bits);
        for (const unsigned digit : {0U, 1U})
          own(digit, shift % 8 / 4) |= (bit_cast<uint32_t>(rounded) >> (8 * digit) & 255U)
                                       << cast<uint32_t>(shift / 8 * 8);
        of_words(r, word) += rounded - rounder;
      }
      for (auto plane : Unroll(8 / bits)) {
        digits(0, plane, r, word) = cast<int32_t>(own(0, plane) ^ 0x80808080U);
        digits(1, plane, r, word) = cast<int32_t>(own(1, plane));
      }
    }
    copy(unit, units);
    reduce_sum<1>(of_words, totals);
  }

  /// Of a run's words and digits. Fields of 8 bits are taken as signed, and those of 4 are left 8 too large.
  Value<float> dot(const auto& word, const auto& digits, const Index& r) const {
    Var<int32_t> sum = 0;
    for (const int digit : {1, 0}) {
      sum *= 256;
      for (auto plane : Unroll(8 / bits)) {
        for (auto i : Unroll(4)) {
          const auto fields =
              select(bits == 4, word(i) >> cast<uint32_t>(4 * plane) & 0x0f0f0f0fU, word(i) ^ 0x80808080U);
          sum = dp4a(cast<int32_t>(fields), digits(digit, plane, r, i), sum);
        }
      }
    }
    return cast<float>(sum);
  }

  template <class... W>
  auto sums(const auto& x, const std::tuple<W...>& weights, const Index& first, const auto& other_work) const {
    const Index steps = runs / bits;  // of the order, in a round
    const auto digits = shared_of<int32_t>("digits", 2, 8 / bits, held_rounds * runs, 4);
    const auto units = shared_of<float>("units", held_rounds * runs);
    const auto totals = shared_of<float>("totals", held_rounds * runs);
    const auto all = transformed(weights, [&](const auto& w) {
      const auto partials = fragment_of<float>("partials", lines, runs);
      annotate_layout(partials, fragment_layout([](const Index& j, const Index& r) {
                        return std::pair((r / 4 * sharers + j % sharers) * 4 + r % 4, j / sharers);
                      }));
      clear(partials);
      return std::pair(packed_lines(w, first), partials);
    });
    other_work();
    for (auto round : Pipelined(rounds, stages(sizeof...(W) == 1 ? 3 : 2))) {
      // Inside the loop, so that the first weights are on their way meanwhile.
      If(round % held_rounds == 0, [&] { round_runs(x, round * runs * run, digits, units, totals); });
      const auto tiles = transformed(all, [&](const auto& one) {
        const auto& [w, line] = one.first;
        using Scale = typename decltype(w.scales)::ElementT;
        const auto words = shared_of<uint32_t>("words", steps, lines, 4 * bits);
        const auto scales = shared_of<Scale>("scales", steps, MmaOrder::step / w.group, w.parts(), lines);
        copy(w.words(round * steps, line, 0), words, evict_first);
        copy(w.scales(round * steps, 0, 0, line), scales);
        return std::tuple(words, scales, one.second, w.group);
      });
      const auto add = [&](const auto& words, const auto& scales, const auto& partials, const Index& group) {
        for (auto at : Parallel(lines, runs)) {
          const Index j = at[0];
          const Index r = at[1];
          const Index held = round % held_rounds * runs + r;
          const auto part = [&](int which) -> Value<float> {
            return scales(r / bits, r % bits * run / group, which, j);
          };
          const auto word = [&](const Index& i) -> Value<uint32_t> { return words(r / bits, j, r % bits * 4 + i); };
          // A product with 0 keeps a NaN of x.
          Var<float> sum = (dot(word, digits, held) - totals(held) * select(bits == 4, 8.0F, 0.0F)) * part(0);
          If(extent_of<2>(scales) > 1, [&] { sum -= totals(held) * part(1); });
          partials(j, r) += sum * units(held);
        }
      };
      std::apply([&](const auto&... one) { (std::apply(add, one), ...); }, tiles);
    }
    return transformed(all, [&](const auto& one) {
      auto sums = fragment_of<float>("sums", lines);
      reduce_sum<1>(one.second, sums);
      return sums;
    });
  }
};

template <class... W>
auto lines_for(const std::tuple<W...>& weights, SourceLocation where) {
  const auto& first = std::get<0>(weights);
  if constexpr ((HasPackedLines<W> && ...)) {
    const Index bits = packed_lines(first, 0).first.bits();
    const auto check = [&](const auto& w) {
      const auto packed = packed_lines(w, 0).first;
      require({packed.bits() == bits && packed.group * bits >= 128, where},
              "gemv needs packed weights to have the same bits, in groups of 16 bytes or more. Use linear");
      if constexpr (requires { w.half; })
        require({w.half % PackedLines::most_lines == 0, where},
                "gemv needs row_halves of packed weights in multiples of 32 rows");
    };
    std::apply([&](const auto&... w) { (check(w), ...); }, weights);
    // Several short matrices would leave multiprocessors idle.
    constexpr int most = PackedLines::most_lines;
    const bool may_halve = sizeof...(W) > 1 && !tile::detail::recorder().uses_dynamic_extent(first.rows.expr());
    const Index lines = may_halve ? Index(select(first.rows < 8192, most / 2, most)) : Index(most);
    return PackedLines{first.columns, bits, lines};
  } else {
    return PlainLines{columns_of(first)};
  }
}

}  // namespace detail

/// linear for so few rows that each may read all the weights. x may be rms_normalized.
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
    Var<float> factor = 1;
    const auto sums = plan.sums(term, weights, first, [&] { factor = factor_of(x, m); });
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
