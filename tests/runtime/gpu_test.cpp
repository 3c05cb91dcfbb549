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

/// A stream on some of the multiprocessors. The numbers and layouts are those of cuda.h.
struct GreenStream {
  void* handle = nullptr;
  void* context = nullptr;
  int multiprocessors = 0;

  static bool available() { return detail::CudaDriver::instance().context_resource.raw != nullptr; }

  explicit GreenStream(unsigned wanted) {
    detail::CudaDriver::instance().context_of(nullptr);
    detail::cu::DeviceResource whole{};
    detail::cu::DeviceResource part{};
    unsigned groups = 1;
    void* description = nullptr;
    cuda("cuDeviceGetDevResource", 0, &whole, 1);
    cuda("cuDevSmResourceSplitByCount", &part, &groups, &whole, nullptr, 0U, wanted);
    cuda("cuDevResourceGenerateDesc", &description, &part, 1U);
    cuda("cuGreenCtxCreate", &context, description, 0, 1U);
    cuda("cuGreenCtxStreamCreate", &handle, context, 1U, 0);
    multiprocessors = static_cast<int>(part.multiprocessors);
  }
  GreenStream(const GreenStream&) = delete;
  GreenStream& operator=(const GreenStream&) = delete;
  ~GreenStream() {
    detail::open_cuda_driver().find<int(void*)>("cuStreamDestroy_v2")(handle);
    detail::open_cuda_driver().find<int(void*)>("cuGreenCtxDestroy")(context);
  }
};

bool is_allocated(const void* memory) {
  unsigned long long id = 0;
  return detail::CudaDriver::instance().pointer_attribute.raw(&id, detail::cu::pointer_buffer_id, memory) == 0;
}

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

