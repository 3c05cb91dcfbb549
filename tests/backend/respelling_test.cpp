// Rewrites of attention that keep its meaning must keep its values, its estimated interval and its instructions.
#include <regex>
#include <set>

#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"length"> length;
constexpr Const<"side"> side;
using Sequence = Tensor<bfloat16, length, side>;

enum class Rewrite : uint8_t {
  None,
  ClearFirst,
  SwappedArms,
  MaskByIf,
  MaskFirst,
  SumLast,
  RescaleFirst,
  ValuesFirst,
  SharedWeights,
  SplitCopy,
  ElementLoop,
  SkipByIf,
  EndByBreak,
};

struct Attention {
  Rewrite rewrite;
  Sequence keys;
  Sequence values;
  Index first;
  Shared<bfloat16, side, side> q{"q"};
  Shared<bfloat16, side, side> k{"k"};
  Shared<bfloat16, side, side> v{"v"};
  Fragment<float, side, side> score{"score"};
  Fragment<float, side, side> out{"out"};
  Fragment<bfloat16, side, side> weight{"weight"};
  Shared<bfloat16, side, side> shared_weight{"shared_weight"};
  Fragment<float, side> peak{"peak"};
  Fragment<float, side> decay{"decay"};
  Fragment<float, side> total{"total"};

  void load_keys(const Index& key) const {
    if (rewrite == Rewrite::SplitCopy) {
      for (auto half : Unroll(2))
        copy(keys(Slice(key + half * (side / 2), side / 2), All), k(Slice(half * (side / 2), side / 2), All));
    } else if (rewrite == Rewrite::ElementLoop) {
      for (auto [i, j] : Parallel(side, side)) k(i, j) = keys(key + i, j);
    } else {
      copy(keys(key, 0), k);
    }
  }

  void masked_scores(const Index& key) const {
    if (rewrite == Rewrite::MaskFirst) {
      for (auto [i, j] : Parallel(side, side)) score(i, j) = select(key + j <= first + i, 0.F, -infinity<float>);
      return gemm(q, k, score, transpose_b);
    }
    if (rewrite == Rewrite::ClearFirst) clear(score);
    rewrite == Rewrite::ClearFirst ? gemm(q, k, score, transpose_b) : gemm(q, k, score, transpose_b, clear_accum);
    for (auto [i, j] : Parallel(side, side)) {
      if (rewrite == Rewrite::SwappedArms) {
        score(i, j) = select(key + j > first + i, -infinity<float>, score(i, j));
      } else if (rewrite == Rewrite::MaskByIf) {
        If(key + j > first + i, [&, &i = i, &j = j] { score(i, j) = -infinity<float>; });
      } else {
        score(i, j) = select(key + j <= first + i, score(i, j), -infinity<float>);
      }
    }
  }

  void rescale() const {
    for (auto [i, j] : Parallel(side, side)) out(i, j) *= decay(i);
  }

  void step(const Index& key) const {
    if (rewrite == Rewrite::ValuesFirst) copy(values(key, 0), v);
    load_keys(key);
    masked_scores(key);
    copy(peak, decay);
    reduce_max<1>(score, peak, accumulate);
    for (auto i : Parallel(side)) decay(i) = fast_exp2(decay(i) - peak(i));
    if (rewrite == Rewrite::RescaleFirst) rescale();
    for (auto i : Parallel(side)) total(i) *= decay(i);
    for (auto [i, j] : Parallel(side, side)) score(i, j) = fast_exp2(score(i, j) - peak(i));
    if (rewrite != Rewrite::SumLast) reduce_sum<1>(score, total, accumulate);
    rewrite == Rewrite::SharedWeights ? copy(score, shared_weight) : copy(score, weight);
    if (rewrite != Rewrite::RescaleFirst) rescale();
    if (rewrite != Rewrite::ValuesFirst) copy(values(key, 0), v);
    rewrite == Rewrite::SharedWeights ? gemm(shared_weight, v, out) : gemm(weight, v, out);
    if (rewrite == Rewrite::SumLast) reduce_sum<1>(score, total, accumulate);
  }
};

Rewrite being_traced;  // a kernel is a plain function

