// How the time to trace, lower and print a kernel grows with its length.
#include <ctime>

#include "bench.hpp"

namespace bench {
namespace {

using namespace tile;

constexpr Dyn<"M"> M;

template <int steps>
void stores(Tensor<float, M> X) {
  for (auto block : Kernel(ceildiv(M, 256))) {
    for (auto i : Parallel(256))
      for (int step = 0; step < 20 * steps; ++step) X(block * 256 + i) = X(block * 256 + i) * 0.5F + step;
  }
}

template <int steps>
void window_sums(Tensor<float, M> X, Tensor<float, M> Y) {
  for (auto block : Kernel(ceildiv(M, 256))) {
    for (auto i : Parallel(256)) {
      Var<float> sum = 0;
      for (int step = 0; step < 20 * steps; ++step) sum += X(block * 256 + i + step);
      Y(block * 256 + i) = sum;
    }
  }
}

template <int steps>
void roots(Tensor<float, M> X) {
  for (auto block : Kernel(ceildiv(M, 256))) {
    for (auto i : Parallel(256)) {
      const Value<float> x = X(block * 256 + i);
      std::vector<Value<float>> y{x};
      for (int step = 0; step < steps; ++step) y.push_back(0.5F * (y.back() + x / y.back()));
      X(block * 256 + i) = select(x > 0, y.back(), 0);
    }
  }
}

template <int steps>
void tiles(Tensor<float, M, 64> X) {
  for (auto block : Kernel(1)) {
    for (int step = 0; step < steps; ++step) {
      Shared<float, 16, 64> rows;
      Fragment<float, 16, 64> x;
      Fragment<float, 16> sums;
      copy(X(step * 16, 0), rows);
      copy(rows, x);
      reduce_sum<1>(x, sums);
      for (auto [i, j] : Parallel(16, 64)) X(step * 16 + i, j) = x(i, j) / sums(i);
    }
  }
}

template <int steps>
void products(Tensor<half, M, 256> A, Tensor<float, 64, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 64> a, b;
    Fragment<float, 64, 64> acc;
    clear(acc);
    for (int step = 0; step < steps; ++step) {
      for (auto k : Pipelined(4)) {
        copy(A(step * 64, k * 64), a);
        copy(A(0, k * 64), b);
        gemm(a, b, acc, transpose_b);
      }
    }
    copy(acc, C);
  }
}

template <class Body>
void compare(const char* name, Body* brief, Body* lengthy, const std::vector<std::string>& parameters) {
  for (const Target target : {"c", "cuda -arch=sm_80", "cuda -arch=sm_90"}) {
    const auto time = [&](Body* body) {
      // Processor time, since on a busy machine the longer run is interrupted more.
      const std::clock_t start = std::clock();
      compile_kernel_source(prim_func(name, body, parameters), target);
      return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    };
    const Paired times = paired(
        5, [&] { return time(lengthy); }, [&] { return time(brief); });
    fmt::print("{} for {}: {:.1f} ms, 10 times longer {:.1f} ms, ratio {:.1f}\n", name, target.str(),
               times.second * 1e3, times.first * 1e3, times.ratio);
  }
}

}  // namespace

void scaling() {
  compare("400 stores", stores<20>, stores<200>, {"X"});
  compare("400 guarded loads", window_sums<20>, window_sums<200>, {"X", "Y"});
  compare("20 steps of Newton's method", roots<20>, roots<200>, {"X"});
  compare("20 reductions", tiles<20>, tiles<200>, {"X"});
  compare("10 pipelined gemms", products<10>, products<100>, {"A", "C"});
}

}  // namespace bench
