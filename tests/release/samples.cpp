// Between them these use all of script format 1. Do not edit them: a tuning record is found by its kernel's text.
#include "samples.hpp"

#include <bit>
#include <cmath>

namespace release {
namespace {

using namespace tile;

constexpr Dyn<"n"> n;
constexpr Dyn<"pitch"> pitch;
constexpr Const<"width"> width{256};
constexpr Const<"offset", float> offset{0.5F};

/// Integers from -3 to 3, whose products and sums are exact.
template <ElementType T>
Array<T> input(const Dims& shape, uint32_t seed) {
  Array<T> array(shape);
  for (int64_t i = 0; i < array.size(); ++i) {
    seed = seed * 1664525 + 1013904223;
    array[i] = static_cast<T>(static_cast<int>((seed >> 16) % 7) - 3);
  }
  return array;
}

template <ElementType T, std::invocable<int64_t> Expected>
void expect(const Array<T>& actual, const Expected& expected, double tolerance = 0) {
  for (int64_t i = 0; i < actual.size(); ++i) {
    const auto got = static_cast<double>(actual[i]);
    const auto wanted = static_cast<double>(expected(i));
    if (!(std::abs(got - wanted) <= tolerance * std::abs(wanted)))
      throw Error(fmt::format("element {} is {} instead of {}", i, got, wanted));
  }
}

template <std::invocable<int64_t> Term>
double sum(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t k = 0; k < count; ++k) total += static_cast<double>(term(k));
  return total;
}

/// Element `index` of A * B^T.
template <ElementType T>
double product(const Array<T>& a, const Array<T>& b, int64_t index) {
  const int64_t columns = b.shape()[0];
  const int64_t depth = b.shape()[1];
  return sum(depth, [&](int64_t k) { return float(a[index / columns * depth + k]) * b[index % columns * depth + k]; });
}

void axpy(Scalar<float> a, StridedTensor<float, Shape<2, n>, Strides<pitch, 1>> X, Output<float, 2, n> Y) {
  require(n > 0);
  for (auto [x, y] : Kernel(ceildiv(n, width), 2, threads(64), dependent_launch,
                            backend_config(R"({"cuda": {"nvrtc": ["-lineinfo"]}})"))) {
    use_swizzle(2, SwizzleOrder::Column);
    annotate_min_blocks_per_sm(2);
    annotate_l2_hit_ratio(X, 0.5);
    for (auto i : Parallel(width)) Y(y, x * width + i) = a * X(y, x * width + i) + offset;
  }
}
void check_axpy(const Run& run) {
  const auto x = input<float>({2, 320}, 1);
  Array<float> y({2, 300});
  run(Arguments::of(3.0F, View{x.data(), {2, 300}, {320, 1}}, y));
  expect(y, [&](int64_t i) { return 3 * x[i / 300 * 320 + i % 300] + 0.5; });
}

void collatz(Tensor<int64_t, 4, 16> Starts, Tensor<int32_t, 4, 16> Steps) {
  for ([[maybe_unused]] auto block : Kernel(min(sm_count(), 2), threads(32))) {
    for (auto [row, column] : Persistent(4, 2, group(2))) {
      for (auto j : Parallel(8)) {
        Var<int64_t> value = Starts(row, column * 8 + j) + 10;
        Var<int32_t> steps = 0;
        While([&] { return value != 1; },
              [&] {
                If(
                    value % 2 == 0, [&] { value /= 2; }, [&] { value = 3 * value + 1; });
                ++steps;
                If(steps == 15, [&] { Break(); });
              });
        Steps(row, column * 8 + j) = steps;
      }
    }
  }
}
void check_collatz(const Run& run) {
  const auto starts = input<int64_t>({4, 16}, 2);
  Array<int32_t> steps({4, 16});
  run(Arguments::of(starts, steps));
  expect(steps, [&](int64_t i) {
    int count = 0;
    for (int64_t value = starts[i] + 10; value != 1 && count < 15; ++count)
      value = value % 2 == 0 ? value / 2 : 3 * value + 1;
    return count;
  });
}

void grid_steps(Tensor<int32_t, 2, 32> X, Workspace<int32_t, 2> Parts, Tensor<int32_t, 4> Y) {
  annotate_restrict_buffers(X, Y);
  for (auto block : Kernel(2, threads(32))) {
    Parts(block) = reduce_sum(X(block, All));
    sync_grid();
    Y(block) = Parts(1 - block);
  }
  for (auto block : Kernel(3, threads(32))) {
    If(block == 2, [&] { Return(); });
    const auto before = atomic_add(Y(2), 1, MemoryOrder::AcquireRelease);
    device_assert(before >= 0, "a \"count\" is negative");
    If(before < 0, [&] { print("never", Parts); });
    atomic_exchange(Y(3), 7);
  }
}
void check_grid_steps(const Run& run) {
  const auto x = input<int32_t>({2, 32}, 3);
  Array<int32_t> parts({2});
  Array<int32_t> y({4});
  run(Arguments::of(x, parts, y));
  expect(y, [&](int64_t i) {
    return i < 2 ? sum(32, [&](int64_t k) { return x[(1 - i) * 32 + k]; }) : i == 2 ? 2 : 7;
  });
}

void warps(Tensor<int32_t, 64> X, Tensor<int32_t, 3, 64> Y) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(64))) {
    const Shared<int32_t, 64> held{"held"};
    for (auto t : Threads()) {
      const Local<int32_t, 2> pair;
      for (auto k : Unroll(2)) pair(k) = X(t) + cast<int32_t>(k);
      held(t) = shuffle_xor(pair(0), 1);
      sync_threads();
      Y(0, t) = held(63 - t);
      Y(1, t) = shuffle(pair(1), 5);
      Y(2, t) = popcount(ballot(pair(0) > 0));
    }
  }
}
void check_warps(const Run& run) {
  const auto x = input<int32_t>({64}, 4);
  Array<int32_t> y({3, 64});
  run(Arguments::of(x, y));
  expect(y, [&](int64_t i) -> double {
    const int64_t first = i % 64 / 32 * 32;
    if (i < 128) return i < 64 ? x[(63 - i) ^ 1] : x[first + 5] + 1;
    return sum(32, [&](int64_t k) { return x[first + k] > 0; });
  });
}

