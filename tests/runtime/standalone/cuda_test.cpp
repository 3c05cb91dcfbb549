// What the runtime asks of the CUDA driver.
#include "allocations.hpp"
#include "kernels.hpp"
#include "stand_in.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::standalone;

namespace {

TILE_KERNEL(everywhere, Tensor<float, 200> X) {
  for (auto block : Kernel(sm_count())) X(block) = 1;
}

constexpr Dyn<"width"> any_width;

TILE_KERNEL(cleared_rows, Tensor<half, 4, any_width> X) {
  for (auto row : Kernel(4))
    for (auto i : Parallel(any_width)) X(row, i) = 0;
}

View floats(uintptr_t start, int64_t count) { return {address(start), DType::Float, {count}}; }

Arguments operands(int64_t rows, uintptr_t start = 0x1000000) {
  return Arguments::of(View(address(start), DType::Half, {rows, 256}), View(address(0x2000000), DType::Half, {64, 256}),
                       View(address(0x3000000), DType::Float, {rows, 64}));
}

void start_recording(int integers, int maps = 0) {
  stand_in::set_recording(true);
  stand_in::expect_arguments(integers, maps);
  stand_in::take_record();
}

}  // namespace

TEST_CASE("a call runs in its stream's context, loads once in each, and leaves the thread's alone", "[stand-in]") {
  const int before = stand_in::loaded_modules();
  {
    const Executable exe = compile(stepped, "cuda -arch=sm_86");
    start_recording(2);
    exe(floats(64, 1000));
    exe(floats(64, 1), stream(stand_in::stream_on(1)));
    CHECK(stand_in::current_device() == 0);
    exe(floats(68, 257), stream(stand_in::stream_on(1)));
    exe(floats(64, 2), stream(stand_in::stream_on(0)));
    exe(floats(64, 0));
    CHECK(stand_in::take_record() == R"(load fast ptx sm_86 on 0
stepped_kernel<<<4, 128, 0>>> on 0: 64 1000
load fast cubin sm_86 on 1
stepped_kernel<<<1, 128, 0>>> on 1: 64 1
load general cubin sm_86 on 1
stepped_kernel<<<2, 128, 0>>> on 1: 68 257
stepped_kernel<<<1, 128, 0>>> on 0: 64 2
load general ptx sm_86 on 0
)");
  }
  CHECK(stand_in::loaded_modules() == before);
  check_contains(error_of([] { compile(stepped, "cuda -arch=sm_90").load(1); }), {"this sm_86 GPU cannot run"});
}

TEST_CASE("each launch has the tensor maps of its own call, however many came between", "[stand-in]") {
  const Executable exe = compile(multiplied, "cuda", N = 64);
  for (int round = 0; round < 2; ++round) {
    for (int64_t call = 0; call < 80; call += round + 1) {
      const int64_t rows = 100 + call / 4 % 7;
      const uintptr_t start = 0x1000000 + call / 3 % 5 * 16;
      start_recording(4, 3);  // A has another for its last rows
      exe(operands(rows, start));
      check_contains(stand_in::take_record(), {fmt::format("[{:#x} {}x256 of half, pitch 512, box ", start, rows),
                                               "[0x2000000 64x256 of half, pitch 512, box ", "x64, swizzle 128]"});
    }
  }
}

TEST_CASE("a call whose extent outgrows the fast variant takes the general one", "[stand-in]") {
  const Executable exe = compile(stepped, "cuda -arch=sm_90");
  start_recording(2);
  exe(floats(64, 1000));
  exe(floats(64, 1 << 30));
  CHECK(occurrences(stand_in::take_record(), "load general") == 0);
  exe(floats(64, (1 << 30) + 1));
  check_contains(stand_in::take_record(), {"load general", "<<<4194305, "});
}

