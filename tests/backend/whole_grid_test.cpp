// What the compiler does with the plain grid of a first draft: panels, blocks that stay, and deeper rings.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Dyn<"N"> N;
constexpr Dyn<"parts"> parts;
constexpr int plain = 0;
constexpr int row_panels = 1;
constexpr int triangular = 2;

// Each of the parts has 32 of the depth. The reduction leaves no registers for a second block.
template <int form>
void centred_products(Tensor<half, parts, M, 32> A, Tensor<half, parts, N, 32> B, Tensor<half, parts, M, N> C) {
  for (auto [bx, by, part] : Kernel(ceildiv(N, 128), ceildiv(M, 128), parts, threads(256))) {
    Shared<half, 128, 16> a;
    Shared<half, 128, 16> b;
    Fragment<float, 128, 128> acc;
    Fragment<float, 128> peak;
    if constexpr (form == row_panels) use_swizzle(2);
    clear(acc);
    for (auto k : Pipelined(form == triangular ? Index(min(by + 1, 2)) : Index(2), stages(2))) {
      copy(A(part, All, All)(by * 128, k * 16), a);
      copy(B(part, All, All)(bx * 128, k * 16), b);
      gemm(a, b, acc, transpose_b);
    }
    reduce_absmax<1>(acc, peak);
    for (auto [i, j] : Parallel(128, 128)) C(part, by * 128 + i, bx * 128 + j) = acc(i, j) - peak(i);
  }
}

PrimFunc kernel_of(int kind) {
  const std::array bodies{centred_products<plain>, centred_products<row_panels>, centred_products<triangular>};
  return prim_func("centred_products", bodies.at(kind), {"A", "B", "C"});
}

std::string report_of(int kind) { return lower(specialize(kernel_of(kind)), "cuda -arch=sm_90").report(); }

}  // namespace

TEST_CASE("blocks that stay take every tile of their grid once", "[ways]") {
  constexpr int64_t rows = 260;  // two panels of rows, the second short
  constexpr int64_t columns = 136;
  const auto a = small_integers<half>({2, rows, 32}, 1);
  const auto b = small_integers<half>({2, columns, 32}, 2);
  for (const int kind : {plain, row_panels, triangular}) {
    const auto product = [&](int64_t row, int64_t column) {
      float sum = 0;
      for (int64_t k = 0; k < (kind == triangular && row % rows < 128 ? 16 : 32); ++k)
        sum += a[row * 32 + k] * b[(row / rows * columns + column) * 32 + k];
      return sum;
    };
    std::vector<float> peaks(2 * rows * 2);
    for (int64_t at = 0; at < 2 * rows * columns; ++at) {
      float& peak = peaks[at / columns * 2 + at % columns / 128];
      peak = std::max(peak, std::abs(product(at / columns, at % columns)));
    }
    on_every_way([&](const Way& way) {
      auto c = filled<half>({2, rows, columns}, NAN);
      run(way, kernel_of(kind), a, b, c);
      check_elements(c, [&](int64_t at) {
        return product(at / columns, at % columns) - peaks[at / columns * 2 + at % columns / 128];
      });
    });
  }
}

TEST_CASE("a product runs in panels, and a lone block stays unless tiles differ in length") {
  check_contains(report_of(plain), {"panels of 32", "a block stays"});
  CHECK(occurrences(report_of(row_panels), "panels of 32") == 0);
  CHECK(occurrences(report_of(triangular), "a block stays") == 0);
}
