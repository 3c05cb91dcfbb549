// The tiles that the compiler chooses among, for each form of attention.
#pragma once

#include "tile/kernels/attention/options.hpp"

namespace tile::kernels {

/// The blocks that share the keys of one sequence and head in decode_attention.
inline constexpr Const<"decode_splits"> decode_splits{1};

/// Declares decode_attention's candidates for constants of your own, and gives the option `tiles` that uses them.
template <class Splits, class Keys, class Stages, class Warps>
AttentionTiles choose_decode_tiles(const Splits& splits, const Keys& keys, const Stages& stages, const Warps& warps) {
  // One warp suits many blocks. A short sequence is done sooner by one block whose warps share its loads.
  std::vector<std::vector<Keyword>> candidates;
  for (const int count : {1, 2, 4, 8, 16, 32, 64}) candidates.push_back({splits = count});
  candidates.push_back({splits = 1, keys = 128, stages = 2, warps = 8});
  annotate_candidates(candidates);
  return {.keys = keys, .stages = stages, .warps = warps};
}

namespace detail::flash {

inline constexpr Const<"decode_keys"> decode_keys{32};
inline constexpr Const<"decode_stages"> decode_stages{3};
inline constexpr Const<"decode_warps"> decode_warps{1};

inline AttentionTiles decode_tiles(const AttentionOptions& options) {
  return options.tiles ? *options.tiles : choose_decode_tiles(decode_splits, decode_keys, decode_stages, decode_warps);
}

inline constexpr Const<"attention_queries"> forward_queries{128};
inline constexpr Const<"attention_keys"> forward_keys{128};
inline constexpr Const<"attention_stages"> forward_stages{2};

inline AttentionTiles forward_tiles(const AttentionOptions& options, const Index& value_dim) {
  if (options.tiles) return *options.tiles;
  std::vector<std::vector<Keyword>> candidates{{forward_queries = 192, forward_keys = 128, forward_stages = 3}};
  for (const auto& [queries, keys] :
       {std::pair(128, 128), {128, 176}, {128, 64}, {64, 128}, {64, 64}, {64, 32}, {32, 32}, {16, 16}})
    candidates.push_back({forward_queries = queries, forward_keys = keys});
  annotate_candidates(candidates);
  require(forward_queries <= 128 || value_dim <= 64,
          "three warpgroups have registers only for results of up to 64 columns");
  // Blocks that stay resident take equal numbers of tiles, which suits only tiles of equal length.
  const bool skips = options.blocks || options.filter;
  return {.queries = forward_queries,
          .keys = forward_keys,
          .stages = forward_stages,
          .persistent = !options.causal && options.window == 0 && !skips};
}

inline constexpr Const<"gradient_queries"> gradient_queries{64};
inline constexpr Const<"gradient_keys"> gradient_keys{128};

inline AttentionTiles backward_tiles(const AttentionOptions& options) {
  if (options.tiles) return *options.tiles;
  std::vector<std::vector<Keyword>> candidates;
  for (const auto& [queries, keys] : {std::pair(64, 128), {128, 128}, {64, 64}, {32, 64}, {32, 32}, {16, 16}})
    candidates.push_back({gradient_queries = queries, gradient_keys = keys});
  annotate_candidates(candidates);
  return {.queries = gradient_queries, .keys = gradient_keys};
}

}  // namespace detail::flash
}  // namespace tile::kernels
