// Kernels take Eigen's matrices, Thrust's vectors and the standard's mdspans in place. tools/try-packages builds this
// with the single header, libc++ and C++23.
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

#include <Eigen/Core>
#include <mdspan>

#include "../expect.hpp"

using namespace tile;

constexpr Dyn<"M"> M;
constexpr Dyn<"N"> N;
constexpr Dyn<"down"> down;
constexpr Dyn<"across"> across;

/// Each element becomes 10 * row + column.
TILE_KERNEL(numbered, Tensor<float, M, N> X) {
  for (auto row : Kernel(M))
    for (auto column : Serial(N)) X(row, column) = 10 * row + column;
}
TILE_KERNEL(numbered_by_strides, StridedTensor<float, Shape<M, N>, Strides<down, across>> X) {
  for (auto row : Kernel(M))
    for (auto column : Serial(N)) X(row, column) = 10 * row + column;
}
TILE_KERNEL(numbered_by_columns, StridedTensor<float, Shape<M, N>, Strides<1, across>> X) {
  for (auto column : Kernel(N))
    for (auto row : Serial(M)) X(row, column) = 10 * row + column;
}
TILE_KERNEL(doubled, StridedTensor<float, Shape<N>, Strides<across>> X, Tensor<float, N> Y) {
  for (auto i : Kernel(N)) Y(i) = 2 * X(i);
}
TILE_KERNEL(narrowed, Tensor<half, N> X, Tensor<bfloat16, N> Y) {
  for (auto i : Kernel(N)) Y(i) = X(i);
}

void with_eigen() {
  const Eigen::Matrix<float, 2, 3> numbers{{0, 1, 2}, {10, 11, 12}};
  Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> by_rows(2, 3);
  jit(numbered, "c")(by_rows);
  expect(by_rows == numbers);

  Eigen::MatrixXf by_columns = Eigen::MatrixXf::Zero(3, 2);
  expect_error([&] { interpret(numbered, by_columns); },
               "column-major. Declare the parameter as a StridedTensor with Strides<1, ");
  interpret(numbered, by_columns.transpose());
  expect(by_columns == numbers.transpose());

  Eigen::ArrayXXf large = Eigen::ArrayXXf::Zero(5, 5);
  jit(numbered_by_columns, "c")(large.block(1, 2, 2, 3));
  expect(large.block(1, 2, 2, 3).matrix() == numbers && large.sum() == numbers.sum());

  std::vector<float> memory(40);
  Eigen::Map<Eigen::MatrixXf, 0, Eigen::Stride<10, 2>> spread(memory.data(), 2, 3);
  interpret(numbered_by_strides, spread);
  expect(spread == numbers && memory[22] == 12);

  Eigen::VectorXf vector(3);
  interpret(doubled, numbers.row(1), vector);
  expect(vector == Eigen::Vector3f(20, 22, 24));
  expect_error([&] { interpret(doubled, vector, std::as_const(by_rows).row(0)); }, "points to const");

  Eigen::Vector<Eigen::bfloat16, 3> narrow;
  interpret(narrowed, vector.cast<Eigen::half>().eval(), narrow);
  expect(narrow.cast<float>() == vector);
}

void with_mdspan() {
  std::array<float, 12> memory{};
  jit(numbered, "c")(std::mdspan(memory.data(), 2, 3));
  expect(memory[5] == 12);
  const std::mdspan<float, std::extents<int, 3, 4>, std::layout_left> by_columns(memory.data());
  expect_error([&] { interpret(numbered, by_columns); }, "column-major");
  interpret(numbered_by_columns, by_columns);
  expect(by_columns[2, 3] == 23 && by_columns[1, 0] == 10);

  const std::layout_stride::mapping third(std::dextents<size_t, 1>(4), std::array{3});
  const std::mdspan first_row(std::as_const(memory).data(), third);
  Array<float> result({4});
  interpret(doubled, first_row, result);
  expect(result[3] == 6);
  expect_error([&] { interpret(doubled, result, std::mdspan(std::as_const(memory).data(), 4)); }, "points to const");
}

/// Thrust's device is the host here.
void with_thrust() {
  const thrust::device_vector<float> x(5, 1.5F);
  thrust::device_vector<float> y(5);
  thrust::host_vector<float> z(5);
  jit(doubled, "c")(x, y);
  interpret(doubled, y, z);
  expect(y[4] == 3 && z[4] == 6);
  expect_error([&] { interpret(doubled, y, x); }, "points to const");
}

int main() {
  with_eigen();
  with_mdspan();
  with_thrust();
  // Numbers in text are read without from_chars, which libc++ lacks for floats.
  const std::string script =
      "tile script 1\nkernel k(X: tensor double[1]) {\n[b], t = launch(grid: [1], threads: 32) {\n"
      "X[0] = double(-4.9406564584124654e-324)\n}\n}\n";
  Array<double> smallest({1});
  interpret(parse_kernel(script), smallest);
  expect(smallest[0] == -std::numeric_limits<double>::denorm_min());
  std::puts("the kernels took each library's tensors");
}
