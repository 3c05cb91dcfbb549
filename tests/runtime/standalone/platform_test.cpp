// The runtime and launchers keep to what CUDA's devices, contexts and versions allow.
#include "exported.hpp"
#include "kernels.hpp"
#include "stand_in.hpp"
#include "tile/runtime/cuda_driver.hpp"
#include "tile/runtime/nvrtc.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::standalone;

namespace {

View device_floats(int64_t count, uintptr_t start = 64) { return {address(start), DType::Float, {count}}; }

/// What the stand-in was asked while `work` ran.
std::string record_of(detail::FunctionRef<void()> work) {
  stand_in::set_recording(true);
  stand_in::expect_arguments(0);
  stand_in::take_record();
  work();
  return stand_in::take_record();
}

struct GpuTensor {
  void* data;
  struct {
    int32_t device_type;
    int32_t device_id;
  } device;
  int32_t ndim;
  struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
  } dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

}  // namespace

TEST_CASE("memory of another GPU is refused by name, also in a call like the last", "[stand-in]") {
  const Executable exe = compile(stepped, "cuda -arch=sm_80");
  Array<float> arrays[] = {Array<float>({8}, Device::cuda(0)), Array<float>({8}, Device::cuda(1))};
  int64_t length = 8;
  for (const int device : {0, 1}) {
    const Stream on = stream(stand_in::stream_on(device));
    const auto tensor = [&](int type, int id) {
      return GpuTensor{address(64), {type, id}, 1, {2, 32, 1}, &length, nullptr, 0};
    };
    const std::string wrong = fmt::format("`X` is on GPU {}, but this call runs on GPU {}", 1 - device, device);
    const int before = stand_in::launches();
    exe(arrays[device], on);
    check_contains(error_of([&] { exe(arrays[1 - device], on); }), {wrong});
    exe(tensor(2, device), on);
    check_contains(error_of([&] { exe(tensor(2, 1 - device), on); }), {wrong});
    check_contains(error_of([&] { exe(tensor(10, device), on); }), {"`X` is a DLTensor on a device that is neither"});
    exe(View(arrays[1 - device].data(), {8}), on);
    CHECK(stand_in::launches() == before + 3);
  }
  const TuningSpace on_host{.target = "c", .records = ""};
  check_contains(error_of([&] { autotune(stepped, on_host, arrays[0]); }), {"`X` is on a GPU"});
}

TEST_CASE("a capture takes a graph's own memory and workspaces, but not the host's memory", "[stand-in]") {
  const Executable exe = compile(mirrored, "cuda -arch=sm_80");
  void* const own = stand_in::stream_on(1);
  const auto call = [&](const View& from) { return error_of([&] { exe(from, device_floats(8), 4, stream(own)); }); };
  const View reserved = device_floats(8, uintptr_t{1} << 33U);
  std::vector<float> host(8);
  stand_in::set_capturing(own);
  CHECK(call(reserved) == "no error");
  check_contains(call(View(host.data(), {8})), {"`X` points to host memory"});
  const ExportedLibrary library({mirrored}, {"--target=cuda -arch=sm_80"});
  CHECK(library.call("mirrored_launch", address(64), address(256), nullptr, int64_t{4}, int64_t{8}, own) == "success");
  stand_in::set_capturing(nullptr);
  check_contains(call(reserved), {"`X` points to host memory"});
}

TEST_CASE("persistent clusters are as many as fit at once", "[stand-in]") {
  const ExportedLibrary library({clustered}, {"--target=cuda -arch=sm_90", "--const=sharing=2,4,8"});
  const auto check_launch = [&](int64_t size, void* on, const std::string& expected) {
    const Executable exe = compile(clustered, "cuda -arch=sm_90", sharing = size);
    const auto by_runtime = [&] {
      return error_of([&] {
        exe(View(address(0x1000000), DType::Half, {640, 64}), View(address(0x2000000), DType::Half, {64, 64}),
            View(address(0x3000000), DType::Float, {640, 64}), stream(on));
      });
    };
    const auto by_launcher = [&] {
      return library.call("clustered_launch", address(0x1000000), address(0x2000000), address(0x3000000), int64_t{640},
                          size, on);
    };
    for (const detail::FunctionRef<std::string()> call :
         {detail::FunctionRef<std::string()>(by_runtime), {by_launcher}}) {
      std::string outcome;
      const std::string record = record_of([&] { outcome = call(); });
      check_contains(record + outcome, {expected});
    }
  };
  check_launch(2, stand_in::stream_on(0), "<<<132, ");
  check_launch(4, stand_in::stream_on(0), "<<<120, ");
  check_launch(8, stand_in::stream_on(0), "<<<120, ");
  if (!stand_in::has_green_contexts()) return;
  check_launch(8, stand_in::green_stream(20), "<<<16, ");
  check_launch(8, stand_in::green_stream(4), "does not fit the");
}

