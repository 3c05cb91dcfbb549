// Calls through C.
#include "allocations.hpp"
#include "kernels.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::standalone;

TEST_CASE("threads share one jit kernel, and build each specialisation once") {
  const JitKernel advance = jit(stepped, "c");
  std::vector<std::vector<float>> data(6, std::vector<float>(600));
  on_threads(6, [&](int thread) {
    for (int call = 0; call < 20; ++call) advance(data[thread], step = 1 + thread % 3);
  });
  CHECK(advance.specialization_count() == 3);
  for (size_t i = 0; i < data.size(); ++i) CHECK(data[i] == std::vector(600, static_cast<float>(20 * (1 + i % 3))));
}

TEST_CASE("a warm call through C allocates nothing") {
  const JitKernel advance = jit(stepped, "c");
  std::vector<float> x(600);
  advance(x, step = 2);
  const int64_t before = allocations;
  advance(View(x.data(), {300}), step = 2);
  const int64_t made = allocations - before;
  CHECK(made == 0);
  CHECK(x[299] == 4);
  CHECK(x[300] == 2);
}

TEST_CASE("a call that is nearly the last one is still checked in full") {
  const JitKernel mirror = jit(mirrored, "c");
  Array<float> memory = counting<float>({48});
  float* const x = memory.data();
  const auto after_a_good_call = [&](const View& from, const View& to, auto chunk) {
    mirror(View(x, {8}), View(x + 16, {8}), View(x + 32, {8}), 4);
    return error_of([&] { mirror(from, to, View(x + 32, {8}), chunk); });
  };
  const View from(x + 8, {8});
  const View to(x + 24, {8});
  check_contains(after_a_good_call(from, View(x + 12, {8}), 4), {"overlap"});
  check_contains(after_a_good_call(from, to, 5), {"breaks require"});
  check_contains(after_a_good_call(from, View(x + 24, {7}), 4), {"Pass tensors that agree"});
  check_contains(after_a_good_call(View(x, {8}, {2}), to, 4), {"not contiguous"});
  check_contains(after_a_good_call(View(x, DType::Int32, {8}), to, 4), {"must be float"});
  check_contains(after_a_good_call(View(address(0), DType::Float, {8}), to, 4), {"null pointer"});
  check_contains(after_a_good_call(View(address(4098), DType::Float, {8}), to, 4), {"not aligned"});
  check_contains(after_a_good_call(from, View(std::as_const(memory).data() + 24, {8}), 4), {"points to const"});
  CHECK(after_a_good_call(from, to, 4) == "no error");
  for (int i = 0; i < 8; ++i) CHECK(x[24 + i] == static_cast<float>(15 - i));

  // Other extents and scalars are checked, and used.
  const auto of_length = [&](int64_t length, auto* result, int64_t chunk) {
    return error_of([&] { mirror(View(x, {length}), View(result, {length}), View(x + 32, {length}), chunk); });
  };
  for (const int64_t length : {8, 3, 16, 0, 5}) {
    CHECK(of_length(length, x + 16, length + 6) == "no error");
    for (int i = 0; i < length; ++i) CHECK(x[16 + i] == x[length - 1 - i]);
  }
  check_contains(of_length(5, x + 16, 5), {"breaks require"});
  CHECK(of_length(8, x + 8, 4) == "no error");
  check_contains(of_length(9, x + 8, 4), {"overlap"});
  CHECK(of_length(0, std::as_const(memory).data() + 16, 4) == "no error");
  check_contains(of_length(4, std::as_const(memory).data() + 16, 4), {"points to const"});

  const JitKernel advance = jit(stepped, "c");
  std::vector<float> y(1);
  std::string name = "step";
  advance(y, Keyword(name.c_str(), 10.0F));
  name[0] = 'x';
  check_contains(error_of([&] { advance(y, Keyword(name.c_str(), 10.0F)); }), {"no constant `xtep`"});
  advance(y, step = 100);
  advance(y);
  CHECK(y[0] == 111);
}

TEST_CASE("arguments beyond the usual number keep their order") {
  Arguments many;
  for (int i = 0; i < 60; ++i) many.add(i);
  const Arguments copy = Arguments::of(many, 60);
  REQUIRE(copy.positional().size() == 61);
  for (size_t i = 0; i < 61; ++i) CHECK(copy.positional()[i].scalar == i);
  CHECK(copy.with_positional(many.positional().first(2)).positional().back().scalar == 1);
}

TEST_CASE("measure on the host counts the whole of each call") {
  int calls = 0;
  const auto nap = [&] { ++calls, std::this_thread::sleep_for(std::chrono::milliseconds(2)); };
  const Timing timing = measure(Device::host(), nap, {.samples = 3});
  CHECK(calls == 5);
  CHECK(timing.minimum >= 2e-3);
  CHECK(timing.minimum <= timing.median);
  CHECK(timing.median <= timing.maximum);
  check_contains(error_of([&] { measure(Device::host(), nap, {.samples = 0}); }), {"at least one sample"});
}

TEST_CASE("the version's macro and text agree") {
  CHECK(fmt::format("{}.{}.{}", TILE_VERSION / 10000, TILE_VERSION / 100 % 100, TILE_VERSION % 100) == library_version);
}
