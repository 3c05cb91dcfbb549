#include <numeric>

#include "documented.hpp"

namespace release {
namespace {

using namespace tile;

constexpr Const<"N"> N;

template <class T>
void zero(Tensor<T, N> X) {
  for (auto block : Kernel(ceildiv(N, 8))) clear(X(Slice(block * 8, 8)));
}
TILE_REGISTER(prim_func("zero_half", zero<half>, {"X"}));

TILE_KERNEL(reductions, Tensor<int32_t, 4> X, Output<int32_t, 22> Y) {
  for ([[maybe_unused]] auto [x, y, z] : Kernel(1, 1, 1, ping_pong(false), cluster(1, 1, 1))) {
    use_swizzle(2, SwizzleOrder::Row, false);
    const Fragment<int32_t, 4> held;
    copy(X, held);
    int place = 0;
    const auto put = [&](const auto& value) { Y(place++) = value; };
    put(reduce_max(held));
    put(reduce_min(held));
    put(reduce_abssum(held));
    put(reduce_absmax(held));
    put(reduce_bitand(held));
    put(reduce_bitor(held));
    put(reduce_bitxor(held));
    put(reduce_argmax(held));
    put(reduce_argmin(held));
    reduce_argmax<0>(held, Y(Slice(9, 1)));
    cummax<0>(held, Y(Slice(10, 4)));
    cummin<0>(held, Y(Slice(14, 4)), reversed);
    fill(Y(Slice(18, 4)), 6);
  }
}

static_assert(decltype(reductions)::parameter_count == 2 && decltype(reductions)::Parameter<1>::rank == 1);
static_assert(Shared<half, 64, 32>::bytes == 4096 && Shared<half, 64, 32>::extents[1] == 32);
static_assert(std::same_as<Tensor<int4_t, N>::ElementT, int4_t> && Tensor<float, N>::extents[0] == -1);

TILE_KERNEL(atomics, Output<int32_t, 8> Y) {
  for ([[maybe_unused]] auto block : Kernel(1)) {
    atomic_add(Y, 6);
    atomic_max(Y(0), 9, MemoryOrder::Relaxed);
    atomic_min(Y(1), 2);
    atomic_and(Y(2), 3);
    atomic_or(Y(3), 1);
    atomic_xor(Y(4), 2);
    atomic_store(Y(5), atomic_load(Y(0), MemoryOrder::Acquire) + 1, MemoryOrder::Release);
    atomic_max(Y(Slice(6, 2)), 8);
  }
}

TILE_KERNEL(numbers, Scalar<float> x, Output<float, 9> Y) {
  for ([[maybe_unused]] auto block : Kernel(1)) {
    Y(0) = clamp(x + 5, -1, 2);
    Y(1) = sigmoid(x);
    Y(2) = fast_exp(x);
    Y(3) = round(fast_log(x + 1));
    Y(4) = isnan(sqrt(x - 1));
    Y(5) = isinf(x + infinity<float>);
    Y(6) = isfinite(x);
    Var<int32_t> total = 0;
    for (const Index i : Serial(1, 6, 2)) total += cast<int32_t>(i);
    for (const Index i : Unroll(2, 4)) total *= cast<int32_t>(i);
    for (const Index i : Pipelined(0, 4, 3)) total -= cast<int32_t>(i);
    Y(7) = total;
    Y(8) = dp4a(cast<uint32_t>(x) + 0xff01U, 0x0102U, 3U);
    device_assert(total > 0);
    If(total < 0, [&] {
      print("never");
      print(total);
      print("never", total);
      print(Y);
    });
  }
}

TILE_KERNEL(lanes, Output<int32_t, 4> Y) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(32))) {
    for (auto t : Threads()) {
      const Value<int32_t> lane = cast<int32_t>(t);
      const auto below = shuffle_up(lane, 2);
      const auto above = shuffle_down(lane, 3);
      const auto any = vote_any(t == 9);
      const auto all = vote_all(t == 9);
      If(t == 5, [&] {
        Y(0) = below;
        Y(1) = above;
        Y(2) = any;
        Y(3) = all;
      });
    }
  }
}

TILE_KERNEL(pictures, Tensor<int16_t, 1, 2, 2, 1> Images, Output<int16_t, 4, 1> Patch, Output<int16_t, 2, 2> Turned,
            Output<int32_t, 3> Words) {
  annotate_safe_value(Images, -1);
  for ([[maybe_unused]] auto block : Kernel(1)) {
    transpose(im2col(Images, 2, 2, 1, 0, 1), Patch);
    const Shared<int16_t, 2, 2> square;
    copy(Images(0, All, All, 0), square);
    transpose(square, Turned);
    copy(view<int32_t>(reshape<4>(Images)), Words(Slice(0, 2)));
    Words(2) = Images(0, 2, 0, 0);
  }
}

TILE_KERNEL(late_steps, Tensor<half, 64, 64> A, Output<float, 64, 64> C) {
  for ([[maybe_unused]] auto block : Kernel(1)) {
    const Shared<half, 64, 32> a;
    const Fragment<float, 64, 64> acc;
    annotate_layout(a, swizzled_layout(64));
    annotate_ws_schedule({
        .warps = 5,
        .roles = {{.name = "math", .first_warp = 0, .end_warp = 4, .registers = 0}, {"loader", 4, 5}},
        .pipelines = {{"ring", 3, {a}}},
        .scopes = {{.id = ws_root, .sequences = {{"loader", {"loop"}}, {"math", {"clear", "loop", "store"}}}},
                   {"loop",
                    {{"loader", {ws_acquire("ring"), "a", ws_commit("ring")}},
                     {"math", {ws_wait("ring", 1), {"gemm", 1}, ws_release("ring", 1)}}}}},
    });
    clear(acc, ws_id("clear"));
    for (auto k : Serial(2, ws_id("loop"))) {
      copy(A(0, k * 32), a, ws_id("a"));
      gemm(a, a, acc, transpose_b, ws_id("gemm"));
    }
    copy(acc, C, ws_id("store"));
  }
}

}  // namespace

void use_the_language() {
  Array<half> ones({64, 64});
  std::fill(ones.begin(), ones.end(), tile::half(1));
  const Array<float> products = simulate(late_steps, "cuda -arch=sm_90", ones);
  expect(std::count(products.begin(), products.end(), 64.0F) == 4096);
  interpret(find_kernel("zero_half"), View{ones.data(), {3}});
  expect(ones[2] == 0 && ones[3] == 1);

  const std::vector<int32_t> x{3, -9, 7, 5};
  expect_elements<int32_t>(interpret(reductions, x),
                           {7, -9, 24, 9, 1, -9, -10, 2, 1, 2, 3, 3, 7, 7, -9, -9, 5, 5, 6, 6, 6, 6});
  expect_elements<int32_t>(interpret(atomics), {9, 2, 2, 7, 4, 10, 8, 8});
  expect_elements<float>(interpret(numbers, 0.0F), {2, 0.5, 1, 0, 1, 1, 1, 51, 260});
  expect_elements<int32_t>(simulate(lanes, "cuda"), {3, 8, 1, 0});

  Array<int16_t> images({1, 2, 2, 1});
  std::iota(images.begin(), images.end(), int16_t{1});
  const Outputs outputs = interpret(pictures, images);
  expect_elements(outputs.get<int16_t>(0), {1, 2, 3, 4});
  expect_elements(outputs.get<int16_t>(1), {1, 3, 2, 4});
  expect_elements(outputs.get<int32_t>(2), {0x20001, 0x40003, -1});
}

}  // namespace release
