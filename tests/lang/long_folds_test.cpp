// Reductions and scans of rows that no block could hold, or whose length is known only at the call.
#include "misuse.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"length"> fold_length;
constexpr int64_t vocabulary = 70'001;

}  // namespace

TILE_KERNEL(best_word, Tensor<float, 2, vocabulary> X, Tensor<int32_t, 2> Y) {
  for (auto row : Kernel(2)) Y(row) = reduce_argmax(X(row, All));
}

TILE_KERNEL(folds_of_any_length, Tensor<float, fold_length> X, Tensor<float, 4> Y) {
  for (auto block : Kernel(1, threads(32))) {
    Y(0) = reduce_sum(X);
    Y(1) = reduce_absmax(X);
    Y(2) = reduce_argmin(X);
    Y(3) = reduce_argmax(X);
  }
}

TILE_KERNEL(scans_of_any_length, Tensor<int32_t, 2, fold_length> X, Tensor<int32_t, 2, fold_length> Y) {
  for (auto block : Kernel(1)) {
    cumsum<1>(X, Y, reversed);
    cumsum<1>(X, X);
  }
}

TEST_CASE("a row beyond a block's registers is reduced in one pass, and ties go to the lowest index", "[ways]") {
  const std::string source = compile_kernel_source(best_word, "cuda");
  check_contains(source, {"chunk < 34"});
  on_every_way([](const Way& way) {
    auto x = array_of<float>({2, vocabulary}, [](int64_t i) { return i % 5 == 0 ? NAN : -static_cast<float>(i % 7); });
    for (const int64_t at : {int64_t{4099}, int64_t{6144}, int64_t{6147}, 2 * vocabulary - 1}) x[at] = 3;
    Array<int32_t> y({2});
    run(way, best_word, x, y);
    check_elements(y, [](int64_t row) { return row == 0 ? 4099 : vocabulary - 1; });
  });
}

TEST_CASE("a reduction takes a dynamic length", "[ways]") {
  on_every_way([](const Way& way) {
    for (const int64_t length : {1, 512, 1300}) {
      auto x = array_of<float>({length}, [](int64_t i) { return -i; });
      Array<float> y({4});
      run(way, folds_of_any_length, x, y);
      const std::array expected{-length * (length - 1) / 2, length - 1, length - 1, int64_t{0}};
      check_elements(y, [&](int64_t i) { return expected[i]; });
    }
    auto unknown = filled<float>({700}, NAN);
    Array<float> y({4});
    run(way, folds_of_any_length, unknown, y);
    check_elements(y, [](int64_t i) { return i < 2 ? NAN : 0; });
  });
}

TEST_CASE("a scan takes a dynamic length, also in place", "[ways]") {
  constexpr int64_t length = 2100;
  on_every_way([](const Way& way) {
    auto x = array_of<int32_t>({2, length}, [](int64_t i) { return i / length + 1; });
    Array<int32_t> y({2, length});
    run(way, scans_of_any_length, x, y);
    check_elements(y, [](int64_t i) { return (i / length + 1) * (length - i % length); });
    check_elements(x, [](int64_t i) { return (i / length + 1) * (i % length + 1); });
  });
}

TEST_CASE("a scan of a dynamic length into a shifted copy of its source is refused") {
  check_contains(misuse([](const Row& x) {
                   const Index n = cast<int64_t>(x(0));
                   cumsum<0>(x(Slice(0, n)), x(Slice(1, n)));
                 }),
                 {"into other elements of that tensor needs constant extents"});
  check_contains(misuse([](const Row& x) {
                   const Fragment<float, 129> terms;
                   const Fragment<int8_t, 1> place;
                   fill(terms, x(0));
                   reduce_argmax<0>(terms, place);
                 }),
                 {"cannot hold every index", "Make it int32_t"});
}

