// Ordering, pipelining and asynchrony: small kernels of the kinds that tile compilers get wrong.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"K"> K;
constexpr Dyn<"depth"> depth;

template <auto k>
void pipelined_product(Tensor<half, 64, k> a_rows, Tensor<half, 64, k> b_rows, Tensor<float, 64, 64> result) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 32> a, b;
    Fragment<float, 64, 64> acc;
    clear(acc);
    for (auto step : Pipelined(ceildiv(k, 32), stages(3))) {
      copy(a_rows(0, step * 32), a);
      copy(b_rows(0, step * 32), b);
      gemm(a, b, acc, transpose_b);
    }
    copy(acc, result(0, 0));
  }
}

}  // namespace

TILE_KERNEL(neighbours, Tensor<int32_t, 64> out) {
  for (auto block : Kernel(1, threads(64))) {
    Shared<int32_t, 64> slots;
    for (auto i : Parallel(64)) slots(i ^ 1) = 0;
    for (auto i : Parallel(64)) atomic_add(slots(i), 1);
    for (auto i : Parallel(64)) out(i) = slots(i ^ 1);
  }
}

TEST_CASE("an atomic is ordered against plain accesses before and after it", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int32_t> out({64});
    run(way, neighbours, out);
    check_elements(out, [](int64_t) { return 1; });
  });
}

TILE_KERNEL(reused_bytes, Tensor<float, 256> in, Tensor<float, 2, 256> out) {
  for (auto block : Kernel(1)) {
    Shared<float, 256> first, second;
    Fragment<float, 256> held;
    copy(in, first);
    for (auto i : Parallel(256)) held(i) = first(255 - i);
    clear(second);
    copy(held, out(0, All));
    copy(second, out(1, All));
  }
}

TEST_CASE("a tile is read before another that shares its bytes is cleared", "[ways]") {
  check_contains(compile_kernel_source(reused_bytes, "cuda"), {"with 1024 bytes of dynamic shared memory"});
  on_every_way([](const Way& way) {
    auto out = filled<float>({2, 256}, -1);
    run(way, reused_bytes, counting<float>({256}), out);
    check_elements(out, [](int64_t i) { return i < 256 ? 255 - i : 0; });
  });
}

TILE_KERNEL(even_threads, Tensor<int32_t, 64> out) {
  for (auto block : Kernel(1, threads(64))) {
    Shared<int32_t, 64> slots;
    for (auto i : Parallel(64)) slots(i) = i;
    for (auto t : Threads()) If(t % 2 == 0, [&] { slots(t + 1) = slots(t); });
    copy(slots, out);
  }
}

TEST_CASE("no barrier is put under a condition that differs between threads", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int32_t> out({64});
    run(way, even_threads, out);
    check_elements(out, [](int64_t i) { return i / 2 * 2; });
  });
}

TILE_KERNEL(counted_trips, Tensor<int32_t, 4> cell, Tensor<int32_t, 4, 4> out) {
  for (auto block : Kernel(1)) {
    Shared<int32_t, 4> seen;
    for (auto k : Pipelined(4, stages(2))) {
      atomic_add(cell(0), 1);
      copy(cell, seen);
      copy(seen, out(k, All));
    }
  }
}

TILE_KERNEL(feeds_next_trip, Tensor<float, 6, 64> rows) {
  for (auto block : Kernel(1)) {
    Shared<float, 64> row;
    for (auto k : Pipelined(5, stages(3))) {
      copy(rows(k, All), row);
      for (auto i : Parallel(64)) rows(k + 1, i) = row(63 - i) + 1;
    }
  }
}

TEST_CASE("pipelining keeps the serial result", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int32_t> cell({4});
    Array<int32_t> out({4, 4});
    run(way, counted_trips, cell, out);
    check_elements(out, [](int64_t i) { return i % 4 == 0 ? i / 4 + 1 : 0; });

    auto rows = counting<float>({6, 64});
    run(way, feeds_next_trip, rows);
    check_elements(rows, [](int64_t i) { return i / 64 + (i / 64 % 2 == 0 ? i % 64 : 63 - i % 64); });
  });
}

TEST_CASE("a pipeline ends for any number of trips, constant or dynamic", "[ways]") {
  for (const PrimFunc& kernel :
       std::vector<PrimFunc>{prim_func("fixed", pipelined_product<K>, {"A", "B", "C"}),
                             prim_func("dynamic", pipelined_product<depth>, {"A", "B", "C"})}) {
    for (const int trips : {0, 1, 2, 3, 4}) {
      INFO(kernel.name() << " with " << trips << " trips");
      const auto a = small_integers<half>({64, 32 * trips}, 1);
      const auto b = small_integers<half>({64, 32 * trips}, 2);
      on_every_way([&](const Way& way) {
        auto c = filled<float>({64, 64}, NAN);
        run(way, kernel, a, b, c);
        check_elements(c, [&](int64_t i) { return product_element(a, b, i); });
      });
    }
  }
}

TILE_KERNEL(mixed_copies, Tensor<bfloat16, 64, 250> A, Tensor<bfloat16, 64, 256> B, Tensor<float, 3, 64, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<bfloat16, 64, 64> a, b;
    Fragment<float, 64, 64> acc;
    for (auto repeat : Serial(3)) {
      clear(acc);
      for (auto k : Pipelined(4, stages(3))) {
        copy(A(0, k * 64), a);
        copy(B(0, k * 64), b);
        gemm(a, b, acc, transpose_b);
      }
      copy(acc, C(repeat, All, All));
    }
  }
}