TEST_CASE("code for odd rows is built by the first such call, or by load", "[stand-in]") {
  const Setting no_cache("TILE_CACHE_MIB", "0");
  const auto call_each = [](const Executable& exe) {
    std::vector<int> built;
    for (const auto& [start, width] : {std::pair(64, 800), {64, 801}, {64, 803}, {66, 803}, {64, 808}}) {
      const int before = stand_in::compilations();
      exe(View(address(start), DType::Half, {4, width}));
      built.push_back(stand_in::compilations() - before);
    }
    return built;
  };
  stand_in::set_recording(false);
  const Executable lazy = compile(cleared_rows, "cuda");
  lazy(View(address(64), DType::Half, {4, 8}));
  CHECK(call_each(lazy) == std::vector{0, 1, 0, 1, 0});
  const Executable loaded = compile(cleared_rows, "cuda");
  loaded.load(Device::cuda());
  CHECK(call_each(loaded) == std::vector{0, 0, 0, 0, 0});
}

TEST_CASE("the same call on another device takes that one's count of multiprocessors", "[stand-in]") {
  const Executable exe = compile(everywhere, "cuda -arch=sm_80");
  for (const int device : {0, 1, 1, 0}) {
    start_recording(2);
    exe(floats(64, 200), stream(stand_in::stream_on(device)));
    check_contains(stand_in::take_record(),
                   {fmt::format("<<<{0}, 128, 0>>> on {1}: 64 {0}", device == 0 ? 132 : 84, device)});
  }
}

TEST_CASE("once loaded, no call compiles, allocates or synchronises", "[stand-in]") {
  const Executable exe = compile(multiplied, "cuda", N = 64);
  const JitKernel advance = jit(stepped, "cuda");
  exe.load(Device::cuda());
  start_recording(0);
  advance(floats(64, 5), step = 2);
  stand_in::take_record();
  stand_in::set_recording(false);
  const int launches = stand_in::launches();
  const int compilations = stand_in::compilations();
  const int64_t before = allocations;
  for (int64_t rows = 1; rows <= 50; ++rows) {
    exe(operands(rows, 0x1000000 + rows % 3 * 8), stream(stand_in::stream_on(0)));
    advance(floats(64, rows), step = 2);
  }
  const int64_t made = allocations - before;
  CHECK(before > 0);
  CHECK(made == 0);
  CHECK(stand_in::launches() == launches + 100);
  CHECK(stand_in::compilations() == compilations);
  CHECK(stand_in::take_record().empty());
}

TEST_CASE("threads that share a cold kernel build it once, and load it once on each device", "[stand-in]") {
  const Setting no_cache("TILE_CACHE_MIB", "0");
  const JitKernel run = jit(multiplied, "cuda -arch=sm_86");
  const Executable with_maps = compile(multiplied, "cuda", N = 64);
  start_recording(0);
  const int compilations = stand_in::compilations();
  on_threads(8, [&](int thread) {
    for (int call = 0; call < 20; ++call) {
      run(operands(1 + call, 0x1000000 + call % 2 * 2), stream(stand_in::stream_on(thread % 2)));
      with_maps(operands(1 + call + thread));
    }
  });
  const std::string record = stand_in::take_record();
  CHECK(stand_in::compilations() == compilations + 2);
  CHECK(occurrences(record, "load ") == 5);
  CHECK(occurrences(record, ">>> on 0") == 240);
  CHECK(occurrences(record, ">>> on 1") == 80);
}

