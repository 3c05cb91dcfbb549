// Products of activations that were rounded to bytes with lane_packed weights. A group's dot product is then one of
// integers, of which a CPU makes four times as many at once as of floats.
#pragma once

#include <array>
#include <deque>

#include "tile/kernels/gemm.hpp"
#include "tile/kernels/packed_weights.hpp"

namespace tile::kernels {
namespace detail {

inline constexpr int byte_group = 32;
inline constexpr int half_panel = LaneOrder::panel / 2;

/// A register tile: `height` rows of `quads`, `scales` and `sums` times one panel of the weights. An iteration has one
/// column from each half of the panel, so a row's word serves two vectors.
void multiply_panel(const auto& quads, const auto& scales, const auto& sums, const auto& w, const Index& panel,
                    int height, const auto& target) {
  constexpr uint32_t nibbles = 0x0f0f0f0f;
  constexpr uint32_t signs = 0x80808080;
  const Index words = w.group * w.bits() / 32;  // of a group
  const auto for_sums = [&](const auto& body) {
    for (int i = 0; i < 2 * height; ++i) body(i, i / 2, i % 2);
  };
  const auto add_group = [&](const Index& g, const Index& j, std::deque<Var<float>>& totals) {
    std::deque<Var<int32_t>> dots;
    for_sums([&](auto...) { dots.emplace_back(0); });
    for (auto step : Serial(words)) {
      const Index word = g * words + step;
      const std::array<Value<uint32_t>, 2> fields{w.words(panel, word, j), w.words(panel, word, half_panel + j)};
      const auto add = [&](const Index& quad, const auto& bytes_of) {
        for_sums([&](int i, int row, int side) {
          dots[i] = dp4a(quads(row, quad), cast<int32_t>(bytes_of(fields[side])), dots[i]);
        });
      };
      const auto add_nibbles = [&] {
        add(2 * word, [&](const auto& both) { return both & nibbles; });
        add(2 * word + 1, [&](const auto& both) { return both >> 4U & nibbles; });
      };
      If(w.bits() == 4, add_nibbles, [&] { add(word, [&](const auto& bytes) { return bytes ^ signs; }); });
    }
    // Nibbles were taken 8 too large, which is one more offset.
    for_sums([&](int i, int row, int side) {
      const Value<float> scale = w.scales(panel, g, 0, side * half_panel + j);
      const Value<float> stored = w.scales(panel, g, 1, side * half_panel + j);
      const auto offset = select(w.bits() == 4, select(w.parts() > 1, 8 * scale + stored, 8 * scale), stored);
      const Index own = g * w.group / byte_group;
      totals[i] += cast<float>(dots[i]) * (scale * scales(row, own));
      If(w.bits() == 4 || w.parts() > 1, [&] { totals[i] -= offset * sums(row, own); });
    });
  };
  const auto with_totals = [&](const Index& j, const auto& start, const auto& body) {
    std::deque<Var<float>> totals;
    for_sums([&](int /*i*/, int row, int side) { totals.emplace_back(start(row, side * half_panel + j)); });
    body(totals);
    for_sums([&](int i, int row, int side) { target(row, side * half_panel + j) = totals[i]; });
  };
  if (height == 1) {
    // One row waits for memory. Vectors that are narrower than half a panel must not each make a pass over it, and
    // a core fetches several long runs at once faster than one.
    constexpr int shortest_run = 128;  // words of each row
    const Index groups = w.columns / w.group;
    const Index runs = select(groups % 4 == 0 && groups * words >= 4 * shortest_run, 4, 1);
    clear(target);
    for (auto g : Serial(groups / runs)) {
      for (auto run : Serial(runs)) {
        for (auto j : Parallel(half_panel))
          with_totals(j, target, [&](auto& totals) { add_group(run * (groups / runs) + g, j, totals); });
      }
    }
    return;
  }
  for (auto j : Parallel(half_panel)) {
    with_totals(
        j, [](auto...) { return 0; },
        [&](auto& totals) {
          for (auto g : Serial(w.columns / w.group)) add_group(g, j, totals);
        });
  }
}

}  // namespace detail

/// linear, where x is what quantize gave for groups of 32, and w is lane_packed, or a std::tuple of such.
template <TensorOfRank<2> Q, TensorOfRank<2> Scales, TensorOfRank<2> Sums, Weights W, class Result>
  requires std::same_as<typename Q::ElementT, int8_t>
void integer_linear(const Q& q, const Scales& scales, const Sums& sums, const W& w, const Result& y,
                    SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  constexpr int tile_rows = 4;
  constexpr int block_rows = 128;  // whose bytes stay in the second-level cache from panel to panel
  const auto weights = as_tuple(w);
  const Index rows = extent_of<0>(q);
  const Index columns = rows_of(std::get<0>(weights));
  require_product(q, weights, y, where);
  require_shape(scales, rows, extent_of<1>(q) / byte_group, where, "the scales must be [M, K / 32]");
  require_shape(sums, rows, extent_of<1>(q) / byte_group, where, "the sums must be [M, K / 32]");
  const auto multiply = [&](const Index& panel, const Index& first, int height) {
    const auto quads = load_tile<int32_t>("quads", view<int32_t>(q), first, 0, height, extent_of<1>(q) / 4);
    const auto own_scales = load_tile<float>("scales", scales, first, 0, height, extent_of<1>(scales));
    const auto own_sums = load_tile<float>("sums", sums, first, 0, height, extent_of<1>(sums));
    const auto tiles = transformed(weights, [&](const auto& matrix) {
      auto target = shared_of<float>("products", height, LaneOrder::panel);
      multiply_panel(quads, own_scales, own_sums, matrix, panel, height, target);
      return target;
    });
    store_tile(y, rows, columns, first, panel * LaneOrder::panel, tiles);
  };
  for (auto block : Kernel(ceildiv(columns, LaneOrder::panel), ceildiv(rows, block_rows), threads(32))) {
    const auto in_tiles = [&] {
      for (auto first : Serial(block[1] * block_rows, min((block[1] + 1) * block_rows, rows), tile_rows))
        multiply(block[0], first, tile_rows);
    };
    If(
        rows == 1, [&] { multiply(block[0], 0, 1); }, in_tiles);
  }
}

}  // namespace tile::kernels
