// libtorch calls an operator and its gradient, and tile's own calls take at::Tensors.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/variable.h>

#include <tile/tile.hpp>

#include "../expect.hpp"

constexpr tile::Dyn<"M"> M;
constexpr tile::Dyn<"N"> N;

TILE_KERNEL(widened, tile::Tensor<tile::bfloat16, M, N> X, tile::Tensor<float, M, N> Y) {
  for (auto row : tile::Kernel(M))
    for (auto j : tile::Serial(N)) Y(row, j) = X(row, j);
}

int main() {
  using Pooled = std::tuple<at::Tensor, at::Tensor>(const at::Tensor&, bool, c10::SymInt);
  const auto pooled = c10::Dispatcher::singleton().findSchemaOrThrow("trial::pooled", "").typed<Pooled>();
  const at::Tensor x = at::arange(5, at::kDouble).requires_grad_();
  const at::Tensor loss = std::get<0>(pooled.call(x, true, 2)).sum();
  loss.backward();
  expect(loss.item<double>() == 30 && x.grad().equal(x.detach().mul(2)));

  const auto widen = tile::jit(widened, "c");
  const at::Tensor narrow = at::arange(12, at::kBFloat16).view({3, 4});
  const at::Tensor wide = at::zeros({2, 4});
  widen(narrow.slice(0, 1), wide);
  expect(wide.equal(narrow.slice(0, 1).to(at::kFloat)));
  expect_error([&] { widen(narrow.t(), at::zeros({4, 3})); }, "but column-major");
  expect_error([&] { widen(wide, wide); }, "`X` must be bfloat16, but is float");
  expect_error([&] { widen(narrow, at::Tensor()); }, "argument 2 is an at::Tensor that is undefined");
  expect_error([&] { widen(narrow.to(at::kMeta), wide); }, "neither on the host nor");
  expect_error([&] { widen(narrow.to_sparse(), wide); }, "is not dense");
  expect_error([&] { widen(narrow._neg_view(), wide); }, "resolve_neg()");
  expect_error([&] { widen(narrow.to(at::kComplexFloat), wide); }, "not an element type");
  for (const auto& row : tile::detail::torch_types)
    expect(c10::getDtypeNames(static_cast<at::ScalarType>(row.code)).first == row.name);
  const at::Tensor pairs = at::zeros({3, 4}, at::kByte).view(at::kFloat4_e2m1fn_x2);
  const tile::View apart = *tile::Arguments::of(pairs).positional()[0].tensor;
  expect(apart.dtype() == tile::DType::Float4E2M1 && apart.shape()[1] == 8 && apart.strides()[0] == 8);
  std::puts("libtorch called the operators");
}
