// Reductions, reducers, scans and atomics.
#include "misuse.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"block_size"> block_size{128};

template <size_t axis, auto kept>
void every_fold(Tensor<int32_t, M, N> X, Output<int32_t, 10, kept> Along, Output<int32_t, 8> Whole) {
  for (auto block : Kernel(1, threads(block_size))) {
    Fragment<int32_t, M, N> x;
    copy(X, x);
    reduce_sum<axis>(x, Along(0, All));
    reduce_max<axis>(x, Along(1, All));
    reduce_min<axis>(x, Along(2, All));
    reduce_abssum<axis>(x, Along(3, All));
    reduce_absmax<axis>(x, Along(4, All));
    reduce_bitand<axis>(x, Along(5, All));
    reduce_bitor<axis>(x, Along(6, All));
    reduce_bitxor<axis>(x, Along(7, All));
    reduce_argmax<axis>(x, Along(8, All));
    reduce_argmin<axis>(x, Along(9, All));
    int place = 0;
    for (const auto& total : {reduce_sum(x), reduce_max(x), reduce_min(x), reduce_abssum(x), reduce_absmax(x),
                              reduce_bitand(x), reduce_bitor(x), reduce_bitxor(x)})
      Whole(place++) = total;
  }
}

/// The fold in that row of every_fold's results.
int64_t folded(int64_t kind, const std::vector<int32_t>& terms) {
  if (kind == 8) return std::max_element(terms.begin(), terms.end()) - terms.begin();
  if (kind == 9) return std::min_element(terms.begin(), terms.end()) - terms.begin();
  int32_t total = kind == 3 || kind == 4 ? std::abs(terms[0]) : terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    const int32_t term = terms[i];
    total = std::array{total + term,
                       std::max(total, term),
                       std::min(total, term),
                       total + std::abs(term),
                       std::max(total, std::abs(term)),
                       total & term,
                       total | term,
                       total ^ term}[kind];
  }
  return total;
}

template <size_t axis, auto kept>
void check_folds(int64_t rows, int64_t columns, int64_t threads) {
  detail::Random random(3);
  // Few values, so that there are ties, and bits that all or none of them have.
  const auto x = array_of<int32_t>({rows, columns}, [&](int64_t) { return random.between(-20, 12) * 4 + 1; });
  const PrimFunc kernel = prim_func("every_fold", every_fold<axis, kept>, {"X", "Along", "Whole"});
  const int64_t lines = axis == 0 ? columns : rows;
  on_every_way([&](const Way& way) {
    const Outputs results = run(way, kernel, x, block_size = threads);
    check_elements(results.get<int32_t>(0), [&](int64_t i) {
      std::vector<int32_t> terms;
      for (int64_t k = 0; k < x.size() / lines; ++k)
        terms.push_back(axis == 0 ? x[k * columns + i % lines] : x[i % lines * columns + k]);
      return folded(i / lines, terms);
    });
    check_elements(results.get<int32_t>(1), [&](int64_t kind) { return folded(kind, {x.begin(), x.end()}); });
  });
}

template <size_t axis>
void every_scan(Tensor<int32_t, M, N> X, Output<int32_t, 4, M, N> Y) {
  for (auto block : Kernel(1, threads(block_size))) {
    Shared<int32_t, M, N> s;
    Fragment<int32_t, M, N> f;
    cumsum<axis>(X, Y(0, All, All));
    copy(X, s);
    cummax<axis>(s, f, reversed);
    copy(f, Y(1, All, All));
    cumsum<axis>(s, s, reversed);
    copy(s, Y(2, All, All));
    cummin<axis>(X(0, 0), f);
    copy(f, Y(3, All, All));
  }
}

template <size_t axis>
void check_scans(int64_t rows, int64_t columns, int64_t threads) {
  detail::Random random(4);
  const auto x = array_of<int32_t>({rows, columns}, [&](int64_t) { return random.between(-1000, 1000); });
  const auto expected = array_of<int32_t>({4, rows, columns}, [&](int64_t i) {
    const int64_t kind = i / x.size();
    const int64_t own = axis == 0 ? i / columns % rows : i % columns;
    const bool backwards = kind == 1 || kind == 2;
    std::vector<int32_t> terms;
    for (int64_t k = backwards ? own : 0; k < (backwards ? x.shape()[axis] : own + 1); ++k)
      terms.push_back(x[i % x.size() + (k - own) * (axis == 0 ? columns : 1)]);
    return folded(std::array{0, 1, 0, 2}[kind], terms);
  });
  const PrimFunc kernel = prim_func("every_scan", every_scan<axis>, {"X", "Y"});
  on_every_way([&](const Way& way) {
    check_elements<int32_t>(run(way, kernel, x, block_size = threads), [&](int64_t i) { return expected[i]; });
  });
}