TEST_CASE("sm_count() is a green context's own", "[stand-in]") {
  if (!stand_in::has_green_contexts()) {
    WARN("skipped: this cuda.h has no green contexts");
    return;
  }
  const Executable exe = compile(counts_multiprocessors, "cuda -arch=sm_90");
  const ExportedLibrary library({counts_multiprocessors}, {"--target=cuda -arch=sm_90"});
  for (const int count : {132, 16, 32, 132}) {
    void* const on = count == 132 ? stand_in::stream_on(0) : stand_in::green_stream(count);
    const std::string record = record_of([&] {
      exe(device_floats(2), stream(on));
      CHECK(library.call("counts_multiprocessors_launch", address(64), on) == "success");
    });
    CHECK(occurrences(record, fmt::format("<<<{}, ", count)) == 2);
  }
}

TEST_CASE("a later launch that is too large for sync_grid() keeps the earlier ones from running", "[stand-in]") {
  const ExportedLibrary library(meeting_kernels(), {"--target=cuda -arch=sm_90"});
  constexpr int64_t most = int64_t{16} * 132;
  void* const on = stand_in::stream_on(0);
  for (const PrimFunc& kernel : meeting_kernels()) {
    const Executable exe = compile(kernel, "cuda -arch=sm_90");
    const auto exported_call = [&](int64_t blocks) {
      return library.call(kernel.name() + "_launch", address(64), blocks, on);
    };
    const int before = stand_in::launches();
    exe(device_floats(2), most, stream(on));
    CHECK(exported_call(most) == "success");
    check_contains(error_of([&] { exe(device_floats(2), most + 1, stream(on)); }),
                   {"kernels.hpp:", "needs all 2113 blocks"});
    check_contains(exported_call(most + 1), {"sync_grid() needs all blocks"});
    CHECK(stand_in::launches() == before + 4);
  }
}

TEST_CASE("machine code is loaded wherever it runs, and plain cuda is what this NVRTC has", "[stand-in]") {
  const Executable exe = compile(stepped, "cuda -arch=sm_80");
  const ExportedLibrary library({stepped}, {"--target=cuda -arch=sm_80"});
  void* const on = stand_in::stream_on(1);
  for (const auto& [version, image, detected] :
       {std::tuple{89, "cubin", "sm_89"}, {87, "ptx", "sm_87"}, {120, "ptx", "sm_89"}, {86, "cubin", "sm_86"}}) {
    stand_in::replace_second_device(version);
    const std::string record = record_of([&] {
      exe(device_floats(8), stream(on));
      CHECK(library.call("stepped_launch", address(64), int64_t{8}, on) == "success");
    });
    CHECK(occurrences(record, fmt::format("load fast {} sm_80 on 1", image)) == 2);
    const detail::ContextGuard guard(detail::CudaDriver::instance().primary_context(1));
    CHECK(compile(stepped, "cuda").target().architecture() == detected);
  }
}

