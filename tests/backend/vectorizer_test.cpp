// The instructions that each way to write a row's movement gets. The generator's `rows` family checks their values.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

using Halves = Tensor<half, 8, 1024>;

template <class Source, class Target = Source, class Body>
PrimFunc row_kernel(Body /*body*/) {
  void (*const kernel)(Source, Target) = [](Source x, Target y) {
    for (auto block : Kernel(1)) Body()(x, y);
  };
  return prim_func("moved", kernel, {"X", "Y"});
}

/// How the CUDA source reaches a tensor.
struct Accesses {
  int64_t wide;  // 16 bytes
  int64_t all;

  Accesses(const PrimFunc& kernel, const std::string& tensor) {
    const std::string source = compile_kernel_source(kernel, "cuda -arch=sm_90");
    wide = occurrences(source, "uint4*)&" + tensor + "[");
    all = occurrences(source, tensor + "[");
  }
};

void check_all_wide(const PrimFunc& kernel) {
  INFO(compile_kernel_source(kernel, "cuda -arch=sm_90"));
  for (const char* tensor : {"X", "Y"}) {
    const Accesses found(kernel, tensor);
    CHECK(found.wide > 0);
    CHECK(found.wide == found.all);
  }
}

}  // namespace

TEST_CASE("interleaved pairs move as vectors") {
  check_all_wide(row_kernel<Halves>([](const Halves& x, const Halves& y) {
    for (auto [i, j] : Parallel(8, 512)) {
      y(i, 2 * j) = x(i, 2 * j + 1);
      y(i, 2 * j + 1) = x(i, 2 * j);
    }
  }));
}

TILE_KERNEL(short_rows, Tensor<float, 4, 128, 4> X, Tensor<float, 128, 4, 8> Y) {
  for (auto block : Kernel(1)) {
    const Fragment<float, 128, 16> held;
    annotate_layout(held, fragment_layout([](const Index& t, const Index& i) { return std::pair(t, i); }));
    for (auto [t, i] : Parallel(128, 16)) held(t, i) = X(i / 4, t, i % 4);
    for (auto [t, i] : Parallel(128, 16)) Y(t, i / 4, 4 + i % 4) = held(t, i);
  }
}

TEST_CASE("a thread's elements that cover several short rows move as a vector for each", "[ways]") {
  check_all_wide(short_rows);
  const auto x = array_of<float>({4, 128, 4}, [](int64_t i) { return double(i); });
  on_every_way([&](const Way& way) {
    auto y = filled<float>({128, 4, 8}, -1);
    run(way, short_rows, x, y);
    check_elements(y, [&](int64_t i) { return i % 8 < 4 ? -1 : x[i / 8 % 4 * 512 + i / 32 * 4 + i % 4]; });
  });
}

TEST_CASE("a branch on the data keeps vectors") {
  check_all_wide(row_kernel<Halves>([](const Halves& x, const Halves& y) {
    for (auto [i, j] : Parallel(8, 1024))
      If(
          x(0, j) > 0, [&] { y(i, j) = x(i, j); }, [&] { y(i, j) = 0; });
  }));
}

TEST_CASE("a Var and an inner loop keep vectors") {
  check_all_wide(row_kernel<Halves>([](const Halves& x, const Halves& y) {
    for (auto j : Parallel(1024)) {
      Var<float> state = 0;
      for (auto i : Serial(8)) {
        state = state / 2 + x(i, j);
        y(i, j) = state;
      }
    }
  }));
}

TEST_CASE("a thread's own loops move vectors") {
  check_all_wide(row_kernel<Halves>([](const Halves& x, const Halves& y) {
    for (auto t : Threads()) {
      Local<half, 8> held;
      copy(x(0, Slice(t * 8, 8)), held);
      for (auto k : Unroll(8)) y(0, t * 8 + k) = held(7 - k);
    }
  }));
}

TEST_CASE("a thread's loads move as vectors although their values have names") {
  check_all_wide(row_kernel<Halves>([](const Halves& x, const Halves& y) {
    for (auto t : Parallel(128)) {
      for (auto k : Unroll(8)) {
        const Value<float> doubled = x(0, t * 8 + k) * 2.0F;
        y(0, t * 8 + k) = doubled * doubled;
      }
    }
  }));
}

TEST_CASE("a transposing loop has vectors on both sides") {
  using Square = Tensor<float, 64, 64>;
  check_all_wide(row_kernel<Square>([](const Square& x, const Square& y) {
    for (auto [i, j] : Parallel(64, 64)) y(j, i) = x(i, j);
  }));
}

TEST_CASE("a fragment that is stored transposed leaves in rows") {
  using Square = Tensor<half, 128, 128>;
  check_all_wide(row_kernel<Square>([](const Square& x, const Square& y) {
    Fragment<half, 128, 128> held;
    copy(x, held);
    transpose(held, y);
  }));
}

TEST_CASE("rows of an odd length are peeled to whole vectors", "[ways]") {
  using Odd = Tensor<half, 8, 1021>;
  const PrimFunc kernel = row_kernel<Odd>([](const Odd& x, const Odd& y) {
    for (auto [i, j] : Parallel(8, 1021)) y(i, j) = x(i, j) + 1;
  });
  CHECK(Accesses(kernel, "X").wide == 1);
  CHECK(Accesses(kernel, "Y").wide == 1);
  on_every_way([&](const Way& way) {
    auto x = array_of<half>({8, 1021}, [](int64_t i) { return i % 2000; });
    Array<half> y({8, 1021});
    run(way, kernel, x, y);
    check_elements(y, [](int64_t i) { return i % 2000 + 1; });
  });
}

