// Integers, narrow types and names: small kernels of the kinds that tile compilers get wrong.
#include <sys/mman.h>

#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Dyn<"N"> N;

template <class From, class To>
void converted(Tensor<From, M> in, Tensor<To, M> out) {
  for (auto block : Kernel(ceildiv(M, 4096))) copy(in(Slice(block * 4096, 4096)), out(block * 4096));
}

template <class From, class To>
void check_conversion(const Array<From>& in) {
  on_every_way([&](const Way& way) {
    Array<To> out(in.shape());
    run(way, prim_func("converted", converted<From, To>, {"in", "out"}), in, out);
    int64_t wrong = 0;
    for (int64_t i = 0; i < in.size(); ++i)
      wrong += detail::to_bits(out[i]) != detail::to_bits(To(float{in[i]})) ? 1 : 0;
    CHECK(wrong == 0);
  });
}

/// Every pattern widened, and then each of those floats and its neighbours around the next tie narrowed again.
template <class T>
void check_every_pattern() {
  INFO(detail::name_of(dtype_of<T>));
  const int64_t patterns = int64_t{1} << (8 * sizeof(T));
  const auto all = array_of<T>({patterns}, [](int64_t i) { return T::from_bits(i); });
  check_conversion<T, float>(all);
  const uint32_t tie = 1U << (22 - detail::format_of(dtype_of<T>).mantissa_bits);
  check_conversion<float, T>(array_of<float>({4 * patterns}, [&](int64_t i) {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(float{all[i / 4]}) +
                                (i % 4 == 0 ? 0 : tie + static_cast<uint32_t>(i % 4) - 2));
  }));
}

void awkward_names(Tensor<int32_t, 8> first, Tensor<int32_t, 8> second, Scalar<int32_t> third, Tensor<int32_t, 8> out) {
  for (auto block : Kernel(1)) {
    Shared<int32_t, 8> a{"threadIdx"}, b{"half"};
    Fragment<int32_t, 8> c{"\"%s */ \\\n#error"}, d{"tile_shared"};
    copy(first, a);
    copy(second, b);
    for (auto i : Parallel(8)) c(i) = max(a(i), b(i));
    copy(c, d);
    for (auto i : Parallel(8)) out(i) = d(i) + third + Const<"*/ \n int", int>{0};
  }
}

}  // namespace

TILE_KERNEL(divisions, Scalar<int64_t> a, Scalar<int32_t> b, Tensor<int64_t, 2, 5> out) {
  for (auto block : Kernel(1)) {
    const auto record = [&](int row, const Index& x, const Index& y) {
      out(row, 0) = ceildiv(x, y);
      out(row, 1) = floordiv(x, y);
      out(row, 2) = floormod(x, y);
      out(row, 3) = x / y;
      out(row, 4) = x % y;
    };
    record(0, -36, 5);
    record(1, a, b);
  }
}

TEST_CASE("divisions are right for negatives, folded and at run time", "[ways]") {
  STATIC_REQUIRE(ceildiv(-36, 5) == -7);
  on_every_way([](const Way& way) {
    Array<int64_t> out({2, 5});
    run(way, divisions, -36, 5, out);
    check_elements(out, [](int64_t i) { return std::array{-7, -8, 4, -7, -1}[i % 5]; });
  });
}

TILE_KERNEL(far_element, Tensor<int8_t, M, N> in, Tensor<int8_t, 16> out) {
  for (auto block : Kernel(1)) copy(in(M - 1, Slice(N - 16, 16)), out);
}

TEST_CASE("an element above offset 2^31 is the one addressed", "[ways]") {
  constexpr int64_t rows = 32769;
  constexpr int64_t columns = 65536;
  void* pages =
      mmap(nullptr, rows * columns, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  auto* memory = static_cast<int8_t*>(pages);
  std::iota(memory + rows * columns - 16, memory + rows * columns, int8_t{1});
  on_every_way([&](const Way& way) {
    Array<int8_t> out({16});
    run(way, far_element, View(memory, {rows, columns}), out);
    check_elements(out, [](int64_t i) { return i + 1; });
  });
  munmap(pages, rows * columns);
}

TILE_KERNEL(tall_grid, Tensor<int32_t, M, 2> out) {
  for (auto [x, y] : Kernel(2, M, threads(1))) out(y, x) = y * 2 + x;
}

TEST_CASE("a grid may have more than 65,535 blocks in y", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int32_t> out({70000, 2});
    run(way, tall_grid, out);
    check_elements(out, [](int64_t i) { return i; });
  });
}

TILE_KERNEL(minus_seven, Tensor<int8_t, 8, 128> out) {
  for (auto block : Kernel(1)) {
    Shared<int8_t, 8, 128> s;
    fill(s, -7);
    copy(s, out);
  }
}

TEST_CASE("a negative byte fills every lane of a vector", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int8_t> out({8, 128});
    run(way, minus_seven, out);
    check_elements(out, [](int64_t) { return -7; });
  });
}

TEST_CASE("narrow floats convert to the same bits everywhere", "[ways]") {
  check_every_pattern<half>();
  check_every_pattern<bfloat16>();
  check_every_pattern<float8_e4m3>();
  check_every_pattern<float8_e5m2>();
}

TEST_CASE("any name stays text", "[ways]") {
  const PrimFunc kernel = prim_func("a \"name\" */\n", awkward_names, {"max", "restrict", "int", "max"});
  on_every_way([&](const Way& way) {
    Array<int32_t> out({8});
    run(way, kernel, counting<int32_t>({8}), filled<int32_t>({8}, 4), 10, out);
    check_elements(out, [](int64_t i) { return std::max<int64_t>(i, 4) + 10; });
  });
}

