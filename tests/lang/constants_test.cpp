// Constants, parameters that the runtime provides, what the C++ compiler knows, and limits.
#include "misuse.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"pitch"> pitch;
constexpr Const<"splits"> splits;
constexpr Const<"offset", int8_t> offset;
constexpr Const<"negate", bool> negate;
constexpr Const<"alpha", float> alpha;
constexpr Const<"beta", double> beta{0.5};
constexpr Const<"depth"> depth{2};

void nest(const Row& x, int levels) {
  if (levels == 0) return x(0) = 1;
  for (auto i : Serial(1)) nest(x, levels - 1);
}

}  // namespace

// `splits` is only in the grid, four constants only in arithmetic, and the rest come from shapes and strides.
TILE_KERNEL(mixed_constants, StridedTensor<half, Shape<16, K>, Strides<pitch, 1>> A, Tensor<half, N, K> B,
            Tensor<float, 16, N> C) {
  for (auto split : Kernel(splits)) {
    Shared<half, 16, 16> a;
    Shared<half, N, 16> b;
    Fragment<float, 16, N> acc;
    clear(acc);
    for (auto k : Pipelined(K / 16, stages(depth))) {
      copy(A(0, k * 16), a);
      copy(B(0, k * 16), b);
      gemm(a, b, acc, transpose_b);
    }
    for (auto [i, j] : Parallel(16, N)) atomic_add(C(i, j), select(negate, -alpha, alpha) * acc(i, j) + beta * offset);
  }
}

TEST_CASE("constants of every type work in the grid, in arithmetic and beside those from shapes", "[ways]") {
  const auto a = small_integers<half>({16, 48}, 1);
  const auto b = small_integers<half>({8, 48}, 2);
  const auto wide = array_of<half>({16, 64}, [&](int64_t i) { return a[i / 64 * 48 + i % 64 % 48]; });
  on_every_way([&](const Way& way) {
    Array<float> c({16, 8});
    run(way, mixed_constants, View(wide.data(), {16, 48}, {64, 1}), b, c, splits = 3, offset = -5, negate = true,
        alpha = 0.25, depth = 3);
    check_elements(c, [&](int64_t i) { return 3 * (-0.25 * product_element(a, b, i) - 2.5); });
  });
}

TILE_KERNEL(shows_constants, Output<double, 3> Y) {
  for (auto block : Kernel(1)) {
    Y(0) = offset;
    Y(1) = negate;
    Y(2) = beta;
  }
}

TEST_CASE("each distinct set of values is a specialisation of its own") {
  const auto show = jit(shows_constants, "c");
  const auto shown = [&](auto... keywords) {
    const Array<double> y = show(keywords...);
    return std::vector(y.begin(), y.end());
  };
  CHECK(shown(offset = 1, negate = false) == std::vector<double>{1, 0, 0.5});
  CHECK(shown(negate = false, beta = 0.5, offset = 1.0) == std::vector<double>{1, 0, 0.5});
  CHECK(show.specialization_count() == 1);
  CHECK(shown(offset = 1, negate = true) == std::vector<double>{1, 1, 0.5});
  CHECK(shown(offset = 1, negate = true, beta = 0.5 + 0x1p-53)[2] == 0.5 + 0x1p-53);
  for (int call = 0; call < 2; ++call) CHECK(std::isnan(shown(offset = 1, negate = true, beta = NAN)[2]));
  CHECK(show.specialization_count() == 4);
  check_contains(error_of([&] { show(offset = 1, negate = 2); }), {"`negate` is of type bool, which cannot hold 2"});
}

TILE_KERNEL(provided, Output<float, M + 1> Sums, Tensor<float, M> X, Workspace<float, M> Doubled, Scalar<int32_t> count,
            Output<int32_t, 4> Marks) {
  for (auto block : Kernel(M)) Doubled(block) = 2 * X(block);
  for (auto block : Kernel(M + 1)) Sums(block) = Doubled(block - 1) + Doubled(block);
  for (auto block : Kernel(count)) Marks(block) = 1;
}

