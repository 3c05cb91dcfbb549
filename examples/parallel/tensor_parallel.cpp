// A gated feed-forward layer whose weights are split over MPI ranks: mpiexec -n RANKS tensor_parallel c|cuda
// Each rank has some of the intermediate features, and an all-reduce adds up what they give. tile only computes.
// Through C the all-reduce is MPI's. On GPUs it is NCCL's, on the kernels' stream, and the whole layer is one CUDA
// graph.
#include <mpi.h>
#ifdef WITH_NCCL
#include <cuda_runtime_api.h>
#include <nccl.h>
#endif

#include <random>
#include <tile/kernels/activations.hpp>
#include <tile/kernels/gemm.hpp>
#include <tile/tile.hpp>
using namespace tile;

constexpr Const<"M"> M;
constexpr Const<"H"> H;
constexpr Const<"F"> F;

TILE_KERNEL(expand_share, Tensor<bfloat16, M, H> X, Tensor<bfloat16, F, H> Gate, Tensor<bfloat16, F, H> Up,
            Tensor<bfloat16, M, F> Gated) {
  const auto swiglu = [](Index, Index, auto gate, auto up) { return kernels::silu(gate) * up; };
  kernels::linear(X, std::tuple(Gate, Up), kernels::with_epilogue(Gated, swiglu));
}

TILE_KERNEL(contract_share, Tensor<bfloat16, M, F> Gated, Tensor<bfloat16, H, F> Down, Tensor<float, M, H> Share) {
  kernels::linear(Gated, Down, Share);
}

TILE_KERNEL(add_residual, Tensor<bfloat16, M, H> X, Tensor<float, M, H> Sum, Tensor<float, M, H> Y) {
  for (auto row : Kernel(M))
    for (auto j : Parallel(H)) Y(row, j) = X(row, j) + Sum(row, j);
}

namespace {

constexpr int64_t tokens = 24;
constexpr int64_t hidden = 256;
constexpr int64_t features = 768;

/// The whole layer, which every rank makes alike. A real one would read only its share from a checkpoint.
struct Weights {
  std::mt19937 engine{1};
  Array<bfloat16> x = random({tokens, hidden}, 1);
  Array<bfloat16> gate = random({features, hidden}, 1 / std::sqrt(hidden));
  Array<bfloat16> up = random({features, hidden}, 1 / std::sqrt(hidden));
  Array<bfloat16> down = random({hidden, features}, 1 / std::sqrt(features));

  Array<bfloat16> random(const Dims& shape, double deviation) {
    Array<bfloat16> values(shape);
    std::normal_distribution<double> normal(0, deviation);
    for (bfloat16& value : values) value = bfloat16(normal(engine));
    return values;
  }
};

/// The rank's part of a matrix that is cut along `axis`.
Array<bfloat16> share_of(const Array<bfloat16>& whole, size_t axis, int rank, int ranks) {
  const int64_t rows = whole.shape()[0] / (axis == 0 ? ranks : 1);
  const int64_t columns = whole.shape()[1] / (axis == 1 ? ranks : 1);
  const bfloat16* corner = whole.data() + rank * (axis == 0 ? rows * columns : columns);
  Array<bfloat16> share({rows, columns});
  for (int64_t i = 0; i < rows; ++i) std::copy_n(corner + i * whole.shape()[1], columns, share.data() + i * columns);
  return share;
}

using AllReduce = std::function<void(const Array<float>& share, Array<float>& sum)>;

/// One rank's weights and kernels. The ranks build the same kernels at the same time, into one disk cache.
class Shard {
 public:
  Shard(const Weights& whole, Device device, int rank, int ranks)
      : target_(device.is_cuda() ? "cuda" : "c"),
        device_(device),
        x_(whole.x.to(device)),
        gate_(share_of(whole.gate, 0, rank, ranks).to(device)),
        up_(share_of(whole.up, 0, rank, ranks).to(device)),
        down_(share_of(whole.down, 1, rank, ranks).to(device)),
        gated_({tokens, features / ranks}, device) {
    for (const Executable& kernel : {expand_, contract_, add_}) kernel.load(device);
  }

  void run(const AllReduce& all_reduce, Stream on = {}) {
    expand_(x_, gate_, up_, gated_, on);
    contract_(gated_, down_, share_, on);
    all_reduce(share_, sum_);
    add_(x_, sum_, y_, on);
  }
  void clear_results() {
    for (Array<float>* result : {&share_, &sum_, &y_}) result->zero();
  }
  Array<float> result() const { return y_.to_host(); }

