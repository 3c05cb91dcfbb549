// The kinds of attention that are tested, each as the library's options and for the reference.
#pragma once

#include <tile/kernels/attention.hpp>

#include "attention_reference.hpp"

namespace tile::testing::attending {
using kernels::AttentionOptions;
using kernels::Score;
using kernels::ScoreIndex;

inline constexpr Dyn<"batch"> batch;
inline constexpr Dyn<"bounds"> bounds;
inline constexpr Dyn<"queries"> queries;
inline constexpr Dyn<"keys"> keys;
inline constexpr Dyn<"pages"> pages;
inline constexpr Dyn<"pages_each"> pages_each;
inline constexpr Const<"page"> page;
inline constexpr Const<"heads"> heads;
inline constexpr Const<"kv_heads"> kv_heads;
inline constexpr Const<"dim"> dim;
inline constexpr Const<"value_dim"> value_dim;
inline constexpr Const<"causal", bool> causal{false};
inline constexpr Const<"reach"> reach{0};

inline constexpr int64_t side = 64;
using Lists = kernels::BlockListTensor<Dyn<"listed_batch">{}, Dyn<"listed_heads">{}, 3 * side, side>;
using Starts = Tensor<int32_t, bounds>;
using Problem = AttentionProblem<>;

struct Plain {
  static AttentionOptions options() { return {.causal = causal, .window = reach}; }
  static void apply_to(auto& /*problem*/) {}
};

/// Soft-capping, then ALiBi, under a mask that depends on each index. The first sequence's query 3 sees nothing.
struct Flexible {
  static AttentionOptions options() {
    return {
        .scale = 0.375F,
        .causal = causal,
        .window = reach,
        .score = [](const Score& x,
                    const ScoreIndex& at) { return 2 * tanh(x / 2) - cast<float>(at.distance) * exp2(-4 - at.head); },
        .mask =
            [](const ScoreIndex& at) {
              return (at.key + at.head) % 5 != at.query % 7 && (at.batch > 0 || at.query != 3);
            }};
  }
  static void apply_to(Problem& p) {
    p.scale = 0.375;
    p.score = [](double x, const ScorePlace& at) {
      return 2 * std::tanh(x / 2) - static_cast<double>(at.distance) * std::exp2(-4 - at.head);
    };
    p.mask = [](const ScorePlace& at) {
      return (at.key + at.head) % 5 != at.query % 7 && (at.batch > 0 || at.query != 3);
    };
  }
};

/// Each sequence and head has two documents, so that squares are full, partly hidden or empty.
struct Documents {
  static auto same_document(const auto& at) {
    const auto second = 64 + 6 * at.head + 30 * at.batch;
    return (at.key + at.distance < second) == (at.key < second);
  }
  static AttentionOptions options() { return {.causal = causal, .window = reach, .mask = same_document<ScoreIndex>}; }
  static void apply_to(Problem& p) { p.mask = same_document<ScorePlace>; }
};

template <class Variant>
AttentionOptions options_of(const Lists& lists) {
  AttentionOptions options = Variant::options();
  if constexpr (std::same_as<Variant, Documents>) options.blocks.emplace(lists, side);
  return options;
}

template <class... Parameters>
PrimFunc kernel_from(void (*body)(Parameters...)) {
  std::vector<std::string> names;
  while (names.size() < sizeof...(Parameters)) names.push_back(fmt::format("p{}", names.size()));
  return prim_func("attend", body, names);
}

inline Arguments tiles_of(int64_t query_rows, int64_t key_rows) {
  return Arguments::of(set<"attention_queries">(query_rows), set<"attention_keys">(key_rows));
}

template <class T>
Arguments band_of(const AttentionProblem<T>& p) {
  return Arguments::of(set<"causal">(p.causal), set<"reach">(p.window));
}

template <class T>
Array<int32_t> lists_for(const AttentionProblem<T>& p) {
  return filled<int32_t>({p.batch, p.heads, 2, 3, 4}, -7);
}

}  // namespace tile::testing::attending