void folds(Tensor<float, 4, n> X, Tensor<float, 4> Totals, Tensor<float, 4, 32> Tails) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(32))) {
    const Fragment<float, 4, 32> x{"x"};
    const Shared<float, 4, 32> tails{"tails"};
    const Reducer<float, 4> total{"total"};
    clear(total);
    for (auto k : Serial(2)) {
      copy(X(0, k * 32), x, pad(1));
      reduce_sum<1>(x, total, accumulate);
    }
    copy(total, Totals);
    cumsum<1>(x, tails, reversed);
    atomic_add(Tails, tails);
  }
}
void check_folds(const Run& run) {
  const auto x = input<float>({4, 40}, 5);
  Array<float> totals({4});
  Array<float> tails({4, 32});
  run(Arguments::of(x, totals, tails));
  const auto rest = [&](int64_t row, int64_t first) {
    return sum(64 - first, [&](int64_t k) { return first + k < 40 ? x[row * 40 + first + k] : 1; });
  };
  expect(totals, [&](int64_t i) { return rest(i, 0); });
  expect(tails, [&](int64_t i) { return rest(i / 32, 32 + i % 32); });
}

void views(Tensor<half, 8, 16> Table, Tensor<int32_t, 8> Ids, Tensor<uint4_t, 8, 16> Nibbles, Tensor<half, 8, 16> Y) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(32))) {
    const Shared<half, 8, 16> a{"a"};
    const Shared<half, 8, 16> b{"b"};
    const Shared<half, 8, 16> c{"c"};
    const Fragment<half, 8, 16> d{"d"};
    annotate_layout(a, swizzled_layout());
    annotate_layout(b, padded_layout(8));
    annotate_layout(c, shared_layout([](Index i, Index j) { return j * 8 + i; }));
    annotate_layout(d, fragment_layout([](Index i, Index j) { return std::pair(i * 4 + j / 4, j % 4); }));
    copy(Table(Gather(Ids), All), a);
    copy(window<0>(Table, 2, Ids(0) + 4)(0, 0), b);
    copy(Nibbles, c);
    for (auto [i, j] : Parallel(8, 16)) d(i, j) = a(i, j) + b(i, j) + c(i, j);
    copy(d, Y);
  }
}
void check_views(const Run& run) {
  const auto table = input<half>({8, 16}, 6);
  const auto ids = input<int32_t>({8}, 7);
  Array<uint4_t> nibbles({8, 16});
  for (int i = 0; i < 128; ++i) nibbles.set(i, uint4_t(i % 13));
  Array<half> y({8, 16});
  run(Arguments::of(table, ids, nibbles, y));
  const auto at = [&](int64_t row, int64_t j) { return row >= 0 && row < 8 ? float(table[row * 16 + j]) : 0; };
  expect(y, [&](int64_t i) {
    return at(ids[i / 16], i % 16) + (i / 16 < ids[0] + 4 ? at(2 + i / 16, i % 16) : 0) + static_cast<float>(i % 13);
  });
}