TILE_KERNEL(two_results, Tensor<half, 128, 64> A, Tensor<half, 128, 64> B, Tensor<half, 128, 128> Rectified,
            Tensor<half, 128, 128> Sum) {
  for (auto block : Kernel(1)) {
    Shared<half, 128, 64> a, b;
    Fragment<float, 128, 128> product;
    copy(A, a);
    copy(B, b);
    clear(product);
    gemm(a, b, product, transpose_b);
    for (auto [i, j] : Parallel(128, 128)) {
      Rectified(i, j) = max(product(i, j), 0.f);
      Sum(i, j) += product(i, j);
    }
  }
}

TEST_CASE("every result of an epilogue leaves in rows, an update too", "[ways]") {
  check_contains(lower(specialize(two_results), "cuda -arch=sm_90").report(),
                 {"stores to `Rectified` by TMA", "stores to `Sum` by TMA"});
  CHECK(occurrences(compile_kernel_source(two_results, "cuda -arch=sm_80"), "*(uint4*)&Rectified[") == 1);
  on_every_way([](const Way& way) {
    auto a = small_integers<half>({128, 64}, 1);
    auto b = small_integers<half>({128, 64}, 2);
    auto sum = filled<half>({128, 128}, 5);
    Array<half> rectified({128, 128});
    run(way, two_results, a, b, rectified, sum);
    check_elements(rectified, [&](int64_t i) { return std::max(product_element(a, b, i), 0.0); });
    check_elements(sum, [&](int64_t i) { return product_element(a, b, i) + 5; });
  });
}

TILE_KERNEL(added_twice, Tensor<half, 64, 32> A, Tensor<float, 64, 64> Y) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 32> a;
    Fragment<float, 64, 64> product;
    copy(A, a);
    gemm(a, a, product, transpose_b, clear_accum);
    for (auto k : Serial(2))
      for (auto [i, j] : Parallel(64, 64)) atomic_add(Y(i, j), product(i, j) - Y(i, j));
  }
}

TEST_CASE("a loop that reads what it added does not add by TMA", "[ways]") {
  on_every_way([](const Way& way) {
    auto a = small_integers<half>({64, 32}, 1);
    auto y = filled<float>({64, 64}, 5);
    run(way, added_twice, a, y);
    check_elements(y, [&](int64_t i) { return product_element(a, a, i); });
  });
}

TILE_KERNEL(planes_of_pixels, Tensor<uint8_t, 4093, 3> X, Tensor<half, 4096, 2> Pairs, Tensor<half, 3, 4096> Y) {
  for (auto block : Kernel(2)) {
    for (auto [c, p] : Parallel(3, 2048)) Y(c, block * 2048 + p) = X(block * 2048 + p, c);
    for (auto p : Parallel(2048)) {
      const auto at = block * 2048 + p;
      const auto first = Pairs(at, 0);
      Pairs(at, 0) = Pairs(at, 1);
      Pairs(at, 1) = first;
    }
  }
}

TEST_CASE("rows that are shorter than a vector move several at a time", "[ways]") {
  check_contains(lower(specialize(planes_of_pixels), "cuda").report(),
                 {"loads `X` by 8 bytes", "loads `Pairs` by 16 bytes", "stores `Pairs` by 16 bytes"});
  on_every_way([](const Way& way) {
    auto pairs = array_of<half>({4096, 2}, [](int64_t i) { return i % 1000; });
    Array<half> y({3, 4096});
    run(way, planes_of_pixels, array_of<uint8_t>({4093, 3}, [](int64_t i) { return i % 251; }), pairs, y);
    check_elements(y, [](int64_t i) { return i % 4096 < 4093 ? (i % 4096 * 3 + i / 4096) % 251 : 0; });
    check_elements(pairs, [](int64_t i) { return (i ^ 1) % 1000; });
  });
}

constexpr Const<"height"> height;

// Rows that do not fill a warpgroup's MMA make the gemm swap its operands.
TILE_KERNEL(both_ways_round, Tensor<half, 216, 32> A, Tensor<half, 72, 32> B, Tensor<half, 216, 72> C,
            Tensor<half, 72, 216> Turned) {
  for (auto [bx, by] : Kernel(2, ceildiv(216, height))) {
    Shared<half, height, 32> a;
    Shared<half, 64, 32> b;
    Fragment<float, height, 64> product;
    copy(A(by * height, 0), a);
    copy(B(bx * 64, 0), b);
    gemm(a, b, product, transpose_b, clear_accum);
    copy(product, C(by * height, bx * 64));
    transpose(product, Turned(bx * 64, by * height));
  }
}

TEST_CASE("an accumulator leaves by TMA whichever way round it and its tensor lie", "[ways]") {
  const auto a = small_integers<half>({216, 32}, 1);
  const auto b = small_integers<half>({72, 32}, 2);
  for (const int rows : {64, 80, 208}) {
    INFO(rows << " rows");
    check_contains(lower(specialize(both_ways_round, height = rows), "cuda -arch=sm_90").report(),
                   {"stores to `C` by TMA", "stores to `Turned` by TMA"});
    on_every_way([&](const Way& way) {
      auto c = filled<half>({216, 72}, NAN);
      auto turned = filled<half>({72, 216}, NAN);
      run(way, both_ways_round, a, b, c, turned, height = rows);
      check_elements(c, [&](int64_t i) { return product_element(a, b, i); });
      check_elements(turned, [&](int64_t i) { return product_element(b, a, i); });
    });
  }
}
