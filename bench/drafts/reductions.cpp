// First drafts of scans, long reductions and matrix-vector products. None is ever rewritten to suit the compiler.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"C"> C;

TILE_KERNEL(d_cumsum, Tensor<float, M, N> X, Tensor<float, M, N> Y) {
  for (auto row : Kernel(M, threads(256))) cumsum<0>(X(row, All), Y(row, All));
}

TILE_KERNEL(d_linear_recurrence, Tensor<bfloat16, M, N, C> Decay, Tensor<bfloat16, M, N, C> X,
            Tensor<bfloat16, M, N, C> Y) {
  for (auto [bx, b] : Kernel(ceildiv(C, 256), M))
    for (auto i : Parallel(256)) {
      const auto c = bx * 256 + i;
      Var<float> state = 0;
      for (auto t : Serial(N)) {
        state = Decay(b, t, c) * state + X(b, t, c);
        Y(b, t, c) = state;
      }
    }
}

TILE_KERNEL(d_column_sum, Tensor<bfloat16, M, N> X, Tensor<float, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 512))) {
    Fragment<float, 32, 128> x;
    Fragment<float, 128> sum;
    clear(sum);
    for (auto k : Serial(16)) {
      copy(X(by * 512 + k * 32, bx * 128), x);
      reduce_sum<0>(x, sum, accumulate);
    }
    atomic_add(Y(Slice(bx * 128, 128)), sum);
  }
}

TILE_KERNEL(d_middle_max, Tensor<float, M, C, N> X, Tensor<float, M, N> Y) {
  for (auto [bx, b] : Kernel(ceildiv(N, 256), M))
    for (auto j : Parallel(256)) {
      Var<float> peak = -infinity<float>;
      for (auto c : Serial(C)) peak = max(peak, X(b, c, bx * 256 + j));
      Y(b, bx * 256 + j) = peak;
    }
}

TILE_KERNEL(d_long_row_sum, Tensor<float, M, N> X, Tensor<float, M> Y) {
  for (auto row : Kernel(M, threads(512))) Y(row) = reduce_sum(X(row, All));
}

TILE_KERNEL(d_gemv, Tensor<half, M, N> A, Tensor<half, N> X, Tensor<half, M> Y) {
  for (auto block : Kernel(ceildiv(M, 8))) {
    Fragment<float, 8, 512> product;
    Fragment<float, 8> sum;
    clear(sum);
    for (auto k : Serial(0, N, 512)) {
      for (auto [i, j] : Parallel(8, 512)) product(i, j) = A(block * 8 + i, k + j) * X(k + j);
      reduce_sum<1>(product, sum, accumulate);
    }
    copy(sum, Y(block * 8));
  }
}

TILE_KERNEL(d_gemv_threads, Tensor<bfloat16, M, N> A, Tensor<bfloat16, N> X, Tensor<float, M> Y) {
  for (auto row : Kernel(M, threads(128))) {
    Shared<float, 128> parts;
    for (auto t : Threads()) {
      Local<float, 8> a;
      Var<float> sum = 0;
      for (auto k : Serial(t * 8, N, 1024)) {
        copy(A(row, Slice(k, 8)), a);
        for (auto j : Unroll(8)) sum += a(j) * X(k + j);
      }
      parts(t) = sum;
    }
    Y(row) = reduce_sum(parts);
  }
}