TEST_CASE("every failure of the driver or NVRTC is an error, and the next call works", "[stand-in]") {
  const Setting no_cache("TILE_CACHE_MIB", "0");
  const int before = stand_in::loaded_modules();
  uintptr_t unseen = 0x1100000;
  start_recording(0);
  for (const std::string function :
       {"nvrtcCreateProgram", "nvrtcCompileProgram", "nvrtcGetProgramLog", "nvrtcGetPTX", "nvrtcGetCUBIN",
        "cuStreamGetCtx", "cuCtxGetCurrent", "cuCtxGetId", "cuCtxGetDevice", "cuDeviceGetAttribute",
        "cuModuleLoadDataEx", "cuModuleGetFunction", "cuFuncSetAttribute", "cuPointerGetAttribute",
        "cuTensorMapEncodeTiled", "cuLaunchKernelEx"}) {
    INFO(function);
    const JitKernel run = jit(multiplied, "cuda -arch=sm_90");
    const Arguments call = Arguments::of(operands(8, unseen += 256), stream(stand_in::stream_on(0)));
    stand_in::fail_once(function);
    const std::string error = error_of([&] { run(call); });
    CHECK_FALSE(stand_in::failure_is_pending());
    check_contains(error, {"the stand-in failed", function.starts_with("cu") ? function : ""});
    if (function == "nvrtcCompileProgram") check_contains(error, {"NVRTC's log"});
    if (function == "cuModuleLoadDataEx") check_contains(error, {"the driver's log"});
    CHECK(error_of([&] { run(call); }) == "no error");
  }
  CHECK(stand_in::loaded_modules() == before);
}

TEST_CASE("a workspace lives on the stream, and a refused call launches nothing", "[stand-in]") {
  const Executable exe = compile(mirrored, "cuda");
  exe.load(0);
  start_recording(0);
  exe(floats(1024, 100), floats(2048, 100), 10);
  CHECK(stand_in::take_record() == R"(allocate 401 on the stream
mirrored_kernel<<<10, 128, 0>>> on 0:
mirrored_kernel_1<<<2, 128, 0>>> on 0:
free on the stream
)");
  std::vector<float> host(100);
  check_contains(error_of([&] { exe(floats(1024, 100), host, floats(4096, 100), 10); }), {"`Y` points to host memory"});
  CHECK(stand_in::take_record().empty());
}

TEST_CASE("device code comes from the disk cache, by its source, architecture and options", "[stand-in]") {
  const detail::TemporaryFolder folder;
  const Setting cache("TILE_CACHE_DIR", folder.file("cache"));
  const auto compiles = [](const Target& target, float amount) {
    const int before = stand_in::compilations();
    CHECK(compile(stepped, target, step = amount).build_log() == "NVRTC's log");
    return stand_in::compilations() > before;
  };
  const auto with = [](const std::string& option) {
    return R"({"kind": "cuda", "arch": "sm_90", "backend_config": {"cuda": {"nvrtc": [")" + option + R"("]}}})";
  };
  for (const bool first : {true, false}) {
    CHECK(compiles("cuda -arch=sm_90", 1) == first);
    CHECK(compiles("cuda -arch=sm_90", 2) == first);
    CHECK(compiles("cuda -arch=sm_80", 1) == first);
    CHECK(compiles(with("-lineinfo"), 1) == first);
    CHECK(compiles(with("--pre-include=mine.h"), 1));
  }
}

TEST_CASE("measure gives a GPU's time per call", "[stand-in]") {
  const Executable exe = compile(stepped, "cuda");
  start_recording(0);
  const auto twice = [&] { exe(floats(64, 8)), exe(floats(64, 8)); };
  for (const bool cold : {false, true}) {
    const Timing timing = measure(Device::cuda(), twice, {.samples = 4, .sample_seconds = 0.01, .cold_cache = cold});
    CHECK(std::abs(timing.median - 0.5e-3) < 1e-9);
    CHECK(timing.minimum == timing.maximum);
  }
}

TEST_CASE("with TILE_NVTX, a profiler sees a range around each launch", "[nvtx][.]") {
  const Executable exe = compile(mirrored, "cuda");
  exe.load(0);
  start_recording(0);
  exe(floats(1024, 100), floats(2048, 100), floats(4096, 100), 10);
  CHECK(stand_in::take_record() == R"(push mirrored_kernel
mirrored_kernel<<<10, 128, 0>>> on 0:
pop
push mirrored_kernel_1
mirrored_kernel_1<<<2, 128, 0>>> on 0:
pop
)");
}
