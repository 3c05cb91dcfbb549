#include <thread>

#include "../testing.hpp"
#include "tile/runtime/cuda_driver.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Const<"step", float> step{1};

}  // namespace

TILE_KERNEL(advanced, Tensor<float, M> X) {
  for (auto block : Kernel(ceildiv(M, 256)))
    for (auto i : Parallel(256)) X(block * 256 + i) += step;
}

TEST_CASE("jit builds once for each set of constants, and never for a dynamic extent") {
  const auto advance = jit(advanced, "c");
  std::vector<float> x(3);
  advance(x);
  x.resize(1000);
  advance(x, step = 1);
  CHECK(advance.specialization_count() == 1);
  advance(x, step = 0.0F);
  advance(x, step = -0.0F);
  CHECK(advance.specialization_count() == 3);
  CHECK(x[2] == 2);
  CHECK(x[999] == 1);
}

TEST_CASE("an executable is one specialisation") {
  const Executable exe = compile(advanced, "c", step = 2);
  std::vector<float> x{1};
  exe(x);
  CHECK(x[0] == 3);
  check_contains(exe.inspect_source("c"), {"advanced_kernel", "step = float(2)"});
  check_contains(error_of([&] { exe(x, step = 3); }), {"was compiled with step = float(2)"});
  check_contains(error_of([&] { exe.inspect_source("ptx"); }), {"no source of kind `ptx`"});
}

TEST_CASE("a host pointer for CUDA, or a device array for the host, is an error that names the argument", "[gpu][.]") {
  std::vector<float> x(8);
  check_contains(error_of([&] { jit(advanced, "cuda")(x); }), {"argument `X` points to host memory"});
  Array<float> on_device({8}, Device::cuda());
  check_contains(error_of([&] { jit(advanced, "c")(on_device); }), {"argument `X` is on a GPU"});
  check_contains(error_of([&] { interpret(advanced, on_device); }), {"argument `X` is on a GPU"});
}

TEST_CASE("L2 is set aside while a kernel that asks for it is loaded", "[gpu][.]") {
  const detail::CudaDriver& driver = detail::CudaDriver::instance();
  driver.context_of(nullptr);
  const auto set_aside = [&] {
    size_t bytes = 0;
    driver.get_limit(&bytes, detail::cu::limit_persisting_l2_bytes);
    return bytes;
  };
  const size_t before = set_aside();
  {
    const Executable exe = compile(find_kernel("assured"), "cuda");
    exe(Array<float>({512}, Device::cuda()));
    CHECK(set_aside() > before);
  }
  CHECK(set_aside() == before);
}

TEST_CASE("an Array copies from and to tensors like itself, and a refused copy changes nothing", "[runtime]") {
  Array<float> x({2, 3});
  std::vector<float> flat{1, 2, 3, 4, 5, 6};
  x.copy_from(flat);
  const auto from = [&](const View& view) { return error_of([&] { x.copy_from(view); }); };
  check_contains(from({flat.data(), {3, 2}}), {"cannot copy float[3, 2] to float[2, 3]: the shapes differ"});
  check_contains(from({flat.data(), {5}}), {"the shapes differ"});
  check_contains(from({flat.data(), DType::Int32, {6}}), {"the element types differ"});
  check_contains(from({flat.data(), {2, 3}, {1, 2}}), {"not contiguous"});
  check_contains(from({static_cast<float*>(nullptr), {6}}), {"null pointer"});
  check_contains(from({x.data() + 5, {6}}), {"they overlap"});
  check_contains(error_of([&] { x.copy_to(std::as_const(flat)); }), {"points to const"});
  Array<float> y({2, 3});
  x.copy_to(y);
  x.zero();
  check_elements(x, [](int64_t) { return 0; });
  check_elements(y, [](int64_t i) { return i + 1; });
}