TEST_CASE("one copy may use TMA while the other cannot, also when the loop repeats", "[ways]") {
  check_contains(lower(mixed_copies, "cuda -arch=sm_90").report(),
                 {"runs ahead by TMA", "cp.async of 4 bytes; it falls back from TMA"});
  const auto a = small_integers<bfloat16>({64, 250}, 1);
  const auto padded =
      array_of<bfloat16>({64, 256}, [&](int64_t i) { return i % 256 < 250 ? float{a[i / 256 * 250 + i % 256]} : 0; });
  const auto b = small_integers<bfloat16>({64, 256}, 2);
  on_every_way([&](const Way& way) {
    Array<float> c({3, 64, 64});
    run(way, mixed_copies, a, b, c);
    check_elements(c, [&](int64_t i) { return product_element(padded, b, i % 4096); });
  });
}

TILE_KERNEL(read_once, Tensor<float, 8> A, Tensor<float, 8> B, Tensor<float, 8> C, Tensor<int32_t, 3> counter) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(8)) {
      const auto t = max(A(i), 1);
      A(i) = 2 * t;
      B(i) = t / 2;
    }
    for (auto i : Parallel(8)) {
      const auto t = B(i);
      B(i) = C(i);
      C(i) = t;
    }
    const auto old = atomic_add(counter(0), 5);
    counter(1) = old;
    counter(2) = old + counter(0);
  }
}

TEST_CASE("a value is read where it is written, and an atomic runs once", "[ways]") {
  on_every_way([](const Way& way) {
    auto a = filled<float>({8}, 3);
    Array<float> b({8});
    auto c = filled<float>({8}, 9);
    std::vector<int32_t> counter{2, 0, 0};
    run(way, read_once, a, b, c, counter);
    check_elements(a, [](int64_t) { return 6; });
    check_elements(b, [](int64_t) { return 9; });
    check_elements(c, [](int64_t) { return 1.5; });
    CHECK(counter == std::vector<int32_t>{7, 2, 9});
  });
}

TILE_KERNEL(tree_sum, Tensor<int32_t, 48> in, Tensor<int32_t, 49> out) {
  for (auto block : Kernel(1, threads(48))) {
    Shared<int32_t, 48> sums;
    Local<int32_t, 2> own;
    clear(own);
    for (auto t : Threads()) {
      sums(t) = in(t);
      Var<int32_t> width = 32;
      While([&] { return width > 0; },
            [&] {
              sync_threads();
              If(t < width && t + width < 48, [&] {
                sums(t) += sums(t + width);
                own(1) += 1;
              });
              width /= 2;
            });
    }
    for (auto t : Threads()) out(t + 1) = own(0) + own(1);
    out(0) = sums(0);
  }
}

TEST_CASE("threads keep their own values across barriers and across Threads loops", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int32_t> out({49});
    run(way, tree_sum, counting<int32_t>({48}, 1), out);
    check_elements(out, [](int64_t i) {
      return i == 0 ? 1176
                    : 2 * static_cast<int>(i <= 16) + static_cast<int>(i <= 8) + static_cast<int>(i <= 4) +
                          static_cast<int>(i <= 2) + static_cast<int>(i <= 1);
    });
  });
}

namespace {

constexpr Dyn<"rows"> some_rows;

template <int partners>
void shallow_steps(Tensor<half, some_rows, depth> A, Tensor<half, depth, 64> B, Tensor<float, some_rows, 64> C) {
  require(depth % 8 == 0);
  for (auto [across, down] : Kernel(2, ceildiv(some_rows, 128), cluster(partners))) {
    Shared<half, 128, 32> a;
    Shared<half, 32, 32> b;
    Fragment<float, 128, 32> sum;
    clear(sum);
    for (auto k : Pipelined(ceildiv(depth, 32), stages(2))) {
      copy(A(down * 128, k * 32), a);
      copy(B(k * 32, across * 32), b);
      gemm(a, b, sum);
    }
    copy(sum, C(down * 128, across * 32));
  }
}

}  // namespace

TEST_CASE("joined steps end anywhere along K, and a last tile may have any number of rows", "[ways]") {
  for (const PrimFunc& kernel : {prim_func("alone", shallow_steps<1>, {"A", "B", "C"}),
                                 prim_func("paired", shallow_steps<2>, {"A", "B", "C"})}) {
    check_contains(compile_kernel_source(kernel, "cuda -arch=sm_90"),
                   {"_zeros(", "tile_mbarrier_complete", "step < 4"});
    for (const auto& sizes : {std::pair{1, 1}, {130, 20}, {48, 21}, {113, 8}, {140, 130}}) {
      const int64_t length = int64_t{8} * sizes.second;
      const auto a = small_integers<half>({sizes.first, length}, 1);
      const auto turned = small_integers<half>({64, length}, 2);
      const auto b = array_of<half>({length, 64}, [&](int64_t i) { return turned[i % 64 * length + i / 64]; });
      on_every_way([&](const Way& way) {
        Array<float> c({sizes.first, 64});
        run(way, kernel, a, b, c);
        check_elements(c, [&](int64_t i) { return product_element(a, turned, i); });
      });
    }
  }
}