template <template <class, auto...> class Total>
void running_total(Tensor<float, 3, 4, 96> X, Output<float, 4> Y) {
  for (auto block : Kernel(1)) {
    Fragment<float, 4, 96> x;
    Total<float, 4> total{"total"};
    fill(total, 1);
    for (auto k : Serial(3)) {
      copy(X(k, All, All), x);
      for (auto i : Parallel(4)) total(i) *= i + k;
      reduce_sum<1>(x, total, accumulate);
    }
    copy(total, Y);
  }
}

/// Every thread of three blocks updates the same few elements.
template <class T>
void contended(Tensor<T, 8> X, Output<T, 3> Seen) {
  for (auto block : Kernel(3, threads(32))) {
    Shared<T, 2> own;
    clear(own);
    for (auto i : Parallel(32)) {
      atomic_add(X(0), 1);
      atomic_max(X(1), i + block);
      atomic_min(X(2), 40 - i - block);
      atomic_store(X(3), 9);
      atomic_add(own(1), 2);
      atomic_max(own(0), i);
    }
    atomic_add(X(Slice(4, 2)), own);
    atomic_add(X(Slice(7, 4)), 3);
    Seen(block) = atomic_load(X(6)) + atomic_exchange(own(0), 5) + atomic_add(X(8), 1);
  }
}

template <class T>
void check_atomics() {
  INFO(detail::name_of(dtype_of<T>));
  const PrimFunc kernel = prim_func("contended", contended<T>, {"X", "Seen"});
  on_every_way([&](const Way& way) {
    auto x = filled<T>({8}, 20);
    check_elements<T>(run(way, kernel, x), [](int64_t) { return 20 + 31; });
    check_elements(x, [](int64_t i) { return std::array{116, 33, 7, 9, 20 + 93, 20 + 192, 20, 29}[i]; });
  });
}

}  // namespace

TEST_CASE("every reduction is right along each axis and over a whole tile", "[ways][nvrtc]") {
  check_folds<1, M>(5, 70, 128);
  check_folds<0, N>(37, 6, 48);
}

TILE_KERNEL(float_extremes, Tensor<half, 3, 40> X, Output<int64_t, 3> Places, Tensor<float, 5> Sizes) {
  for (auto block : Kernel(1)) {
    reduce_argmax<1>(X, Places);
    reduce_absmax<1>(X, Sizes(1), accumulate);
  }
}

TEST_CASE("argmax and absmax pass over NaNs, and a reduction's target may be a corner", "[ways][nvrtc]") {
  const auto x = array_of<half>({3, 40}, [](int64_t i) { return i == 0 || i >= 80 ? NAN : i % 17 == 9 ? -1.0 : -7.0; });
  on_every_way([&](const Way& way) {
    auto sizes = counting<float>({5}, 6);
    check_elements<int64_t>(run(way, float_extremes, x, sizes), [](int64_t i) { return std::array{9, 3, 0}[i]; });
    check_elements(sizes, [](int64_t i) { return 6 + i; });
    sizes = filled<float>({5}, 2);
    run(way, float_extremes, x, sizes);
    check_elements(sizes, [](int64_t i) { return i == 1 || i == 2 ? 7 : 2; });
  });
}

TEST_CASE("scans go either way along either axis, in place too", "[ways][nvrtc]") {
  check_scans<1>(3, 101, 128);
  check_scans<0>(45, 7, 100);
  check_scans<1>(40, 5, 32);
}

TILE_KERNEL(own_rows, Tensor<int32_t, 40, 6> X, Output<int32_t, 40, 6> Running, Output<int32_t, 40, 2> Folds) {
  for (auto block : Kernel(1, threads(32))) {
    for (auto i : Parallel(40)) {
      Local<int32_t, 6> row;
      copy(X(i, All), row);
      Folds(i, 0) = reduce_argmax(row);
      Folds(i, 1) = reduce_abssum(reshape<2, 3>(row));
      cumsum<0>(row, row);
      copy(row, Running(i, All));
    }
  }
}

TEST_CASE("an iteration can reduce and scan its own Local", "[ways][nvrtc]") {
  const auto x = small_integers<int32_t>({40, 6}, 1);
  const auto terms = [&](int64_t first, int64_t end) { return std::vector(x.begin() + first, x.begin() + end); };
  on_every_way([&](const Way& way) {
    const Outputs results = run(way, own_rows, x);
    check_elements(results.get<int32_t>(0), [&](int64_t i) { return folded(0, terms(i / 6 * 6, i + 1)); });
    check_elements(results.get<int32_t>(1),
                   [&](int64_t i) { return folded(i % 2 == 0 ? 8 : 3, terms(i / 2 * 6, i / 2 * 6 + 6)); });
  });
}

