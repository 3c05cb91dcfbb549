// Integers whose width or exactness a compiler is tempted to give up.
#include <bit>

#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

TILE_KERNEL(magnitudes, Tensor<int32_t, 8> Y) {
  for (auto block : Kernel(1))
    for (auto i : Parallel(128)) atomic_add(Y(63 - leading_zeros(i + 1)), 1);
}

TILE_KERNEL(bounded_bits, Tensor<int64_t, 4, 128> Y) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(128)) {
      const auto store_if_small = [&](int row, const Index& x) { If(x >= 0 && x <= 64, [&] { Y(row, i) = x; }); };
      store_if_small(0, popcount(i - 64));
      store_if_small(1, leading_zeros(i));
      store_if_small(2, (i << 31) >> 32);
      store_if_small(3, (i + INT32_MIN) % (i % 2 - 2) + 1);
    }
  }
}

TEST_CASE("an index keeps its 64 bits where its value depends on them", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int32_t> bins({8});
    run(way, magnitudes, bins);
    check_elements(bins, [](int64_t i) { return 1 << i % 7; });

    Array<int64_t> y({4, 128});
    run(way, bounded_bits, y);
    check_elements(y, [](int64_t at) {
      const int64_t i = at % 128;
      const int64_t rows[] = {std::popcount(static_cast<uint64_t>(i - 64)), std::countl_zero(static_cast<uint64_t>(i)),
                              i / 2, (i + INT32_MIN) % (i % 2 - 2) + 1};
      return rows[at / 128];
    });
  });
}

TILE_KERNEL(rounded_integers, Scalar<int64_t> n, Scalar<uint32_t> u, Tensor<int64_t, 7> Whole, Tensor<double, 6> Real) {
  static_assert(std::same_as<decltype(floor(n) * exp(n))::ValueType, float>);
  static_assert(std::same_as<decltype(sigmoid(u))::ValueType, float>);
  for (auto block : Kernel(1)) {
    Whole(0) = floor(n);
    Whole(1) = ceil(n);
    Whole(2) = trunc(n);
    Whole(3) = cast<int64_t>(round(n));
    Whole(4) = rint(n);
    Whole(5) = floor(u + 16777215) + 2;
    Whole(6) = bit_cast<int64_t>(floor(u));
    Real(0) = floor(u + 3) / 2;
    Real(1) = sigmoid(u);
    Real(2) = sigmoid(cast<uint64_t>(u));
    Real(3) = sigmoid(u == 2);
    Real(4) = isinf(cast<int32_t>(u << 30));
    Real(5) = fast_exp(u);
  }
}

TILE_KERNEL(rounded_choices, Scalar<int64_t> n, Tensor<int64_t, 10> Y) {
  for (auto block : Kernel(1)) {
    Y(0) = select(n > 0, floor(n), ceil(n + 2));
    Y(1) = select(n < 0, round(n), 0);
    Y(2) = max(floor(n), floor(n - 1));
    Y(3) = clamp(floor(n), n + 2, 0);
    Y(4) = floor(n) < ceil(n + 1);
    Y(5) = ceil(floor(n));
    Y(6) = select(n > 0, floor(cast<uint64_t>(n)), floor(cast<uint64_t>(-n)));
    Y(7) = bit_cast<int32_t>(floor(n % 4));
    Y(8) = bit_cast<int32_t>(-floor(n % 4) / 2 + 1);
    Y(9) = select(n < 0, floor(n % 4), 0.5) * 2;
  }
}

TEST_CASE("a rounded integer stays exact through choices, and has a float's bits", "[ways]") {
  on_every_way([](const Way& way) {
    constexpr int64_t n = -(int64_t{1} << 62) - 1;
    Array<int64_t> y({10});
    run(way, rounded_choices, n, y);
    CHECK(std::vector(y.data(), y.data() + 10) == std::vector<int64_t>{n + 2, n, n, n + 2, 1, n, -n,
                                                                       std::bit_cast<int32_t>(-1.0F),
                                                                       std::bit_cast<int32_t>(1.5F), -2});
  });
}

TEST_CASE("rounding an integer is exact, and other functions take it as a float", "[ways]") {
  on_every_way([](const Way& way) {
    for (const int64_t n : {int64_t{16777217}, -(int64_t{1} << 62) - 1}) {
      Array<int64_t> whole({7});
      Array<double> real({6});
      run(way, rounded_integers, n, 2, whole, real);
      CHECK(std::vector(whole.data(), whole.data() + 7) ==
            std::vector<int64_t>{n, n, n, n, n, 16777219, std::bit_cast<int64_t>(2.0)});
      const double expected[] = {2.5, 0.88079708, 0.88079708, 0.73105858, 0, 7.3890561};
      check_elements(
          real, [&](int64_t i) { return expected[i]; }, 1e-6);
    }
  });
}
