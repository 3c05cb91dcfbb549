// Two things that kernels over quantised weights and paged caches need of CUDA's code.
#include "../testing.hpp"
#include "tile/passes/bind_target.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"width"> width;

template <bool reads_along>
void look_up(Tensor<int32_t, 2, width> Table, Tensor<float, 4, 64> X, Tensor<float, 2, 64> Y) {
  for (auto b : Kernel(2)) {
    const Index first = Table(b, 0);
    for (auto j : Parallel(64)) Y(b, j) = X(first, j) + X(reads_along ? Table(b, j) : Table(b, j / 16), j);
  }
}

TILE_KERNEL(nibble_floats, Tensor<uint32_t, 64> Words, Tensor<float, 64> Y) {
  for (auto block : Kernel(1))
    for (auto i : Parallel(64)) Y(i) = bit_cast<float>((Words(i) & 0xf0U) | 0x49000000U) - 0x1p19F;
}

}  // namespace

TEST_CASE("a table that is only looked up may have any width in the fast code") {
  const auto assumptions = [](auto body) {
    const Module module = specialize(prim_func("look_up", body, {"Table", "X", "Y"}));
    detail::Capabilities gpu{};
    gpu.has_fast_variant = true;
    return detail::BindTarget::run(detail::ir_of(module), "cuda -arch=sm_90", gpu).assumptions.size();
  };
  CHECK(assumptions(look_up<false>) == 1);  // the range of `width`
  CHECK(assumptions(look_up<true>) == 2);
}

TEST_CASE("a mask and the bits that are set after it are one instruction", "[ways]") {
  check_contains(compile_kernel_source(nibble_floats, "cuda -arch=sm_90"), {"lop3.b32"});
  const auto words = array_of<uint32_t>({64}, [](int64_t i) { return i * 0x03f1e2d7; });
  on_every_way([&](const Way& way) {
    auto y = filled<float>({64}, NAN);
    run(way, nibble_floats, words, y);
    check_elements(y, [&](int64_t i) { return words[i] >> 4U & 15U; });
  });
}
