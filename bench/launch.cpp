// What a warm call costs the host, beside a bare cuLaunchKernel of the same code with its arguments ready; and what
// the runtime's choices of memory and of grids cost.
#include "bench.hpp"
#include "tile/backend/cuda/print/print.hpp"
#include "tile/backend/print/kernel_file.hpp"
#include "tile/ir/call_grid.hpp"
#include "tile/runtime/nvrtc.hpp"
#include "tile/runtime/tensor_maps.hpp"

namespace bench {
namespace {

using namespace tile;
using namespace tile::detail;

/// The one launch of an executable, with everything worked out beforehand.
class BareLaunch {
 public:
  BareLaunch(const Executable& executable, const Arguments& arguments, void* stream) : stream_(stream) {
    const CudaDriver& driver = CudaDriver::instance();
    const Function function = ir_of(executable.module());
    const Launch& launch = *function.body.at(0).as<Launch>();
    open_cuda_driver().bind(launch_, "cuLaunchKernel");
    const DeviceCode code = Nvrtc::instance().compile_cached(executable.inspect_source("cuda"), executable.target());
    driver.module_function(&kernel_, driver.load(code.cubin), entry_name(function).c_str());
    driver.set_function_attribute(kernel_, cu::function_max_dynamic_shared_bytes,
                                  static_cast<int>(launch.memory_bytes));

    call_ = bind_call(function, written_parameters(function), arguments);
    if (function.sm_count) call_.values.back() = driver.attribute(cu::multiprocessor_count, 0);
    for (const TensorMap& map : tensor_maps(launch)) {
      const PreparedTensorMap prepared(map, function);
      call_.derived.clear();
      prepared.derive(call_);
      const Bits* derived = call_.derived.data();
      maps_.push_back(prepared.encode(call_, derived));
    }
    for (Bits& value : call_.values) parameters_.push_back(&value);
    for (cu::EncodedTensorMap& map : maps_) parameters_.push_back(&map);
    blocks_ = block_count(function, call_, function.body[0]) * launch.cluster_size;
    threads_ = integer_of(launch.threads);
    shared_bytes_ = launch.memory_bytes;
  }

  size_t map_count() const { return maps_.size(); }
  void operator()() {
    if (launch_(kernel_, blocks_, 1, 1, threads_, 1, 1, shared_bytes_, stream_, parameters_.data(), nullptr) != 0)
      throw std::runtime_error("cuLaunchKernel failed");
  }