void clustered(Tensor<half, 256, 128> A, Tensor<half, 64, 128> B, Tensor<half, 256, 64> C) {
  for ([[maybe_unused]] auto block : Kernel(2, threads(256), cluster(2), ping_pong())) {
    const Shared<half, 64, 32> a{"a"};
    const Shared<half, 64, 32> b{"b"};
    const Fragment<float, 64, 64> acc{"acc"};
    for (auto [i, j] : Persistent(4, 1)) {
      clear(acc);
      for (auto k : Pipelined(4, stages(3))) {
        copy(A(i * 64, k * 32), a, evict_first);
        copy(B(j * 64, k * 32), b, evict_last);
        gemm(a, b, acc, transpose_b);
      }
      copy(acc, C(i * 64, j * 64));
    }
  }
}
void check_clustered(const Run& run) {
  const auto a = input<half>({256, 128}, 8);
  const auto b = input<half>({64, 128}, 9);
  Array<half> c({256, 64});
  run(Arguments::of(a, b, c));
  expect(c, [&](int64_t i) { return product(a, b, i); });
}

void scheduled(Tensor<bfloat16, 48, 64> A, Tensor<bfloat16, 48, 32> B, Tensor<float, 64, 32> C,
               Tensor<float, 1> Total) {
  for ([[maybe_unused]] auto block : Kernel(1)) {
    const Shared<bfloat16, 16, 64> a{"a"};
    const Shared<bfloat16, 16, 32> b{"b"};
    const Fragment<float, 64, 32> acc{"acc"};
    annotate_ws_schedule({
        .warps = 8,
        .roles = {{"loader", 0, 4, 40}, {"math", 4, 8, 232}},
        .pipelines = {{"ring", 2, {a, b}}},
        .scopes = {{ws_root, {{"loader", {"loop"}}, {"math", {"clear", "loop", "store", "total"}}}},
                   {"loop",
                    {{"loader", {ws_acquire("ring"), "a", "b", ws_commit("ring")}},
                     {"math", {ws_wait("ring"), "gemm", ws_release("ring", 1)}}}}},
    });
    clear(acc, ws_id("clear"));
    for (auto k : Serial(3, ws_id("loop"))) {
      copy(A(k * 16, 0), a, ws_id("a"));
      copy(B(k * 16, 0), b, ws_id("b"));
      gemm(a, b, acc, transpose_a, WarpPolicy::SplitRows, ws_id("gemm"));
    }
    atomic_add(C, acc, ws_id("store"));
    ws_op("total", [&] { Total(0) = reduce_sum(acc); });
  }
}
void check_scheduled(const Run& run) {
  const auto a = input<bfloat16>({48, 64}, 10);
  const auto b = input<bfloat16>({48, 32}, 11);
  Array<float> c({64, 32});
  Array<float> total({1});
  run(Arguments::of(a, b, c, total));
  expect(c, [&](int64_t i) { return sum(48, [&](int64_t k) { return a[k * 64 + i / 32] * b[k * 32 + i % 32]; }); });
  expect(total, [&](int64_t) { return sum(c.size(), [&](int64_t i) { return c[i]; }); });
}

