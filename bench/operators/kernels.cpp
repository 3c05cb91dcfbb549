// Operators with next to no work, beside PyTorch's of the same names.
#include <tile/lang.hpp>

using namespace tile;

constexpr Dyn<"M"> M;

TILE_KERNEL(mul, Tensor<float, M> A, Tensor<float, M> B, Output<float, M> C) {
  for (auto block : Kernel(ceildiv(M, 1024)))
    for (auto i : Parallel(1024)) C(block * 1024 + i) = A(block * 1024 + i) * B(block * 1024 + i);
}

TILE_KERNEL(mul_backward, Tensor<float, M> A, Tensor<float, M> B, Tensor<float, M> dC, Output<float, M> dA,
            Output<float, M> dB) {
  for (auto block : Kernel(ceildiv(M, 1024))) {
    for (auto i : Parallel(1024)) {
      const Index at = block * 1024 + i;
      dA(at) = dC(at) * B(at);
      dB(at) = dC(at) * A(at);
    }
  }
}

TILE_KERNEL(mul_in_place, Tensor<float, M> A, Tensor<float, M> B) {
  for (auto block : Kernel(ceildiv(M, 1024)))
    for (auto i : Parallel(1024)) A(block * 1024 + i) *= B(block * 1024 + i);
}