TILE_KERNEL(folds_of_nothing, Tensor<int32_t, 4, 8> X, Tensor<int32_t, 3, 4> Y) {
  for (auto block : Kernel(1)) {
    reduce_argmax<1>(X(All, Slice(0, 0)), Y(0, All));
    reduce_sum<1>(X(All, Slice(0, 0)), Y(1, All));
    reduce_sum<1>(X(Slice(0, 0), Slice(0, cast<int64_t>(X(0, 0)))), Y(2, Slice(0, 0)));
    cumsum<0>(X(0, Slice(0, 0)), Y(2, Slice(0, 0)));
  }
}

TEST_CASE("a fold of no terms gives its identity, and one of no lines writes nothing", "[ways]") {
  on_every_way([](const Way& way) {
    auto x = filled<int32_t>({4, 8}, 3);
    auto y = filled<int32_t>({3, 4}, 7);
    run(way, folds_of_nothing, x, y);
    check_elements(y, [](int64_t i) { return i < 8 ? 0 : 7; });
  });
}

TILE_KERNEL(folds_of_views, Tensor<int32_t, 2, fold_length> X, Tensor<int32_t, 2, fold_length> Sums,
            Tensor<int32_t, 4> Y) {
  annotate_safe_value(X, -7);
  for (auto block : Kernel(1, threads(32))) {
    const auto line = reshape<2 * fold_length>(X);
    Y(0) = reduce_sum(line);
    Y(1) = reduce_argmin(X(0, Slice(1, fold_length + 5)));
    Y(2) = reduce_abssum(X(1, Slice(-2, fold_length + 2)));
    Y(3) = reduce_max(view<uint16_t>(X)(1, All));
    cumsum<0>(line, reshape<2 * fold_length>(Sums));
    cumsum<0>(reshape<2 * fold_length>(Sums), reshape<2 * fold_length>(Sums), reversed);
  }
}

TEST_CASE("a view and a tensor with a safe value are folded at any length", "[ways]") {
  on_every_way([](const Way& way) {
    for (const int64_t length : {3, 700}) {
      auto x = filled<int32_t>({2, length}, 2);
      Array<int32_t> sums({2, length});
      Array<int32_t> y({4});
      run(way, folds_of_views, x, sums, y);
      const std::array expected{4 * length, length - 1, 2 * length + 14, int64_t{2}};
      check_elements(y, [&](int64_t i) { return expected[i]; });
      check_elements(sums, [&](int64_t i) { return (2 * length + i + 1) * (2 * length - i); });
    }
  });
}

TILE_KERNEL(computed_terms, Tensor<float, vocabulary> X, Tensor<float, vocabulary> Sums, Tensor<float, 1> Y) {
  for (auto block : Kernel(1)) {
    Fragment<float, vocabulary> squares, doubled;
    for (auto j : Parallel(vocabulary)) squares(j) = X(j) * X(j);
    Y(0) = reduce_sum(squares);
    for (auto j : Parallel(vocabulary)) doubled(j) = 2 * X(j);
    cumsum<0>(doubled, doubled);
    for (auto j : Parallel(vocabulary)) Sums(j) = doubled(j) + j;
  }
}

TEST_CASE("a fragment that only carries a long fold's terms is never held", "[ways]") {
  CHECK(occurrences(lower(specialize(computed_terms), "cuda").report(), "[70001]") == 0);
  on_every_way([](const Way& way) {
    Array<float> sums({vocabulary});
    Array<float> y({1});
    run(way, computed_terms, filled<float>({vocabulary}, 3), sums, y);
    CHECK(y[0] == 9 * vocabulary);
    check_elements(sums, [](int64_t i) { return 7 * i + 6; });
  });
}

TEST_CASE("a dynamic scan of a view that would overwrite its later terms is refused") {
  check_contains(misuse([](const Row& x) {
                   const Index n = cast<int64_t>(x(0));
                   cumsum<0>(reshape<1, 8>(x)(0, Slice(0, n)), x(Slice(1, n)));
                 }),
                 {"must be a constant"});
}
