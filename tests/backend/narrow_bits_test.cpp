// The bits of a float that was just rounded to 16, which ptxas is tempted to treat as a number.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

TILE_KERNEL(low_bytes, Tensor<float, 32> X, Tensor<uint8_t, 2, 32> Y) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(32)) {
      Y(0, i) = cast<uint8_t>(bit_cast<uint16_t>(cast<half>(X(i))));
      Y(1, i) = cast<uint8_t>(bit_cast<int16_t>(cast<bfloat16>(X(i))));
    }
  }
}

TEST_CASE("the low byte of a rounded float is its bits, and not its value", "[ways]") {
  check_contains(compile_kernel_source(low_bytes, "cuda"), {"mov.b32 %0, {%1, 0}"});
  on_every_way([](const Way& way) {
    auto x = counting<float>({32}, 128);
    Array<uint8_t> y({2, 32});
    run(way, low_bytes, x, y);
    // From 128 up, a half counts in eighths and a bfloat16 in ones.
    check_elements(y, [](int64_t i) { return i < 32 ? 8 * i : i - 32; });
  });
}