 private:
  Target target_;
  Device device_;
  Array<bfloat16> x_, gate_, up_, down_, gated_;
  Array<float> share_{{tokens, hidden}, device_};
  Array<float> sum_{{tokens, hidden}, device_};
  Array<float> y_{{tokens, hidden}, device_};
  Executable expand_ = compile(expand_share, target_, x_, gate_, up_, gated_);
  Executable contract_ = compile(contract_share, target_, gated_, down_, share_);
  Executable add_ = compile(add_residual, target_, x_, sum_, y_);
};

Array<float> run_through_c(const Weights& whole, int rank, int ranks) {
  Shard shard(whole, Device::host(), rank, ranks);
  shard.run([](const Array<float>& share, Array<float>& sum) {
    MPI_Allreduce(share.data(), sum.data(), static_cast<int>(sum.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  });
  return shard.result();
}

#ifdef WITH_NCCL
void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(fmt::format("NCCL failed: {}", ncclGetErrorString(result)));
}

/// Each rank of a machine takes one of its GPUs.
Device own_gpu() {
  MPI_Comm machine{};
  int ordinal = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &ordinal);
  MPI_Comm_free(&machine);
  if (const cudaError_t error = cudaSetDevice(ordinal); error != cudaSuccess)
    throw std::runtime_error(fmt::format("GPU {} cannot be used: {}", ordinal, cudaGetErrorString(error)));
  return Device::cuda(ordinal);
}

Array<float> run_on_gpus(const Weights& whole, int rank, int ranks) {
  const Device device = own_gpu();
  ncclUniqueId id{};
  if (rank == 0) check(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclComm_t peers = nullptr;
  check(ncclCommInitRank(&peers, ranks, id, rank));

  Shard shard(whole, device, rank, ranks);
  const CudaStream queue(device);
  const AllReduce all_reduce = [&](const Array<float>& share, Array<float>& sum) {
    check(ncclAllReduce(share.data(), sum.data(), sum.size(), ncclFloat, ncclSum, peers, queue.handle()));
  };
  shard.run(all_reduce, queue);  // NCCL connects the ranks in its first call
  {
    // The graph must end before the communicator does.
    const CudaGraph graph(queue, [&] { shard.run(all_reduce, queue); });
    shard.clear_results();
    graph.launch(queue);
    queue.synchronize();
  }
  check(ncclCommDestroy(peers));
  return shard.result();
}
#else
Array<float> run_on_gpus(const Weights& /*whole*/, int /*rank*/, int /*ranks*/) {
  throw std::runtime_error("this was built without NCCL. Install it and the CUDA toolkit, and configure again");
}
#endif

double dot(const bfloat16* a, const auto* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * static_cast<double>(b[i]);
  return sum;
}

/// The norm of the difference from the whole layer in float64, over that of what the layer adds.
double relative_error(const Array<float>& y, const Weights& whole) {
  double error = 0;
  double size = 0;
  std::vector<double> gated(features);
  for (int64_t token = 0; token < tokens; ++token) {
    const bfloat16* x = whole.x.data() + token * hidden;
    for (int64_t f = 0; f < features; ++f) {
      const double gate = dot(x, whole.gate.data() + f * hidden, hidden);
      gated[f] = gate / (1 + std::exp(-gate)) * dot(x, whole.up.data() + f * hidden, hidden);
    }
    for (int64_t j = 0; j < hidden; ++j) {
      const double added = dot(whole.down.data() + j * features, gated.data(), features);
      error += std::pow(y[token * hidden + j] - static_cast<double>(x[j]) - added, 2);
      size += added * added;
    }
  }
  return std::sqrt(error / size);
}

}  // namespace

int main(int argc, char** argv) try {
  // The kernels use OpenMP's threads, and only this one calls MPI.
  int support = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &support);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const std::string target = argc == 2 ? argv[1] : "";
  if (target != "c" && target != "cuda") throw std::runtime_error("Usage: mpiexec -n RANKS tensor_parallel c|cuda");
  if (features % ranks != 0)
    throw std::runtime_error(fmt::format("{} ranks cannot share {} features evenly", ranks, features));

  const Weights whole;
  const double error =
      relative_error(target == "c" ? run_through_c(whole, rank, ranks) : run_on_gpus(whole, rank, ranks), whole);
  const bool right = error < 0.01;
  fmt::print("rank {} of {} is {}: within {:.4f} of float64's result, by norm\n", rank, ranks,
             right ? "right" : "wrong", error);
  MPI_Finalize();
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);  // the others would wait for this rank for ever
}
