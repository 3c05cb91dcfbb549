// What the runtime's own tests share.
#pragma once

#include <thread>

#include "../../testing.hpp"
#include "tile/support/files.hpp"

namespace tile::testing::standalone {

inline constexpr Dyn<"M"> M;
inline constexpr Const<"N"> N;
inline constexpr Const<"sharing"> sharing;
inline constexpr Const<"step", float> step{1};

// NOLINTBEGIN(misc-definitions-in-headers): a kernel has internal linkage
TILE_KERNEL(stepped, Tensor<float, M> X) {
  for (auto block : Kernel(ceildiv(M, 256)))
    for (auto i : Parallel(256)) X(block * 256 + i) += step;
}

/// On sm_90 it takes a tensor map for each of A and B.
TILE_KERNEL(multiplied, Tensor<half, M, 256> A, Tensor<half, N, 256> B, Tensor<float, M, N> C) {
  for (auto [x, y] : Kernel(ceildiv(N, 64), ceildiv(M, 128))) {
    Shared<half, 128, 64> a;
    Shared<half, 64, 64> b;
    Fragment<float, 128, 64> sum;
    clear(sum);
    for (auto k : Pipelined(4, stages(3))) {
      copy(A(y * 128, k * 64), a);
      copy(B(x * 64, k * 64), b);
      gemm(a, b, sum, transpose_b);
    }
    for (auto [i, j] : Parallel(128, 64)) C(y * 128 + i, x * 64 + j) = sum(i, j);
  }
}

/// Y is X backwards, by way of W.
TILE_KERNEL(mirrored, Tensor<float, M> X, Tensor<float, M> Y, Workspace<float, M> W, Scalar<int64_t> chunk) {
  require(chunk != 5);
  for (auto block : Kernel(ceildiv(M, chunk)))
    for (auto i : Parallel(chunk)) W(block * chunk + i) = X(block * chunk + i);
  for (auto block : Kernel(ceildiv(M, 64)))
    for (auto i : Parallel(64)) Y(block * 64 + i) = W(M - 1 - block * 64 - i);
}

/// A * B^T, in tiles that persistent clusters of `sharing` blocks take.
TILE_KERNEL(clustered, Tensor<half, M, 64> A, Tensor<half, 64, 64> B, Tensor<float, M, 64> C) {
  for (auto block : Kernel(sm_count(), cluster(sharing))) {
    for (auto [row, column] : Persistent(ceildiv(M, 64), 1)) {
      Shared<half, 64, 32> a;
      Shared<half, 64, 32> b;
      Fragment<float, 64, 64> sum;
      clear(sum);
      for (auto k : Pipelined(2, stages(2))) {
        copy(A(row * 64, k * 32), a);
        copy(B(0, k * 32), b);
        gemm(a, b, sum, transpose_b);
      }
      for (auto [i, j] : Parallel(64, 64)) C(row * 64 + i, j) += sum(i, j);
    }
  }
}

/// Adds 1 to X(0), and then has `blocks` blocks meet. With other options the two launches are built apart.
template <bool built_apart>
void step_then_meet(Tensor<float, 2> X, Scalar<int64_t> blocks) {
  for (auto block : Kernel(1)) X(0) += 1;
  for (auto block : Kernel(blocks, backend_config(built_apart ? R"({"cuda": {"nvrtc": ["-lineinfo"]}})" : "{}"))) {
    sync_grid();
    atomic_add(X(1), 1);
  }
}
inline std::vector<PrimFunc> meeting_kernels() {
  return {prim_func("meets", step_then_meet<false>, {"X", "blocks"}),
          prim_func("meets_apart", step_then_meet<true>, {"X", "blocks"})};
}

TILE_KERNEL(counts_multiprocessors, Tensor<float, 2> X) {
  for (auto block : Kernel(sm_count())) {
    atomic_add(X(0), 1);
    sync_grid();
    If(block == 0, [&] { X(1) = cast<float>(sm_count()); });
  }
}
// NOLINTEND(misc-definitions-in-headers)

inline void* address(uintptr_t number) { return reinterpret_cast<void*>(number); }  // NOLINT(performance-no-int-to-ptr)

/// Sets a variable of the environment for a while.
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name), earlier_(detail::environment_or(name, "")) {
    setenv(name, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { setenv(name_, earlier_.c_str(), 1); }

 private:
  const char* name_;
  std::string earlier_;
};

inline void on_threads(int count, detail::FunctionRef<void(int)> work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back([=] { work(i); });
}

}  // namespace tile::testing::standalone
