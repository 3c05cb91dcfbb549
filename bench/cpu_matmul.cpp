// Float matmuls through C, beside OpenBLAS.
#include <array>
#include <set>

#include "cpu.hpp"
#include "tile/support/shared_library.hpp"
#include "tile/support/text.hpp"

namespace bench {
namespace {

using namespace tile;
using Sizes = std::array<int, 3>;  // M, N and K

class OpenBlas {
 public:
  explicit OpenBlas(const Target& target) : library_(load(target)) {
    if (!library_.loaded()) throw Unavailable("OpenBLAS was not found");
    library_.bind(sgemm_, "cblas_sgemm");
    fmt::print("{}\n", library_.find<const char*()>("openblas_get_config")());
  }

  void set_threads(int count) const { library_.find<void(int)>("openblas_set_num_threads")(count); }

  void multiply(Sizes sizes, bool transpose_b, const float* a, const float* b, float* c) const {
    constexpr int row_major = 101;
    constexpr int plain = 111;
    constexpr int transposed = 112;
    const auto [m, n, k] = sizes;
    sgemm_(row_major, plain, transpose_b ? transposed : plain, m, n, k, 1, a, k, b, transpose_b ? k : n, 0, c, n);
  }

 private:
  static detail::SharedLibrary load(const Target& target) {
    // An older OpenBLAS does not recognise a newer processor, and would then run slow kernels.
    if (detail::cpu_of(target).is_x86())
      setenv("OPENBLAS_CORETYPE", detail::cpu_of(target).unit == detail::VectorUnit::Avx512 ? "SkylakeX" : "Haswell",
             1);
    unsetenv("OPENBLAS_L2_SIZE");
    // Its threads spin for 2^25 cycles, which is still far longer than the gap between timed calls.
    setenv("OPENBLAS_THREAD_TIMEOUT", "25", 1);
    return detail::SharedLibrary({"libopenblas.so.0", "libopenblas.so"});
  }

  detail::SharedLibrary library_;
  void (*sgemm_)(int, int, int, int, int, int, float, const float*, int, const float*, int, float, float*,
                 int) = nullptr;
};

/// Tiles near some sizes that suit caches, evened out so that the last along each axis is nearly full.
std::vector<Sizes> tiles_to_try(Sizes sizes) {
  const std::vector<Sizes> square{{1024, 1024, 256}, {1024, 512, 256}, {1024, 512, 128}, {1024, 256, 256},
                                  {512, 256, 256},   {256, 256, 256},  {128, 512, 256},  {64, 64, 256}};
  const std::vector<Sizes> thin{{16, 4096, 16}, {16, 1024, 32}, {16, 256, 32}, {16, 256, 64}};
  std::set<Sizes> tiles;
  for (Sizes tile : sizes[0] <= 16 ? thin : square) {
    for (size_t axis = 0; axis < 3; ++axis) {
      const int count = std::max((sizes[axis] + tile[axis] / 2) / tile[axis], 1);
      tile[axis] = static_cast<int>(detail::round_up(detail::ceil_div(sizes[axis], count), axis == 1 ? 16 : 1));
    }
    tiles.insert(tile);
  }
  return {tiles.begin(), tiles.end()};
}

/// The ratios on one thread and on all, each with the fastest of `tiles`. cpu_matmul_relu takes B transposed.
std::vector<double> compare(const OpenBlas& blas, const Target& target, bool relu, Sizes sizes,
                            const std::vector<Sizes>& tiles) {
  const auto [m, n, k] = sizes;
  const Array<float> a = normal_array<float>({m, k}, 1);
  const Array<float> b = normal_array<float>(relu ? Dims{n, k} : Dims{k, n}, 2);
  Array<float> ours({m, n});
  Array<float> theirs({m, n});
  const PrimFunc kernel = find_kernel(relu ? "cpu_matmul_relu" : "matmul_float");
  const std::vector<Executable> built = build_all(tiles, [&](Sizes tile) {
    return compile(kernel, target, a, b, ours, set<"BM">(tile[0]), set<"BN">(tile[1]), set<"BK">(tile[2]));
  });
  const auto peer = [&] { blas.multiply(sizes, relu, a.data(), b.data(), theirs.data()); };

  std::vector<double> ratios;
  for (const int threads : thread_counts()) {
    set_cpu_threads(threads);
    blas.set_threads(threads);
    const size_t best = built.size() == 1 ? 0 : fastest(built.size(), [&](size_t i) { built[i](a, b, ours); });
    const auto run = [&] { built[best](a, b, ours); };
    std::fill(ours.begin(), ours.end(), NAN);
    run();
    peer();
    expect_close(
        ours, [&](int64_t i) { return relu ? std::max(theirs[i], 0.0F) : theirs[i]; }, 1e-5, std::sqrt(k));

    const Paired times = paired(
        cpu_pairs, [&] { return seconds_alone(peer); }, [&] { return seconds_alone(run); });
    const double giga = 2e-9 * m * n * k;
    fmt::print("{} matmul {}, tiles {}, {} threads: {:.0f} GFLOP/s, OpenBLAS {:.0f}, ratio {:.3f}\n",
               relu ? "untuned" : "tuned", detail::join(sizes, "x"), detail::join(tiles[best], "x"), threads,
               giga / times.second, giga / times.first, times.ratio);
    ratios.push_back(times.ratio);
  }
  return ratios;
}

}  // namespace

void cpu_matmul(const Target& target) {
  const OpenBlas blas(target);
  const Sizes middling{1536, 1536, 1536};
  compare(blas, target, false, middling, tiles_to_try(middling));
  const std::vector<Sizes> shapes{
      {256, 256, 256}, {1024, 1024, 1024}, {2048, 2048, 2048}, {1000, 1030, 1010}, {16, 4096, 4096}};
  std::array<double, 2> means{1, 1};
  for (const Sizes& sizes : shapes) {
    const std::vector<double> ratios = compare(blas, target, false, sizes, tiles_to_try(sizes));
    for (size_t i = 0; i < means.size(); ++i) means[i] *= std::pow(ratios[i], 1.0 / static_cast<double>(shapes.size()));
  }
  fmt::print("tuned matmul, geometric mean: {:.3f} on one thread, {:.3f} on all\n", means[0], means[1]);
  for (const Sizes& tile : {Sizes{128, 256, 64}, Sizes{256, 128, 32}, Sizes{200, 300, 100}})
    compare(blas, target, true, {2048, 2048, 2048}, {tile});
}

}  // namespace bench