void attend(Sequence Q, Sequence K, Sequence V, Sequence O) {
  const Rewrite rewrite = being_traced;
  for (auto block : Kernel(ceildiv(length, side), threads(2 * side))) {
    const Attention own{rewrite, K, V, block * side};
    copy(Q(own.first, 0), own.q);
    fill(own.peak, -1e30F);
    clear(own.total);
    clear(own.out);
    const bool tests_each = rewrite == Rewrite::SkipByIf || rewrite == Rewrite::EndByBreak;
    for (auto step : Pipelined(tests_each ? Index(ceildiv(length, side)) : Index(block + 1), stages(2))) {
      rewrite == Rewrite::SkipByIf ? If(step <= block, [&] { own.step(step * side); }) : own.step(step * side);
      if (rewrite == Rewrite::EndByBreak) If(step == block, [] { Break(); });
    }
    for (auto [i, j] : Parallel(side, side)) O(own.first + i, j) = own.out(i, j) / own.total(i);
  }
}

/// To be used before the next is made.
PrimFunc attention_with(Rewrite rewrite) {
  being_traced = rewrite;
  return prim_func("attention", attend, {"Q", "K", "V", "O"});
}

void for_each_rewrite(detail::FunctionRef<void(Rewrite)> test) {
  for (int number = 0; number <= static_cast<int>(Rewrite::EndByBreak); ++number) {
    INFO("rewrite " << number);
    test(static_cast<Rewrite>(number));
  }
}

/// The estimated interval, and the helpers that wrap the instructions.
std::string character_of(Rewrite rewrite) {
  const Module lowered = lower(specialize(attention_with(rewrite), set<"side">(128)), "cuda -arch=sm_90");
  const std::string report = lowered.report();
  const std::string source = print_source(lowered);
  std::set<std::string> parts;
  for (const auto& [text, pattern] : {std::pair{&report, "an iteration takes.*"}, {&source, "void tile_[a-z0-9_]+"}}) {
    const std::regex wanted(pattern);
    for (std::sregex_iterator match(text->begin(), text->end(), wanted); match != std::sregex_iterator(); ++match)
      parts.insert(match->str());
  }
  return detail::join(parts, "\n");
}

}  // namespace

TEST_CASE("respelling attention keeps its interval and its kinds of instruction", "[respelling]") {
  const std::string plain = character_of(Rewrite::None);
  check_contains(plain, {"about 2048 cycles, which is set by the tensor cores", "tile_take_turn", "tile_wgmma_wait_1"});
  for_each_rewrite([&](Rewrite rewrite) { CHECK(character_of(rewrite) == plain); });
}

TEST_CASE("respelling attention keeps its values", "[ways][respelling]") {
  constexpr int64_t rows = 150;
  constexpr int64_t width = 64;
  auto q = array_of<bfloat16>({rows, width}, [](int64_t i) { return double(i * 7 % 11 - 5) / 16; });
  auto k = small_integers<bfloat16>({rows, width}, 2);
  auto v = small_integers<bfloat16>({rows, width}, 3);
  std::vector<double> expected(rows * width);
  for (int64_t row = 0; row < rows; ++row) {
    double total = 0;
    for (int64_t key = 0; key <= row; ++key) {
      const double weight = std::exp2(product_element(q, k, row * rows + key));
      total += weight;
      for (int64_t j = 0; j < width; ++j) expected[row * width + j] += weight * double(v[key * width + j]);
    }
    for (int64_t j = 0; j < width; ++j) expected[row * width + j] /= total;
  }
  for_each_rewrite([&](Rewrite rewrite) {
    on_every_way([&](const Way& way) {
      // The rewrites change schedules, which only sm_90 reorders; the reference stands for the other hosts.
      if (!way.is_gpu() && way.target.architecture() != "sm_90" && rewrite != Rewrite::MaskFirst) return;
      Array<bfloat16> o({rows, width});
      run(way, attention_with(rewrite), q, k, v, o);
      check_elements(
          o, [&](int64_t i) { return expected[i]; }, 1.0 / 128, 1.0 / 64);
    });
  });
}

TEST_CASE("ptxas leaves the wgmmas of every respelling in flight", "[nvrtc][.]") {
  for_each_rewrite([](Rewrite rewrite) {
    const std::string log = compile(attention_with(rewrite), "cuda -arch=sm_90", set<"side">(128)).build_log();
    check_contains(log, {" 0 bytes spill stores"});
    CHECK(occurrences(log, "serialized") == 0);
  });
}
