// A CUDA launcher asks of the driver just what the runtime does.
#include "exported.hpp"
#include "kernels.hpp"
#include "stand_in.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::standalone;

TEST_CASE("a launcher picks architecture, specialisation and variant, and then does what a call does", "[stand-in]") {
  const Command words{"--target=cuda -arch=sm_80", "--target=cuda -arch=sm_90", "--const=N=64,192"};
  const ExportedLibrary library(exported({multiplied}, "launcher", words));
  stand_in::set_recording(true);
  for (const int device : {0, 1}) {
    for (const int64_t columns : {64, 192}) {
      const Executable exe = compile(multiplied, device == 0 ? "cuda -arch=sm_90" : "cuda -arch=sm_80", N = columns);
      for (const uintptr_t a : {0x1000000, 0x1000002, 0x1000010}) {
        stand_in::expect_arguments(4, device == 0 && a % 16 == 0 ? 2 : 0);
        stand_in::take_record();
        exe(View(address(a), DType::Half, {300, 256}), View(address(0x2000000), DType::Half, {columns, 256}),
            View(address(0x3000000), DType::Float, {int64_t{300}, columns}), stream(stand_in::stream_on(device)));
        const std::string by_runtime = stand_in::take_record();
        const int before = stand_in::current_device();
        CHECK(library.call("multiplied_launch", address(a), address(0x2000000), address(0x3000000), int64_t{300},
                           columns, stand_in::stream_on(device)) == "success");
        CHECK(stand_in::take_record() == by_runtime);
        CHECK(stand_in::current_device() == before);
        check_contains(by_runtime, {"multiplied_kernel<<<"});
      }
    }
  }
}

TILE_KERNEL(unfolded, Tensor<half, 2, 9, M, 64> X, Tensor<half, 64, 384> Y) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 64> patches;
    for (auto tap : Pipelined(6, stages(2))) {
      copy(im2col(X, 2, 3, 2, 1, 3)(0, tap * 64), patches);
      copy(patches, Y(0, tap * 64));
    }
  }
}

TEST_CASE("a launcher and a call encode the same im2col map, with room for a window", "[stand-in]") {
  const ExportedLibrary library(exported({unfolded}, "launcher", {"--target=cuda -arch=sm_90"}));
  const Executable exe = compile(unfolded, "cuda -arch=sm_90");
  stand_in::set_recording(true);
  // Corners go down and then across. An image of width 2 is too narrow for the window.
  for (const auto& [width, map] : {std::pair{20, "2x9x20x64, pitch 2560, from -1,-1 to -3,-5 by 2,2, box 64x64]"},
                                   {2, "2x9x2x64, pitch 256, from -1,-1 to -3,-2 by 2,2, box 64x64]"}}) {
    stand_in::expect_arguments(3, 1);
    stand_in::take_record();
    exe(View(address(0x1000), DType::Half, {2, 9, width, 64}), View(address(0x100000), DType::Half, {64, 384}));
    const std::string by_runtime = stand_in::take_record();
    check_contains(by_runtime, {map});
    CHECK(library.call("unfolded_launch", address(0x1000), address(0x100000), int64_t{width}, nullptr) == "success");
    CHECK(stand_in::take_record() == by_runtime);
  }
}

TEST_CASE("a launcher provides workspaces, reports failures, and serves many threads", "[stand-in]") {
  const ExportedLibrary library({mirrored}, {"--target=cuda -arch=sm_90", "--target=c"});
  check_contains(library.header, {" mirrored_run(", " mirrored_launch("});
  const auto launch = [&](int64_t chunk, void* on) {
    return library.call("mirrored_launch", address(1024), address(2048), nullptr, chunk, int64_t{100}, on);
  };
  stand_in::set_recording(true);
  stand_in::expect_arguments(3);
  for (const char* function : {"cuStreamGetCtx", "cuCtxGetId", "cuDeviceGetAttribute", "cuMemPoolCreate",
                               "cuMemPoolSetAttribute", "cuMemAllocFromPoolAsync", "cuModuleLoadData",
                               "cuModuleGetFunction", "cuFuncSetAttribute", "cuLaunchKernelEx", "cuMemFreeAsync"}) {
    INFO(function);
    stand_in::fail_once(function);
    CHECK(launch(10, stand_in::stream_on(0)) == "the stand-in failed");
    CHECK_FALSE(stand_in::failure_is_pending());
  }
  stand_in::take_record();
  CHECK(launch(10, nullptr) == "success");
  CHECK(stand_in::take_record() == R"(allocate 401 on the stream
mirrored_kernel<<<10, 128, 0>>> on 0: 1024 2048 2147483648
mirrored_kernel_1<<<2, 128, 0>>> on 0: 1024 2048 2147483648
free on the stream
)");
  check_contains(launch(5, nullptr), {"breaks require(chunk != 5)"});
  CHECK(stand_in::take_record().empty());
  check_contains(launch(10, stand_in::stream_on(1)), {"none of its code, which is for sm_90, can run"});

  on_threads(4, [&](int) { launch(10, nullptr); });
  CHECK(occurrences(stand_in::take_record(), "<<<") == 8);
}

TEST_CASE("a launcher sizes each grid, and gives each launch its attributes and image", "[stand-in]") {
  const Module lowered = parse_script(R"(tile script 1
stage optimized
target "cuda -arch=sm_90"
dyn M
sm_count sms
kernel k(stream: tensor float[M, 4], cuLaunchKernelEx) {
  [b], t = launch(grid: [sms], threads: 32, l2_tensor: stream[0, 0], l2_hit_ratio: float(0.5)) {
    sync_grid()
  }
  [b], t, rank = launch(grid: [cuLaunchKernelEx, ceildiv(M, 4)], threads: 64, dependent: true, cluster_size: 16,
                        backend_config: "{\"cuda\": {\"nvrtc\": [\"-G\"]}}") {
  }
})");
  const ExportedLibrary library(R"(#ifdef __cplusplus
extern "C" {
#endif
extern const unsigned char k_kernel_image[], k_kernel_1_image[];
const unsigned char k_kernel_image[] = "first", k_kernel_1_image[] = "second";
)" + lowered.inspect_source("launcher") +
                                "#ifdef __cplusplus\n}\n#endif\n");
  const auto launch = [&](int64_t width, int64_t rows) {
    return library.call("k_launch", address(4), width, rows, nullptr);
  };
  stand_in::set_recording(true);
  stand_in::expect_arguments(4);
  stand_in::take_record();
  CHECK(launch(7, 10) == "success");
  CHECK(launch(-1, 100) == "success");
  check_contains(launch(int64_t{1} << 62, 100), {"the grid has more than"});
  CHECK(stand_in::take_record() == R"(load first on 0
load second on 0
allow large clusters
k_kernel<<<132, 32, 0>>> on 0: 4 7 10 132, 160 bytes at 0x4 persist by 0.5, cooperative
k_kernel_1<<<336, 64, 0>>> on 0: 4 7 10 132, dependent
k_kernel<<<132, 32, 0>>> on 0: 4 -1 100 132, 1000 bytes at 0x4 persist by 0.5, cooperative
)");
  stand_in::set_recording(false);  // later kernels have fewer arguments to read
}