TEST_CASE("a Reducer keeps partial sums through a scaling, and gives a Fragment's result", "[ways][nvrtc]") {
  const auto x = small_integers<float>({3, 4, 96}, 1);
  const auto expected = [&](int64_t i) {
    double total = 1;
    for (int64_t k = 0; k < 3; ++k)
      total = std::accumulate(&x[(k * 4 + i) * 96], &x[(k * 4 + i) * 96] + 96, total * static_cast<double>(i + k));
    return total;
  };
  const PrimFunc deferred = prim_func("deferred", running_total<Reducer>, {"X", "Y"});
  const PrimFunc plain = prim_func("plain", running_total<Fragment>, {"X", "Y"});
  CHECK(occurrences(lower(deferred, "cuda").report(), "partial results of `total`") == 1);
  CHECK(occurrences(lower(plain, "cuda").report(), "partial results") == 0);
  on_every_way([&](const Way& way) {
    for (const PrimFunc& kernel : {deferred, plain}) check_elements<float>(run(way, kernel, x), expected);
  });
}

TEST_CASE("atomics of every type lose no update, on elements and regions", "[ways][nvrtc]") {
  check_atomics<int32_t>();
  check_atomics<int64_t>();
  check_atomics<uint64_t>();
  check_atomics<float>();
  check_atomics<double>();
  check_atomics<half>();
  check_atomics<bfloat16>();
}

TILE_KERNEL(flags, Tensor<uint32_t, 3> Words, Tensor<int64_t, 3> Wide, Tensor<int32_t, 1> Next,
            Output<int32_t, 64> Taken) {
  for (auto block : Kernel(2)) {
    for (auto i : Parallel(32)) {
      If(i % 2 == block, [&] {
        atomic_or(Words(0), 1U << (i / 4));
        atomic_and(Words(1), ~(1U << (i / 4)));
        atomic_xor(Words(2), 1U << i);
        atomic_or(Wide(0), int64_t{1} << (i + 8));
        atomic_and(Wide(1), ~(int64_t{1} << (i + 8)));
        atomic_xor(Wide(2), int64_t{1} << (i + 8));
      });
      Taken(atomic_add(Next(0), 1)) = 1;
    }
  }
}

TEST_CASE("bitwise atomics combine, and old values are all different", "[ways][nvrtc]") {
  on_every_way([](const Way& way) {
    std::vector<uint32_t> words{0x100, 0xffff, 0xf};
    std::vector<int64_t> wide{1, -1, 0x101};
    std::vector<int32_t> next{0};
    check_elements<int32_t>(run(way, flags, words, wide, next), [](int64_t) { return 1; });
    CHECK(words == std::vector<uint32_t>{0x1ff, 0xff00, 0xfffffff0});
    CHECK(wide == std::vector<int64_t>{0xffffffff01, ~int64_t{0xffffffff00}, 0xfffffffe01});
  });
}

TEST_CASE("an atomic on what threads do not share, or through another type, is an error") {
  check_contains(misuse([](const Row&) { atomic_add(Fragment<float, 8>()(0), 1); }), {line(0), "Use a reduction"});
  check_contains(misuse([](const Row& x) { atomic_or(view<uint32_t>(x)(0), 1); }), {line(0), "view of another type"});
  check_contains(misuse([](const Row& x) { atomic_add(view<float>(view<half>(x))(0), 1); }), {"view of another type"});
  check_contains(misuse([](const Row& x) { atomic_add(Shared<int8_t, 8>(), x); }), {line(0), "Accumulate in float"});
}

TILE_KERNEL(scaled_totals, Tensor<float, 2, 4, 256> X, Tensor<float, 4> Factors, Tensor<float, 2, 4> Y) {
  for (auto block : Kernel(1)) {
    Fragment<float, 4, 256> x;
    Reducer<float, 4> distributed;
    Fragment<float, 4> plain;
    fill(distributed, 1);
    fill(plain, 1);
    for (auto k : Serial(2)) {
      copy(X(k, All, All), x);
      for (auto i : Parallel(4)) distributed(i) *= Factors(i);
      for (auto i : Parallel(4)) plain(i) *= Factors(i);
      reduce_sum<1>(x, distributed, accumulate);
      reduce_sum<1>(x, plain, accumulate);
    }
    copy(distributed, Y(0, All));
    copy(plain, Y(1, All));
  }
}

TEST_CASE("an infinite factor makes a Reducer NaN on every target, and a Fragment infinite", "[ways]") {
  constexpr double endless = std::numeric_limits<double>::infinity();
  const double factors[] = {endless, -endless, 0, -2};
  const double expected[] = {NAN, NAN, 256, -252, endless, endless, 256, -252};
  on_every_way([&](const Way& way) {
    Array<float> y({2, 4});
    run(way, scaled_totals, filled<float>({2, 4, 256}, 1), array_of<float>({4}, [&](int64_t i) { return factors[i]; }),
        y);
    check_elements(y, [&](int64_t i) { return expected[i]; });
  });
}
