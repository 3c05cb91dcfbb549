// Slices, reshapes and computed indices of fragments stay in registers wherever the threads hold what they use.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

TILE_KERNEL(sums_of_groups, Tensor<half, 64, 32> A, Tensor<half, 128, 32> B, Tensor<float, 64, 4> Y) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 32> a;
    Shared<half, 128, 32> b;
    Fragment<float, 64, 128> product;
    Fragment<float, 64, 4> sums;
    copy(A, a);
    copy(B, b);
    clear(product);
    for (auto part : Serial(2)) gemm(a, b(Slice(part * 64, 64), All), product(All, Slice(part * 64, 64)), transpose_b);
    reduce_sum<2>(reshape<64, 4, 32>(product), sums);
    copy(sums, Y);
  }
}

TILE_KERNEL(mixed_neighbours, Tensor<float, 16, 256> X, Tensor<float, 16, 8> Scales, Tensor<float, 16, 128> Y) {
  for (auto block : Kernel(1)) {
    Fragment<float, 16, 256> x, swapped;
    Fragment<float, 16, 8> scales;
    copy(X, x);
    copy(Scales, scales);
    for (auto [i, j] : Parallel(16, 256)) swapped(i, j) = x(i, j ^ 2) * scales(i, j / 32);
    for (auto [i, j] : Parallel(16, 128)) Y(i, j) = swapped(i, 2 * j) - 2 * swapped(i, 2 * j + 1);
  }
}

TILE_KERNEL(distant_neighbours, Tensor<float, 512> X) {
  for (auto block : Kernel(1)) {
    Fragment<float, 512> x;
    copy(X, x);
    for (auto j : Parallel(512)) X(j) = x(j ^ 128) - x(j);
  }
}

TEST_CASE("an accumulator's slices and reshapes stay in registers", "[ways]") {
  for (const Target target : {"cuda -arch=sm_80", "cuda -arch=sm_90"})
    CHECK(occurrences(lower(specialize(sums_of_groups), target).report(), "layout conversion") == 0);
  on_every_way([](const Way& way) {
    auto a = small_integers<half>({64, 32}, 1);
    auto b = small_integers<half>({128, 32}, 2);
    Array<float> y({64, 4});
    run(way, sums_of_groups, a, b, y);
    check_elements(y, [&](int64_t group) {
      double sum = 0;
      for (int64_t j = 0; j < 32; ++j) sum += product_element(a, b, group * 32 + j);
      return sum;
    });
  });
}

TEST_CASE("pairs, XOR within a run and a scale for each group stay in registers", "[ways]") {
  CHECK(occurrences(lower(specialize(mixed_neighbours), "cuda").report(), "layout conversion") == 0);
  on_every_way([](const Way& way) {
    auto x = counting<float>({16, 256});
    auto scales = counting<float>({16, 8});
    Array<float> y({16, 128});
    run(way, mixed_neighbours, x, scales, y);
    check_elements(y, [](int64_t i) { return ((2 * i ^ 2) - 2 * ((2 * i + 1) ^ 2)) * (i / 16); });
  });
}

TEST_CASE("an element of another warp goes through shared memory, and the report says so", "[ways]") {
  check_contains(lower(specialize(distant_neighbours), "cuda").report(), {"layout conversion"});
  on_every_way([](const Way& way) {
    auto x = counting<float>({512});
    run(way, distant_neighbours, x);
    check_elements(x, [](int64_t i) { return (i ^ 128) - i; });
  });
}

TILE_KERNEL(batch_of_products, Tensor<half, 3, 64, 32> A, Tensor<half, 3, 16, 32> B, Tensor<float, 3, 64, 16> C) {
  for (auto block : Kernel(1)) {
    Shared<half, 3, 64, 32> a;
    Shared<half, 3, 16, 32> b;
    Fragment<float, 3, 64, 16> sums;
    copy(A, a);
    copy(B, b);
    fill(sums, 1);
    gemm(a, b, sums, transpose_b);
    copy(sums, C);
  }
}

TEST_CASE("tiles of rank 3 multiply as a batch, in place", "[ways]") {
  for (const Target target : {"cuda -arch=sm_80", "cuda -arch=sm_90"}) {
    const std::string report = lower(specialize(batch_of_products), target).report();
    INFO(report);
    CHECK(occurrences(report, "layout conversion") + occurrences(report, "first copies") == 0);
  }
  on_every_way([](const Way& way) {
    auto a = small_integers<half>({3 * 64, 32}, 1);
    auto b = small_integers<half>({3 * 16, 32}, 2);
    Array<float> c({3, 64, 16});
    run(way, batch_of_products, View(a.data(), {3, 64, 32}), View(b.data(), {3, 16, 32}), c);
    check_elements(c, [&](int64_t i) { return 1 + product_element(a, b, i / 16 * 48 + i / 1024 * 16 + i % 16); });
  });
}