 private:
  int (*launch_)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
                 void**) = nullptr;
  void* stream_;
  void* kernel_ = nullptr;
  Call call_;
  std::vector<cu::EncodedTensorMap> maps_;
  std::vector<void*> parameters_;
  unsigned blocks_ = 0;
  unsigned threads_ = 0;
  unsigned shared_bytes_ = 0;
};

/// Few enough calls that the stream's queue never fills.
template <std::invocable<int64_t> Launch>
double seconds_per_call(const Launch& launch) {
  constexpr int64_t calls = 256;
  CudaDriver::instance().synchronize();
  const auto all = [&] {
    for (int64_t i = 0; i < calls; ++i) launch(i);
  };
  return seconds_of(all) / calls;
}

/// Its three tensors all have this type and shape, and a call is given plain pointers.
template <ElementType T>
void launch_cost(const char* name, const Dims& shape, void* own_stream) {
  constexpr int64_t sets = 64;
  const int64_t size = View(static_cast<T*>(nullptr), shape).size();
  Array<T> memory({3 * sets * size}, Device::cuda());
  const auto with_set = [&](const auto& run, int64_t set, int64_t fewer_rows = 0) {
    T* first = memory.data() + 3 * set * size;
    Dims shortened = shape;
    shortened[0] -= fewer_rows;
    return run(View(first, shortened), View(first + size, shape), View(first + 2 * size, shortened),
               stream(own_stream));
  };
  const Arguments first = with_set([](auto... all) { return Arguments::of(all...); }, 0);
  const Executable executable = compile(find_kernel(name), "cuda", first);
  const JitKernel specializing = jit(find_kernel(name), "cuda");
  BareLaunch bare(executable, first, own_stream);

  const auto compare = [&](const char* label, const auto& run, int64_t used, bool shortens = false) {
    const Paired times = paired(
        101, [&] { return seconds_per_call([&](int64_t i) { with_set(run, i % used, shortens ? i % used : 0); }); },
        [&] { return seconds_per_call([&](int64_t) { bare(); }); });
    fmt::print("{}, {} tensor maps, {}: {:.2f} us, cuLaunchKernel {:.2f} us, ratio {:.3f}\n", name, bare.map_count(),
               label, times.first * 1e6, times.second * 1e6, times.ratio);
  };
  compare("an Executable on 4 sets of tensors", executable, 4);
  compare("a JitKernel on 4 sets", specializing, 4);
  compare("an Executable on 64 sets", executable, sets);
  if (shape.size() > 1) compare("an Executable on 64 sets, each with other rows", executable, sets, true);
}

constexpr Const<"words"> words;

TILE_KERNEL(through_workspace, Tensor<float, 128> X, Workspace<float, words> W) {
  for (auto block : Kernel(1)) {
    copy(X, W(Slice(0, 128)));
    for (auto i : Parallel(128)) X(i) = W(i) + 1;
  }
}

void workspace_cost(void* own_stream) {
  constexpr int64_t count = 1 << 20;
  const Executable executable = compile(through_workspace, "cuda", words = count);
  Array<float> x({128}, Device::cuda());
  Array<float> workspace({count}, Device::cuda());
  int64_t calls = 0;
  const auto synchronized = [&](auto&... passed) {
    return seconds_per_call([&](int64_t) {
      executable(passed..., stream(own_stream));
      CudaDriver::instance().synchronize();
      ++calls;
    });
  };
  const Paired times = paired(
      21, [&] { return synchronized(x); }, [&] { return synchronized(x, workspace); });
  expect_close(
      x.to_host(), [&](int64_t) { return static_cast<double>(calls); }, 0, 0);
  fmt::print(
      "a call and a synchronisation, with a Workspace of 4 MiB left out: {:.2f} us, passed {:.2f} us, ratio {:.3f}\n",
      times.first * 1e6, times.second * 1e6, times.ratio);
}

/// A grid with more clusters than fit at once would take nearly twice as long as pairs do.
void cluster_cost(void* own_stream) {
  constexpr int64_t size = 8192;
  constexpr int64_t depth = 2048;
  const Array<bfloat16> a = normal_array<bfloat16>({size, depth}, 1).to(Device::cuda());
  const Array<bfloat16> b = normal_array<bfloat16>({size, depth}, 2).to(Device::cuda());
  Array<bfloat16> results[] = {Array<bfloat16>({size, size}, Device::cuda()),
                               Array<bfloat16>({size, size}, Device::cuda())};
  const JitKernel multiply = jit(find_kernel("gemm_nt"), "cuda");
  const auto seconds = [&](Array<bfloat16>& c, int rows, int columns) {
    const auto call = [&] { multiply(a, b, c, set<"cluster_m">(rows), set<"cluster_n">(columns), stream(own_stream)); };
    return measure(Device::cuda(), call, {.stream = stream(own_stream), .samples = 3}).median;
  };
  for (const int rows : {2, 4}) {
    const Paired times = paired(
        21, [&] { return seconds(results[0], rows, 2); }, [&] { return seconds(results[1], 2, 1); });
    const Array<bfloat16> expected = results[1].to_host();
    expect_close(
        results[0].to_host(), [&](int64_t i) { return double{expected[i]}; }, 0, 0);
    fmt::print("gemm_nt, persistent clusters of {}: {:.1f} us, of 2 {:.1f} us, ratio {:.3f}\n", 2 * rows,
               times.first * 1e6, times.second * 1e6, times.ratio);
  }
}

}  // namespace

void launch() {
  if (!cuda_device_available()) throw Unavailable("there is no GPU");
  CudaDriver::instance().context_of(nullptr);
  const CudaStream queue;
  void* const own_stream = queue.handle();
  launch_cost<half>("add", {64}, own_stream);
  launch_cost<bfloat16>("matmul", {256, 256}, own_stream);
  workspace_cost(own_stream);
  cluster_cost(own_stream);
}

}  // namespace bench