void chained(Tensor<half, 128, 16> Q, Tensor<half, 48, 16> K, Tensor<float, 128, 16> O, Tensor<float, 128> Sums) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(256))) {
    const Shared<half, 128, 16> q{"q"};
    const Shared<half, 16, 16> k{"k"};
    const Shared<half, 16, 16> v{"v"};
    const Fragment<float, 128, 16> scores{"scores"};
    const Fragment<half, 128, 16> kept{"kept"};
    const Fragment<float, 128, 16> acc{"acc"};
    const Fragment<float, 128> sums{"sums"};
    const Shared<float, 128> turned{"turned"};
    copy(Q, q);
    clear(sums);
    clear(acc);
    for (auto step : Pipelined(3)) {
      copy(K(step * 16, 0), k);
      copy(K(step * 16, 0), v);
      gemm(q, k, scores, transpose_b, clear_accum);
      for (auto [i, j] : Parallel(128, 16)) scores(i, j) = max(scores(i, j), 0);
      reduce_sum<1>(scores, sums, accumulate);
      copy(scores, kept);
      gemm(kept, v, acc);
    }
    copy(acc, O);
    copy(sums, turned);
    for (auto i : Parallel(128)) Sums(i) = turned(127 - i);
  }
}
void check_chained(const Run& run) {
  const auto q = input<half>({128, 16}, 12);
  const auto k = input<half>({48, 16}, 13);
  Array<float> o({128, 16});
  Array<float> sums({128});
  run(Arguments::of(q, k, o, sums));
  const auto score = [&](int64_t row, int64_t j) { return std::max(product(q, k, row * 48 + j), 0.0); };
  expect(sums, [&](int64_t i) { return sum(48, [&](int64_t j) { return score(127 - i, j); }); });
  expect(o, [&](int64_t i) { return sum(48, [&](int64_t j) { return score(i / 16, j) * k[j * 16 + i % 16]; }); });
}

void narrow(Tensor<float8_e4m3, 16, 32> A, Tensor<float8_e4m3, 16, 32> B, Tensor<float, 16, 16> C) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(64))) {
    const Shared<float8_e4m3, 16, 32> a{"a"};
    const Shared<float8_e4m3, 16, 32> b{"b"};
    const Shared<float, 16, 32> wide{"wide"};
    const Fragment<float, 16, 16> acc{"acc"};
    copy(A, wide);
    copy(A, a);
    copy(B, b);
    gemm(a, b, acc, transpose_b, clear_accum, fast_accum, WarpPolicy::SplitColumns);
    gemm(wide, wide, acc, transpose_b, tf32);
    copy(acc, C);
  }
}
void check_narrow(const Run& run) {
  const auto a = input<float8_e4m3>({16, 32}, 14);
  const auto b = input<float8_e4m3>({16, 32}, 15);
  Array<float> c({16, 16});
  run(Arguments::of(a, b, c));
  expect(c, [&](int64_t i) { return product(a, b, i) + product(a, a, i); });
}