TILE_KERNEL(same_name, Tensor<int32_t, 1> out) {
  for (auto block : Kernel(1)) out(0) = 2;
}

TEST_CASE("two kernels with one name each give their own result", "[ways]") {
  const auto other = std::find_if(registered_kernels().begin(), registered_kernels().end(), [](const PrimFunc& kernel) {
    return kernel.name() == "same_name" && std::string_view(kernel.location().file).ends_with("regions_test.cpp");
  });
  REQUIRE(other != registered_kernels().end());
  on_every_way([&](const Way& way) {
    Array<int32_t> out({1});
    run(way, *other, out);
    CHECK(out[0] == 1);
    run(way, same_name, out);
    CHECK(out[0] == 2);
  });
  check_contains(error_of([] { find_kernel("same_name"); }), {"numbers_test.cpp", "regions_test.cpp"});
}

TILE_KERNEL(obvious_comparisons, Tensor<float, 4> X, Tensor<bool, 4, 4> holds,
            Tensor<float8_e5m2, 4> signed_by_itself) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(4)) {
      holds(i, 0) = X(i) * X(i) >= 0;
      holds(i, 1) = abs(X(i)) > -1;
      holds(i, 2) = copysign(X(i), -2.5f) < 2.75f;
      holds(i, 3) = exp(X(i)) > -1;
      signed_by_itself(i) = copysign(X(i), X(i));
    }
  }
}

TEST_CASE("no comparison holds for a NaN, however obvious it is, and a number keeps its own sign", "[ways]") {
  const auto x = array_of<float>({4}, [](int64_t i) { return i == 1 ? NAN : 2 * float(i) - 6; });
  on_every_way([&](const Way& way) {
    Array<bool> holds({4, 4});
    Array<float8_e5m2> same({4});
    run(way, obvious_comparisons, x, holds, same);
    check_elements(holds, [](int64_t i) { return i / 4 != 1; });
    check_elements(same, [&](int64_t i) { return x[i]; });
  });
}

TILE_KERNEL(divided_rows, Tensor<float, M, 512> X, Tensor<float, M> divisors, Tensor<float, M, 512> Y,
            Tensor<float, M, 512> Z) {
  for (auto row : Kernel(M, threads(32))) {
    Fragment<float, 512> x;
    const auto divisor = divisors(row);
    copy(X(row, All), x);
    for (auto j : Parallel(512)) Z(row, j) = -x(j) / 0.9f;
    for (auto j : Parallel(512)) x(j) /= divisor;
    copy(x, Y(row, All));
  }
}

TEST_CASE("divisions that share a divisor are correctly rounded, at every size", "[ways]") {
  constexpr int64_t rows = 192;
  detail::Random random(1);
  // Each row keeps to a few exponents, so that some lie on either side of each limit of the quick way.
  const auto near = [&](int64_t exponent) {
    const auto field = static_cast<uint32_t>(std::clamp<int64_t>(exponent + random.between(-1, 1), 0, 255));
    const int64_t kind = random.between(0, 15);
    const auto fraction = static_cast<uint32_t>(kind == 0 ? 0 : kind == 1 ? 0x7fffff : random.between(0, 0x7fffff));
    return std::bit_cast<float>(field << 23U | fraction);
  };
  constexpr std::array<int64_t, 12> sizes{0, 2, 30, 45, 49, 100, 127, 160, 205, 209, 250, 255};
  constexpr std::array<int64_t, 8> divisor_sizes{0, 60, 85, 89, 127, 165, 169, 255};
  const auto x = array_of<float>({rows, 512}, [&](int64_t i) {
    return (random.between(0, 1) == 0 ? 1.0f : -1.0f) * (i % 61 == 0 ? 0.0f : near(sizes.at(i / 512 % 12)));
  });
  const auto divisors =
      array_of<float>({rows}, [&](int64_t i) { return (i % 7 == 6 ? -1.0f : 1.0f) * near(divisor_sizes.at(i / 24)); });
  const auto differs = [](float a, float b) {
    return detail::to_bits(a) != detail::to_bits(b) && !(std::isnan(a) && std::isnan(b));
  };
  on_every_way([&](const Way& way) {
    Array<float> y({rows, 512});
    Array<float> z({rows, 512});
    run(way, divided_rows, x, divisors, y, z);
    int64_t wrong = 0;
    for (int64_t i = 0; i < x.size(); ++i)
      wrong += differs(y[i], x[i] / divisors[i / 512]) || differs(z[i], -x[i] / 0.9f) ? 1 : 0;
    CHECK(wrong == 0);
  });
  const std::string source = compile_kernel_source(divided_rows, "cuda -arch=sm_90");
  CHECK(occurrences(source, "tile_divide_16(&") == 2);
}

TILE_KERNEL(clamped_tests, Tensor<int32_t, 32> X, Tensor<int32_t, 3, 32> Y) {
  for (auto block : Kernel(1, threads(32))) {
    for (auto i : Parallel(32)) {
      const auto bit = max(min(X(i), 1), 0);
      Y(0, i) = bit;
      If(bit == 1, [&] { Y(1, i) = 1; });
      If(bit != 1, [&] { Y(2, i) = 1; });
    }
  }
}

TEST_CASE("an integer that is clamped to 0 or 1 is tested in the right sense", "[ways]") {
  const auto x = counting<int32_t>({32}, -16);
  on_every_way([&](const Way& way) {
    auto y = filled<int32_t>({3, 32}, 0);
    run(way, clamped_tests, x, y);
    check_elements(y, [&](int64_t i) { return (x[i % 32] > 0) != (i / 32 == 2); });
  });
}