TEST_CASE("what an old NVRTC cannot compile is one line with the version that can", "[stand-in]") {
  for (const auto& [architecture, version] : {std::pair{"sm_100", "12.8"}, {"sm_103", "12.9"}, {"sm_110", "13.0"}}) {
    check_contains(error_of([&, name = architecture] { compile(stepped, fmt::format("cuda -arch={}", name)); }),
                   {fmt::format("{} needs NVRTC {} or later, and this is 12.0", architecture, version)});
  }
  const Setting no_cache("TILE_CACHE_MIB", "0");
  const auto failure = [](const auto& body, const Target& target) {
    stand_in::fail_once("nvrtcCompileProgram");
    return error_of([&] { compile(prim_func("k", +body, {"X", "Y"}), target); });
  };
  const auto adds = [](Tensor<float, 4096> X, Tensor<float, 4096> Y) {
    for (auto block : Kernel(1)) atomic_add(Y, X);
  };
  const auto spreads = [](Tensor<float, 4096> X, Tensor<float, 1> Y) {
    for (auto block : Kernel(1, spread(2))) {
      Fragment<float, 4096> x;
      copy(X, x);
      Y(0) = reduce_sum(x);
    }
  };
  const auto narrows = [](Tensor<float, 64> X, Tensor<float8_e5m2, 64> Y) {
    for (auto block : Kernel(1)) copy(X, Y);
  };
  const auto multiplies = [](Tensor<float8_e4m3, 64, 64> X, Tensor<float8_e4m3, 64, 64> Y) {
    for (auto block : Kernel(1)) {
      Shared<float8_e4m3, 64, 64> x;
      Fragment<float, 64, 64> sum;
      copy(X, x);
      clear(sum);
      gemm(x, x, sum, transpose_b);
      copy(sum, Y);
    }
  };
  check_contains(failure(adds, "cuda -arch=sm_90"), {"atomic_add of float vectors needs NVRTC 12.1"});
  check_contains(failure(spreads, "cuda -arch=sm_90"), {"spread() needs NVRTC 12.1"});
  check_contains(failure(narrows, "cuda -arch=sm_89"), {"8-bit floats on sm_89 needs NVRTC 12.1"});
  check_contains(failure(multiplies, "cuda -arch=sm_89"), {"mma.sync needs NVRTC 12.4"});
  check_contains(failure(narrows, "cuda -arch=sm_90"), {"NVRTC's log"});
}

TEST_CASE("NVRTC is sought under CUDA_HOME by the names of a toolkit and of a wheel", "[stand-in]") {
  const Setting unset("TILE_NVRTC", "");
  const Setting home("CUDA_HOME", "/home");
  const std::vector<std::string> names = detail::Nvrtc::candidates();
  for (const char* name : {"/home/lib/libnvrtc.so.12", "/home/lib/libnvrtc.so.13", "/home/lib64/libnvrtc.so"})
    CHECK(std::count(names.begin(), names.end(), name) == 1);
}

TEST_CASE("what outlives a reset or its context releases nothing, and the rest is released", "[stand-in]") {
  const Device device = Device::cuda(1);
  void* const on = stand_in::stream_on(1);
  for (const bool used_again : {false, true}) {
    std::optional<Array<float>> stale(std::in_place, Dims{8}, device);
    std::optional<Executable> exe = compile(stepped, "cuda -arch=sm_80");
    (*exe)(*stale, stream(on));
    const float* const old_address = stale->data();
    stand_in::destroy_context_of(on);
    std::optional<Array<float>> fresh;
    if (used_again) REQUIRE(fresh.emplace(Dims{8}, device).data() == old_address);
    CHECK(record_of([&] { stale.reset(), exe.reset(); }).empty());
    CHECK(record_of([&] { fresh.reset(); }) == (used_again ? "free\n" : ""));
  }

  const auto zeros = [](Tensor<float, 8> X, Output<float, 8> Y) {
    for (auto block : Kernel(1)) copy(X, Y);
  };
  for (const bool destroyed : {false, true}) {
    void* const green = stand_in::green_stream(16);
    std::optional<Executable> exe = compile(prim_func("k", +zeros, {"X", "Y"}), "cuda -arch=sm_80");
    std::optional<Outputs> outputs = (*exe)(device_floats(8), stream(green));
    if (destroyed) stand_in::destroy_context_of(green);
    CHECK(record_of([&] { outputs.reset(), exe.reset(); }) == (destroyed ? "" : "free\n"));
  }
}

TEST_CASE("autotune restores a GPU's data before every launch", "[stand-in]") {
  Array<float> x({100}, Device::cuda());
  const std::string record = record_of([&] { autotune(stepped, {.records = ""}, x, stream(stand_in::stream_on(0))); });
  const int64_t launches = occurrences(record, "<<<");
  CHECK(launches > 10);
  // The first is on a new copy, and the last on the caller's own.
  CHECK(occurrences(record, "copy 400 on the stream\nstepped_kernel<<<") == launches - 2);
}
