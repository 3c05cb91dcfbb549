// The runtime and exports on a real GPU.
#include "standalone/exported.hpp"
#include "standalone/kernels.hpp"
#include "tile/runtime/cuda_driver.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::standalone;

namespace {

template <class... Args>
void cuda(const char* function, Args... args) {
  if (const int status = detail::open_cuda_driver().find<int(Args...)>(function)(args...); status != 0)
    detail::fail({}, "{} failed with status {}", function, status);
}

struct OwnStream {
  void* handle = nullptr;

  OwnStream() {
    detail::CudaDriver::instance().context_of(nullptr);
    cuda("cuStreamCreate", &handle, 1U);
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() { detail::open_cuda_driver().find<int(void*)>("cuStreamDestroy_v2")(handle); }

  /// Captures what `queue` queues, and launches the graph that many times.
  void replay(int times, detail::FunctionRef<void()> queue) const {
    void* graph = nullptr;
    void* instance = nullptr;
    cuda("cuStreamBeginCapture_v2", handle, 0);
    queue();
    cuda("cuStreamEndCapture", handle, &graph);
    cuda("cuGraphInstantiateWithFlags", &instance, graph, 0ULL);
    for (int i = 0; i < times; ++i) cuda("cuGraphLaunch", instance, handle);
    cuda("cuStreamSynchronize", handle);
    cuda("cuGraphExecDestroy", instance);
    cuda("cuGraphDestroy", graph);
  }
};

}  // namespace

TEST_CASE("a graph captures both variants, tensor maps and workspaces", "[gpu][runtime][.]") {
  const OwnStream own;
  const Executable advance = compile(stepped, "cuda");
  const Executable mirror = compile(mirrored, "cuda");
  const Executable multiply = compile(multiplied, "cuda", N = 64);
  for (const Executable& exe : {advance, mirror, multiply}) exe.load(Device::cuda());
  const Array<half> a = small_integers<half>({300, 256}, 1);
  const Array<half> b = small_integers<half>({64, 256}, 2);
  const Array<half> operands[] = {a.to(Device::cuda()), b.to(Device::cuda())};
  Array<float> x({1000}, Device::cuda());
  Array<float> y({1000}, Device::cuda());
  Array<float> c({300, 64}, Device::cuda());
  own.replay(3, [&] {
    advance(x, stream(own.handle));
    advance(View(x.data() + 1, {999}), stream(own.handle));
    mirror(x, y, 100, stream(own.handle));
    multiply(operands[0], operands[1], c, stream(own.handle));
  });
  check_elements(y.to_host(), [](int64_t i) { return i == 999 ? 3 : 6; });
  check_elements(c.to_host(), [&](int64_t i) { return product_element(a, b, i); });
}

TEST_CASE("threads without a context share a cold kernel, each on its own stream", "[gpu][runtime][.]") {
  const JitKernel advance = jit(stepped, "cuda");
  const OwnStream streams[8];
  std::vector<Array<float>> data;
  while (data.size() < 8) data.emplace_back(Dims{5000}, Device::cuda());
  on_threads(8, [&](int thread) {
    for (int call = 0; call < 200; ++call) advance(data[thread], step = 1 + thread % 2, stream(streams[thread].handle));
  });
  CHECK(advance.specialization_count() == 2);
  for (int thread = 0; thread < 8; ++thread)
    check_elements(data[thread].to_host(), [&](int64_t) { return 200 * (1 + thread % 2); });
}

TEST_CASE("measure runs the work on the GPU, with a warm or a cold cache", "[gpu][runtime][.]") {
  const OwnStream own;
  const Executable advance = compile(stepped, "cuda");
  Array<float> x({1000}, Device::cuda());
  int calls = 0;
  const auto work = [&] { ++calls, advance(x, stream(own.handle)); };
  for (const bool cold : {false, true})
    CHECK(measure(Device::cuda(), work, {.stream = stream(own.handle), .samples = 3, .cold_cache = cold}).minimum > 0);
  check_elements(x.to_host(), [&](int64_t) { return calls; });
}

TEST_CASE("an exported matmul is right in both variants, as machine code and as PTX", "[gpu][runtime][.]") {
  const OwnStream own;
  constexpr int64_t rows = 700;
  const Array<bfloat16> a = small_integers<bfloat16>({rows, 192}, 1);
  const Array<bfloat16> b = small_integers<bfloat16>({520, 192}, 2);
  const Array<bfloat16> operands[] = {a.to(Device::cuda()), b.to(Device::cuda())};
  for (const Target& target : {detail::with_detected_architecture("cuda"), Target("cuda -arch=sm_75")}) {
    const ExportedLibrary library({find_kernel("matmul"), mirrored},
                                  {"--target=" + target.str(), "--const=N=520", "--const=K=192"});
    for (const int64_t offset : {0, 1}) {
      Array<bfloat16> c({rows * 520 + 1}, Device::cuda());
      CHECK(library.call("matmul_launch", operands[0].data(), operands[1].data(), c.data() + offset, rows,
                         own.handle) == "success");
      check_elements(c.to_host(), [&](int64_t i) {
        const bool inside = i >= offset && i - offset < rows * 520;
        return bfloat16(inside ? static_cast<float>(std::max(product_element(a, b, i - offset), 0.0)) : 0.0F);
      });
    }
    const Array<float> x = counting<float>({1000}).to(Device::cuda());
    Array<float> y({1000}, Device::cuda());
    const auto mirror = [&](int64_t count) {
      CHECK(library.call("mirrored_launch", x.data(), y.data(), nullptr, int64_t{64}, count, own.handle) == "success");
    };
    mirror(10);
    own.replay(2, [&] { mirror(1000); });
    check_elements(y.to_host(), [](int64_t i) { return 999 - i; });
  }
}

TEST_CASE("exported launches form clusters, and overlap each other", "[gpu][runtime][.]") {
  const OwnStream own;
  const std::string target = "--target=" + detail::with_detected_architecture("cuda").str();
  const Array<bfloat16> a = small_integers<bfloat16>({300, 192}, 1);
  const Array<bfloat16> b = small_integers<bfloat16>({520, 192}, 2);
  const Array<bfloat16> operands[] = {a.to(Device::cuda()), b.to(Device::cuda())};
  const ExportedLibrary products({find_kernel("gemm_nt")},
                                 {target, "--const=N=520", "--const=K=192", "--const=depth=2"});
  Array<bfloat16> c({300, 520}, Device::cuda());
  for (const int64_t count : {10, 300}) {
    CHECK(products.call("gemm_nt_launch", operands[0].data(), operands[1].data(), c.data(), count, own.handle) ==
          "success");
  }
  check_elements(c.to_host(), [&](int64_t i) { return bfloat16(static_cast<float>(product_element(a, b, i))); });

  constexpr int64_t width = 65536;
  const ExportedLibrary rows({find_kernel("softmax_rows")}, {target, fmt::format("--const=N={}", width)});
  const Array<bfloat16> x = filled<bfloat16>({3, width}, 2).to(Device::cuda());
  Array<bfloat16> y({3, width}, Device::cuda());
  CHECK(rows.call("softmax_rows_launch", x.data(), y.data(), int64_t{3}, own.handle) == "success");
  check_elements(y.to_host(), [](int64_t) { return 1.0 / width; });
}

TEST_CASE("a call takes managed and pinned memory, and refuses the host's own", "[gpu][runtime][.]") {
  const OwnStream own;
  const Executable advance = compile(stepped, "cuda");
  float* managed = nullptr;
  float* pinned = nullptr;
  cuda("cuMemAllocManaged", &managed, size_t{4096}, 1U);
  cuda("cuMemAllocHost_v2", &pinned, size_t{4096});
  for (float* memory : {managed, pinned}) {
    std::fill_n(memory, 1024, 0.0F);
    for (const int start : {512, 0, 1000}) advance(View(memory + start, {1024 - start}), stream(own.handle));
    cuda("cuStreamSynchronize", own.handle);
    CHECK(std::array{memory[0], memory[512], memory[1023]} == std::array{1.0F, 2.0F, 3.0F});
  }
  cuda("cuMemFree_v2", managed);
  cuda("cuMemFreeHost", pinned);
  std::vector<float> pageable(8);
  check_contains(error_of([&] { advance(pageable); }), {"host memory that the GPU cannot reach"});
}
