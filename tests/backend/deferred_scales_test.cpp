// A factor before a maximum is applied after it, in just those spellings where no reader can tell.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr int side = 64;
constexpr float factor = 0.25F;
using Square = Tensor<half, side, side>;

enum class Spelling : uint8_t {
  InMask,
  BeforeMask,
  BeforeMaskByIf,
  IntoAnother,
  // The others must keep their product where it is.
  Negative,
  Inexact,
  MaskByPlace,
  FiniteMask,
  MaskByValue,
  Summed,
  ReadLater,
};
Spelling being_traced;  // a kernel is a plain function

void scale_and_mask(Spelling spelling, const Fragment<float, side, side>& s) {
  const float by = spelling == Spelling::Negative ? -factor : (spelling == Spelling::Inexact ? 0.3F : factor);
  for (auto [i, j] : Parallel(side, side))
    s(i, j) = spelling == Spelling::InMask ? select(j <= i, s(i, j) * by, -infinity<float>) : s(i, j) * by;
  if (spelling == Spelling::InMask) return;
  for (auto at : Parallel(side, side)) {
    const Index i = at[0];
    const Index j = at[1];
    if (spelling == Spelling::BeforeMaskByIf) {
      If(j > i, [&] { s(i, j) = -infinity<float>; });
    } else if (spelling == Spelling::MaskByPlace) {
      If(j < 32, [&] { s(i, j) = select(j <= i, s(i, 32 + cast<int32_t>(s(i, j) > 1)), -infinity<float>); });
    } else if (spelling == Spelling::MaskByValue) {
      s(i, j) = select(s(i, j) < 2, s(i, j), -infinity<float>);
    } else if (spelling == Spelling::FiniteMask) {
      s(i, j) = select(j <= i, s(i, j), -9.0F);
    } else {
      s(i, j) = select(j <= i, s(i, j), -infinity<float>);
    }
  }
}

void weights(Square Q, Square K, Tensor<float, 2, side, side> Y, Tensor<float, side> Peaks) {
  const Spelling spelling = being_traced;
  for (auto block : Kernel(1)) {
    const Shared<half, side, side> q;
    const Shared<half, side, side> k;
    const Fragment<float, side, side> s;
    const Fragment<float, side, side> p;
    const Fragment<float, side> peak{"peak"};
    const Fragment<float, side> sum;
    const bool in_place = spelling != Spelling::IntoAnother && spelling != Spelling::ReadLater;
    copy(Q, q);
    fill(peak, 1);
    for (auto step : Pipelined(2, stages(2))) {
      copy(K(step * 8, 0), k);
      gemm(q, k, s, transpose_b, clear_accum);
      scale_and_mask(spelling, s);
      reduce_max<1>(s, peak, accumulate);
      if (spelling == Spelling::Summed) reduce_sum<1>(s, sum);
      for (auto [i, j] : Parallel(side, side)) (in_place ? s : p)(i, j) = exp2(s(i, j) - peak(i));
      copy(in_place ? s : p, Y(step, All, All));
    }
    if (spelling == Spelling::ReadLater) copy(s, Y(0, All, All));
    copy(spelling == Spelling::Summed ? sum : peak, Peaks);
  }
}

}  // namespace

TEST_CASE("a scale moves past a maximum only where that changes no value", "[ways]") {
  const auto q = small_integers<half>({side, side}, 1);
  const auto k = small_integers<half>({side, side}, 2);
  for (int number = 0; number <= static_cast<int>(Spelling::ReadLater); ++number) {
    INFO("spelling " << number);
    being_traced = static_cast<Spelling>(number);
    const PrimFunc kernel = prim_func("weights", weights, {"Q", "K", "Y", "Peaks"});
    CHECK(occurrences(lower(specialize(kernel), "cuda -arch=sm_90").report(), "`peak_unscaled` is") ==
          (being_traced < Spelling::Negative ? 1 : 0));
    Array<float> expected({2, side, side});
    Array<float> expected_peaks({side});
    interpret(kernel, q, k, expected, expected_peaks);
    on_every_way([&](const Way& way) {
      Array<float> y({2, side, side});
      Array<float> peaks({side});
      run(way, kernel, q, k, y, peaks);
      check_elements(
          y, [&](int64_t i) { return expected[i]; }, 1e-5, 1e-30);
      check_elements(
          peaks, [&](int64_t i) { return expected_peaks[i]; }, being_traced == Spelling::Summed ? 1e-4 : 0);
    });
  }
}