TEST_CASE("streams, events, graphs and copies make a whole program", "[gpu][runtime][.]") {
  const CudaStream first;
  const CudaStream second;
  const CudaEvent start;
  const CudaEvent forked;
  const CudaEvent joined;
  const CudaEvent stop;
  const JitKernel advance = jit(stepped, "cuda");
  Array<float> x({1000}, Device::cuda());
  Array<float> y({1000}, Device::cuda());
  Array<float> z({1000}, Device::cuda());
  const CudaGraph graph(first, [&] {
    y.copy_from(x, first);
    forked.record(first);
    second.wait(forked);
    advance(y, step = 10, second);
    joined.record(second);
    z.zero(first);
    advance(z, first);
    advance(x, first);
    first.wait(joined);
  });
  check_elements(z.to_host(), [](int64_t) { return 0; });
  x.copy_from(counting<float>({1000}), first);
  start.record(first);
  for (int round = 0; round < 3; ++round) graph.launch(first);
  stop.record(first);
  Array<float> result({1000});
  y.copy_to(result, first);
  first.synchronize();
  CHECK(stop.done());
  CHECK(stop.seconds_since(start) > 0);
  check_elements(result, [](int64_t i) { return i + 12; });
  check_elements(z.to_host(), [](int64_t) { return 1; });

  check_contains(error_of([&] { CudaGraph(first, [&] { advance(x); }); }), {"Give each call the graph's stream"});
  check_contains(error_of([&] { CudaGraph(first, [&] { x.to_host(); }); }), {"before the capture"});
  const OwnStream callers;
  graph.launch(stream(callers.handle));
  CudaStream::borrow(static_cast<CUstream_st*>(callers.handle)).synchronize();
  check_elements(x.to_host(), [](int64_t i) { return i + 4; });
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

TEST_CASE("a graph may allocate a kernel's memory, but not borrow the host's", "[gpu][runtime][.]") {
  const OwnStream own;
  const Executable mirror = compile(mirrored, "cuda");
  mirror.load(Device::cuda());
  const Array<float> x = counting<float>({1000}).to(Device::cuda());
  Array<float> y({1000}, Device::cuda());
  std::vector<float> host(1000);
  std::string refusal;
  own.replay(2, [&] {
    float* between = nullptr;
    cuda("cuMemAllocAsync", &between, size_t{4000}, own.handle);
    mirror(x, View(between, {1000}), 100, stream(own.handle));
    refusal = error_of([&] { mirror(host, y, 100, stream(own.handle)); });
    mirror(View(between, {1000}), y, 100, stream(own.handle));
    cuda("cuMemFreeAsync", between, own.handle);
  });
  check_contains(refusal, {"`X` points to host memory"});
  check_elements(y.to_host(), [](int64_t i) { return i; });
}

TEST_CASE("workspaces leave the device's own pool alone", "[gpu][runtime][.]") {
  const OwnStream own;
  void* pool = nullptr;
  cuda("cuDeviceGetMemPool", &pool, 0);
  constexpr int most_used = 8;
  uint64_t bytes = 0;
  cuda("cuMemPoolSetAttribute", pool, most_used, &bytes);
  const Array<float> x = counting<float>({1 << 20}).to(Device::cuda());
  Array<float> y({1 << 20}, Device::cuda());
  jit(mirrored, "cuda")(x, y, 1024, stream(own.handle));
  check_elements(y.to_host(), [](int64_t i) { return (1 << 20) - 1 - i; });
  for (const int attribute : {most_used, detail::cu::pool_release_threshold}) {
    cuda("cuMemPoolGetAttribute", pool, attribute, &bytes);
    CHECK(bytes == 0);
  }
}

TEST_CASE("in a green context, sm_count() is its own, and outputs and workspaces work", "[gpu][runtime][.]") {
  if (!GreenStream::available()) {
    WARN("skipped: this driver has no green contexts");
    return;
  }
  const OwnStream own;
  const Executable count = compile(counts_multiprocessors, "cuda");
  const Executable mirror = compile(mirrored, "cuda");
  const ExportedLibrary library({counts_multiprocessors}, {"--target=" + count.target().str()});
  const auto check_count = [&](void* on, int expected) {
    Array<float> x({2}, Device::cuda());
    count(x, stream(on));
    CHECK(library.call("counts_multiprocessors_launch", x.data(), on) == "success");
    cuda("cuStreamSynchronize", on);
    check_elements(x.to_host(), [&](int64_t i) { return i == 0 ? 2 * expected : expected; });
  };
  const auto copies = [](Tensor<float, 1000> X, Output<float, 1000> Y) {
    for (auto block : Kernel(1)) copy(X, Y);
  };
  const Executable duplicate = compile(prim_func("duplicate", +copies, {"X", "Y"}), "cuda");
  const int all = detail::CudaDriver::instance().attribute(detail::cu::multiprocessor_count, 0);
  for (const unsigned wanted : {16U, 8U}) {
    check_count(own.handle, all);
    const GreenStream green(wanted);
    CHECK(green.multiprocessors < all);
    check_count(green.handle, green.multiprocessors);
    const Array<float> x = counting<float>({1000}).to(Device::cuda());
    Array<float> y = duplicate(x, stream(green.handle));
    Array<float> z({1000}, Device::cuda());
    mirror(y, z, 100, stream(green.handle));
    cuda("cuStreamSynchronize", green.handle);
    check_elements(z.to_host(), [](int64_t i) { return 999 - i; });
  }
}

TEST_CASE("persistent clusters of 4 and 8 take each tile once", "[ways][runtime]") {
  on_every_way([](const Way& way) {
    const int64_t rows = way.is_gpu() ? 20000 : 600;
    const Array<half> a = small_integers<half>({rows, int64_t{64}}, 1);
    const Array<half> b = small_integers<half>({64, 64}, 2);
    for (const int size : {4, 8}) {
      Array<float> c({rows, int64_t{64}});
      run(way, clustered, a, b, c, sharing = size);
      check_elements(c, [&](int64_t i) { return product_element(a, b, i); });
    }
  });
  const Module lowered = lower(specialize(clustered, sharing = 4), "cuda -arch=sm_90");
  check_contains(print_source(parse_script(lowered.script())), {"__cluster_dims__(4, 1, 1)", "gridDim.x / 4"});
}

TEST_CASE("they do so when exported, and in a green context", "[gpu][runtime][.]") {
  const OwnStream own;
  constexpr int64_t rows = 20000;
  const Array<half> a = small_integers<half>({rows, int64_t{64}}, 1);
  const Array<half> b = small_integers<half>({64, 64}, 2);
  const Array<half> operands[] = {a.to(Device::cuda()), b.to(Device::cuda())};
  const JitKernel multiply = jit(clustered, "cuda");
  const ExportedLibrary library(
      {clustered}, {"--target=" + detail::with_detected_architecture("cuda").str(), "--const=sharing=4,8"});
  const auto check_on = [&](void* on) {
    for (const int64_t size : {4, 8}) {
      Array<float> c({rows, int64_t{64}}, Device::cuda());
      multiply(operands[0], operands[1], c, sharing = size, stream(on));
      CHECK(library.call("clustered_launch", operands[0].data(), operands[1].data(), c.data(), rows, size, on) ==
            "success");
      cuda("cuStreamSynchronize", on);
      check_elements(c.to_host(), [&](int64_t i) { return 2 * product_element(a, b, i); });
    }
  };
  check_on(own.handle);
  if (GreenStream::available()) check_on(GreenStream(16).handle);
}

TEST_CASE("a call whose second launch is too large for sync_grid() runs neither", "[gpu][runtime][.]") {
  const OwnStream own;
  const ExportedLibrary library(meeting_kernels(), {"--target=" + detail::with_detected_architecture("cuda").str()});
  const int64_t fitting = int64_t{4} * detail::CudaDriver::instance().attribute(detail::cu::multiprocessor_count, 0);
  for (const PrimFunc& kernel : meeting_kernels()) {
    const Executable exe = compile(kernel, "cuda");
    Array<float> x({2}, Device::cuda());
    check_contains(error_of([&] { exe(x, 100000); }), {"sync_grid() needs all 100000 blocks"});
    check_contains(library.call(kernel.name() + "_launch", x.data(), int64_t{100000}, nullptr), {"sync_grid() needs"});
    exe(x, fitting);
    check_elements(x.to_host(), [&](int64_t i) { return i == 0 ? 1 : fitting; });
  }
}

TEST_CASE("an Array is freed by a thread that has no context", "[gpu][runtime][.]") {
  std::optional<Array<float>> x(std::in_place, Dims{1 << 20}, Device::cuda());
  const float* const memory = x->data();
  CHECK(is_allocated(memory));
  on_threads(1, [&](int) { x.reset(); });
  CHECK_FALSE(is_allocated(memory));
}

// A reset would take the memory of every other test, so this has a process to itself.
TEST_CASE("after a reset, what is left from before harms nothing", "[resets][.]") {
  const JitKernel mirror = jit(mirrored, "cuda");
  const auto check_mirror = [&](const Array<float>& x) {
    Array<float> y({1000}, Device::cuda());
    mirror(x, y, 100);
    check_elements(y.to_host(), [](int64_t i) { return 999 - i; });
  };
  for (const bool used_again : {false, true}) {
    std::optional<Array<float>> stale = counting<float>({1000}).to(Device::cuda());
    std::optional<Executable> loaded = compile(stepped, "cuda");
    loaded->load(Device::cuda());
    check_mirror(*stale);
    cuda("cuDevicePrimaryCtxReset_v2", 0);
    if (!used_again) stale.reset(), loaded.reset();
    const Array<float> fresh = counting<float>({1000}).to(Device::cuda());
    stale.reset(), loaded.reset();
    REQUIRE(is_allocated(fresh.data()));
    check_mirror(fresh);
  }
}

TEST_CASE("a process may reset its device", "[gpu][runtime][.]") {
  const detail::ProcessResult child =
      detail::run_process({std::filesystem::read_symlink("/proc/self/exe"), "[resets]"});
  check_contains(child.output + child.errors, {"All tests passed"});
  CHECK(child.succeeded());
}