TEST_CASE("outputs and workspaces are provided unless the caller passes them", "[ways]") {
  const auto x = counting<float>({3}, 1);
  const auto sums = [](int64_t i) { return std::array{2, 6, 10, 6}[i]; };
  on_every_way([&](const Way& way) {
    const Outputs results = run(way, provided, x, 2);
    REQUIRE(results.size() == 2);
    check_elements(results.get<float>(0), sums);
    check_elements(results.get<int32_t>(1), [](int64_t i) { return i < 2; });
    Array<float> own({4});
    Array<float> scratch({3});
    CHECK(run(way, provided, own, x, scratch, -1, Array<int32_t>({4})).size() == 0);
    check_elements(own, sums);
    CHECK(scratch[2] == 6);
  });
}

TEST_CASE("the C++ compiler knows a kernel's signature, and a tile's rank, type, extents and bytes") {
  using Signature = decltype(mixed_constants);
  STATIC_REQUIRE(Signature::parameter_count == 3);
  STATIC_REQUIRE(std::same_as<Signature::Parameter<2>::ElementT, float>);
  STATIC_REQUIRE(Signature::Parameter<2>::extents == std::array<int64_t, 2>{16, -1});
  STATIC_REQUIRE(Shared<half, 64, 32>::rank == 2);
  STATIC_REQUIRE(Shared<half, 64, 32>::bytes == 4096);
  STATIC_REQUIRE(Shared<int4_t, 64, 32>::bytes == 1024);
  STATIC_REQUIRE(Fragment<float, N>::bytes == -1);
}

TILE_KERNEL(hoards, Tensor<float, N, 128> X) {
  for (auto block : Kernel(1, threads(K))) {
    Fragment<float, N, 128> big{"big"};
    Fragment<float, 128> small{"small"};
    copy(X(0, All), small);
    copy(X, big);
    X(0, 0) = 0;
    for (auto [i, j] : Parallel(N, 128)) X(i, j) = big(i, j) * small(j);
  }
}

TEST_CASE("too many threads or registers is an error with the amount, the limit and the largest tiles") {
  check_contains(error_of([] { specialize(hoards, N = 8, K = 1025); }),
                 {line_of(hoards, "Kernel("), "threads must be from 1 to 1024, but is 1025"});
  check_contains(error_of([] { compile_kernel_source(hoards, "cuda", N = 1024, K = 256); }),
                 {"needs 131200 registers", "a block has 65536",
                  "`big` from " + line_of(hoards, "big{") + " (131072 registers), `small`"});
  check_contains(lower(specialize(hoards, N = 128, K = 32), "cuda").report(), {"fragments spill to memory"});
  check_contains(error_of([] { specialize(hoards, N = 1 << 22, K = 32); }), {"`big` has over 268435456 elements"});
}

TEST_CASE("a kernel beyond the stated limits is refused, and one within them lowers") {
  const auto endless = [](const Row& x) {
    for (;;) x(0) = 1;
  };
  check_contains(misuse(endless), {line(-2), "over 100000 statements", "Use Serial"});
  check_contains(misuse([](const Row& x) { nest(x, 100'000); }), {"nested over 64 deep"});
  const auto deep = [](const Row& x) {
    for (std::vector<Value<float>> sums{x(0)};;) sums.push_back(sums.back() + 1);
  };
  check_contains(misuse(deep), {"nested over 2000 deep", "Var"});

  const auto within = [](const Row& x) {
    nest(x, 63);
    std::vector<Value<float>> sums{x(0)};
    while (sums.size() < 900) sums.push_back(sums.back() + 1);
    x(1) = sums.back();
    for (auto i : Unroll(1'000'000)) x(2) += 1;
  };
  CHECK(compile_kernel_source(kernel_of(within), "cuda").size() < 40'000);
  CHECK(occurrences(compile_kernel_source(kernel_of(within), "cuda"), "#pragma unroll") == 0);
  Array<float> x({8});
  jit(kernel_of(within), "c")(x);
  CHECK(std::vector(x.begin(), x.begin() + 3) == std::vector<float>{1, 900, 1e6});
}

TEST_CASE("a tensor's dynamic extents are declared before its strides, whichever compiler traces it") {
  const auto body = [](StridedTensor<float, Shape<M>, Strides<Dyn<"step">{}>> x) {
    for (auto block : Kernel(1)) x(0) = 1;
  };
  const std::string script = Module(prim_func("stepped", +body, {"X"})).script();
  REQUIRE(script.find("dyn step") != std::string::npos);
  CHECK(script.find("dyn M") < script.find("dyn step"));
}