void unpack(Tensor<uint32_t, 16, 2> Words, Tensor<half, 8, 16> X, Tensor<float, 16, 8> Y) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(32))) {
    const Shared<uint32_t, 16, 2> words{"words"};
    const Shared<half, 8, 16> x{"x"};
    const Fragment<half, 16, 16> w{"w"};
    const Fragment<float, 16, 8> acc{"acc"};
    copy(Words, words);
    copy(X, x);
    for (auto [i, k] : Parallel(16, 16))
      w(i, k) = cast<int32_t>(words(i, k / 8) >> cast<uint32_t>(k % 2 * 16 + k % 8 / 2 * 4) & 15U) - 8;
    gemm(w, x, acc, transpose_b, clear_accum);
    atomic_add(Y, acc);
  }
}
void check_unpack(const Run& run) {
  Array<uint32_t> words({16, 2});
  for (uint32_t i = 0; i < 32; ++i) words[i] = i * 2654435761U;
  const auto x = input<half>({8, 16}, 16);
  Array<float> y({16, 8});
  run(Arguments::of(words, x, y));
  const auto weight = [&](int64_t row, int64_t k) {
    return static_cast<double>(words[row * 2 + k / 8] >> (k % 2 * 16 + k % 8 / 2 * 4) & 15) - 8;
  };
  expect(y, [&](int64_t i) { return sum(16, [&](int64_t k) { return weight(i / 8, k) * x[i % 8 * 16 + k]; }); });
}

void spread_row(Tensor<bfloat16, 512> X, Tensor<bfloat16, 512> Y) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(32), spread(2))) {
    const Fragment<bfloat16, 1, 512> x{"x"};
    const Fragment<float, 1> peak{"peak"};
    const Fragment<double, 1> total{"total"};
    copy(reshape<1, 512>(X), x);
    reduce_sum<1>(x, total);
    reduce_max<1>(x, peak);
    for (auto [i, j] : Parallel(1, 512)) Y(j) = x(i, j) - peak(i) + total(i);
  }
}
void check_spread_row(const Run& run) {
  auto x = input<bfloat16>({512}, 17);
  x[400] = bfloat16(9);
  Array<bfloat16> y({512});
  run(Arguments::of(x, y));
  expect(y, [&](int64_t i) { return x[i] - 9 + sum(512, [&](int64_t k) { return x[k]; }); });
}

constexpr DeviceFunction<int32_t(int32_t)> twice{.name = "twice",
                                                 .cuda = "__device__ int twice(int x) { return 2 * x; }",
                                                 .c = "static int twice(int x) { return 2 * x; }",
                                                 .host = [](int32_t x) { return 2 * x; }};

void calls(Tensor<int32_t, 32> X, Tensor<int32_t, 32> Y) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(32)))
    for (auto i : Parallel(32)) Y(i) = twice(X(i));
}
void check_calls(const Run& run) {
  const auto x = input<int32_t>({32}, 18);
  Array<int32_t> y({32});
  run(Arguments::of(x, y));
  expect(y, [&](int64_t i) { return 2 * x[i]; });
}

/// With a kernel's values these are tile's functions, and with numbers the standard library's.
template <class Number, class Take>
void each_function(const Number& x, const Take& take) {
  using namespace std;
  for (const Number& value : initializer_list<Number>{
           exp(x),       exp2(x),        log(x),          log2(x),         sqrt(x),   tanh(x),   erf(x),
           sin(x),       cos(x),         floor(x),        ceil(x),         round(x),  trunc(x),  rint(x),
           tan(x),       asin(x),        acos(x),         atan(x),         sinh(x),   cosh(x),   asinh(x),
           atanh(x),     expm1(x),       log1p(x),        log10(x),        cbrt(x),   erfc(x),   acosh(x + 1),
           atan2(x, -x), fmod(x + 2, x), hypot(x, x + 1), copysign(x, -x), pow(x, x), abs(x - 1)})
    take(value);
}