TILE_KERNEL(butterflies, Tensor<float, 8, 128> X) {
  for (auto block : Kernel(1)) {
    Fragment<float, 8, 128> x, y;
    copy(X, x);
    for (auto step : Serial(7)) {
      for (auto [i, j] : Parallel(8, 128))
        y(i, j) = select((j >> step) % 2 == 0, x(i, j), -x(i, j)) + x(i, j ^ (Index(1) << step));
      copy(y, x);
    }
    copy(x, X);
  }
}

TILE_KERNEL(shifted_rows, Tensor<int16_t, 7, 250> X, Tensor<int32_t, 7, 250> Y) {
  for (auto block : Kernel(1, threads(32))) {
    Fragment<int32_t, 7, 250> x;
    copy(X, x);
    for (auto [i, j] : Parallel(7, 250))
      Y(i, j) = select(j > 0, x(i, j - 1), 0) + select(j < 248, 2 * x(i, j + 2), 0) - x(i, 3);
  }
}

TEST_CASE("an element of another lane comes by a shuffle", "[ways]") {
  for (const PrimFunc& kernel : {PrimFunc(butterflies), PrimFunc(shifted_rows)}) {
    const std::string report = lower(specialize(kernel), "cuda").report();
    INFO(report);
    check_contains(report, {"x shuffle"});
    CHECK(occurrences(report, "layout conversion") == 0);
  }
  on_every_way([](const Way& way) {
    // The transform of a single one is a row of Hadamard's matrix.
    auto x = array_of<float>({8, 128}, [](int64_t i) { return i % 128 == i / 128 * 17 + 8; });
    run(way, butterflies, x);
    check_elements(x,
                   [](int64_t i) { return std::popcount(uint64_t(i % 128 & (i / 128 * 17 + 8))) % 2 == 0 ? 1 : -1; });

    Array<int32_t> y({7, 250});
    run(way, shifted_rows, counting<int16_t>({7, 250}), y);
    check_elements(y, [](int64_t i) {
      return (i % 250 > 0 ? i - 1 : 0) + (i % 250 < 248 ? 2 * (i + 2) : 0) - (i / 250 * 250 + 3);
    });
  });
}

template <int rows, int columns, int thread_count>
void scanned_every_way(Tensor<int32_t, rows, columns> X, Tensor<int32_t, 3, rows, columns> Y) {
  for (auto block : Kernel(1, threads(thread_count))) {
    Fragment<int32_t, rows, columns> x;
    copy(X, x);
    cumsum<1>(x, Y(0, All, All));
    cumsum<0>(x, Y(1, All, All), reversed);
    cummax<1>(x, x, reversed);
    copy(x, Y(2, All, All));
  }
}

template <int rows, int columns, int thread_count>
void check_scans(const Way& way) {
  const auto x = array_of<int32_t>({rows, columns}, [](int64_t i) { return i * 37 % 101 - i % columns; });
  Array<int32_t> y({3, rows, columns});
  run(way, prim_func("scans", scanned_every_way<rows, columns, thread_count>, {"X", "Y"}), x, y);
  check_elements(y, [&](int64_t at) {
    const int64_t i = at % (rows * columns);
    const int32_t* row = x.data() + i / columns * columns;
    if (at < rows * columns) return std::accumulate(row, x.data() + i + 1, 0);
    if (at >= 2 * rows * columns) return *std::max_element(x.data() + i, row + columns);
    int32_t sum = 0;
    for (int64_t below = i; below < rows * columns; below += columns) sum += x[below];
    return sum;
  });
}

TEST_CASE("a fragment is scanned where it lies, in any layout", "[ways]") {
  const std::string report =
      lower(specialize(prim_func("scans", scanned_every_way<1, 128, 32>, {"X", "Y"})), "cuda").report();
  check_contains(report, {"x shuffle"});
  CHECK(occurrences(report, "is a shared") == 0);
  on_every_way([](const Way& way) {
    check_scans<16, 64, 128>(way);
    check_scans<2, 1501, 192>(way);
    check_scans<37, 5, 20>(way);
  });
}