void scalars(Scalar<float> x, Scalar<int32_t> k, Tensor<float, 34> F, Tensor<float, 5> Fast, Tensor<int64_t, 17> I) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(32))) {
    int place = 0;
    each_function<Value<float>>(x, [&](const Value<float>& value) { F(place++) = value; });
    place = 0;
    for (const auto& value : {fast_exp2(x), fast_log2(x), fast_tanh(x), fast_reciprocal(x), rsqrt(x)})
      Fast(place++) = value;
    place = 0;
    const auto put = [&](const auto&... values) { ((I(place++) = cast<int64_t>(values)), ...); };
    put(floordiv(k, 4), floormod(k, 4), ceildiv(k, 4), (k | 16) ^ ~k, leading_zeros(-k << 2), dp4a(k, 0x01010102, 0));
    put(select(!(k < 0) || (k <= -7 && x != 0), 1, 2), bit_cast<int32_t>(x), cast<bool>(k), cast<int8_t>(k * 20));
    put(cast<uint8_t>(k), cast<int16_t>(k), cast<uint16_t>(k), cast<uint64_t>(k) >> 60, cast<double>(k) / 2);
    put(cast<float8_e5m2>(k - 8), select(k > 0, half::from_bits(0x7e01), cast<half>(k)));
  }
}
void check_scalars(const Run& run) {
  Array<float> f({34});
  Array<float> fast({5});
  Array<int64_t> integers({17});
  run(Arguments::of(0.75F, -7, f, fast, integers));
  std::vector<double> exact;
  each_function(0.75, [&](double value) { exact.push_back(value); });
  // The largest errors that the language allows these: 5 ulp, and for fast_tanh 2^-11.
  expect(
      f, [&](int64_t i) { return exact.at(i); }, 5 * 0x1p-23);
  exact = {std::exp2(0.75), std::log2(0.75), std::tanh(0.75), 1 / 0.75, 1 / std::sqrt(0.75)};
  expect(
      fast, [&](int64_t i) { return exact.at(i); }, 0x1p-11);
  exact = {-2, 1, -1, -1, 27, -17, 1, 0x3f400000, 1, 116, 249, -7, 65529, 15, -3, -16, -7};
  expect(integers, [&](int64_t i) { return exact.at(i); });
}

}  // namespace

const std::vector<Sample>& samples() {
  static const std::vector<Sample> all{{prim_func("axpy", axpy, {"a", "X", "Y"}), check_axpy},
                                       {prim_func("collatz", collatz, {"Starts", "Stéps"}), check_collatz},
                                       {prim_func("grid_steps", grid_steps, {"X", "Parts", "Y"}), check_grid_steps},
                                       {prim_func("warps", warps, {"X", "Y"}), check_warps, Sample::Warps},
                                       {prim_func("folds", folds, {"X", "Totals", "Tails"}), check_folds},
                                       {prim_func("views", views, {"Table", "Ids", "Nibbles", "Y"}), check_views},
                                       {prim_func("clustered", clustered, {"A", "B", "C"}), check_clustered},
                                       {prim_func("scheduled", scheduled, {"A", "B", "C", "Total"}), check_scheduled},
                                       {prim_func("chained", chained, {"Q", "K", "O", "Sums"}), check_chained},
                                       {prim_func("narrow", narrow, {"A", "B", "C"}), check_narrow},
                                       {prim_func("unpack", unpack, {"Words", "X", "Y"}), check_unpack},
                                       {prim_func("spread_row", spread_row, {"X", "Y"}), check_spread_row},
                                       {prim_func("calls", calls, {"X", "Y"}), check_calls, Sample::Compiler},
                                       {prim_func("scalars", scalars, {"x", "k", "F", "Fast", "I"}), check_scalars}};
  return all;
}

TuningSpace tuning_space(const Sample& sample, const std::string& records) {
  TuningSpace space{.records = records};
  if (sample.kernel.name() == "axpy") space.choices = {{width = 16, width = 64, width = 128}, {offset = 0.5F}};
  return space;
}

}  // namespace release
