// autotune(), through C and on a GPU.
#include "../testing.hpp"
#include "tile/support/files.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"n"> n;
constexpr Const<"width"> width;
constexpr Const<"offset"> offset{0};

TILE_KERNEL(accumulates, Tensor<float, n> X, Tensor<float, n> Y) {
  require(width <= 512);
  for (auto block : Kernel(ceildiv(n, width)))
    for (auto i : Parallel(width)) atomic_add(Y(block * width + i), X(block * width + i) + offset);
}

void check_one_call(Device device) {
  const auto x = counting<float>({1000}).to(device);
  auto y = filled<float>({1000}, 5).to(device);
  const TuningSpace space{.configurations = {{width = 8, offset = 1}, {width = 16}, {width = 1024}, {width = 64}},
                          .records = ""};
  const Tuned tuned = autotune(accumulates, space, x, y);
  check_elements(y.to_host(), [](int64_t i) { return 5 + i; });
  REQUIRE(tuned.trials.size() == 4);
  check_contains(tuned.trials[0].dropped, {"not that of width=16", "element 0 of `Y` is 6 instead of 5"});
  check_contains(tuned.trials[2].dropped, {"512"});
  const TuningTrial& faster = tuned.trials[tuned.trials[1].seconds <= tuned.trials[3].seconds ? 1 : 3];
  CHECK(faster.seconds > 0);
  CHECK(describe(tuned.constants) == describe(faster.constants));
  tuned(x, y);
  check_elements(y.to_host(), [](int64_t i) { return 5 + 2 * i; });
}

constexpr Const<"lanes", int32_t> lanes;

/// The queue has room for the items of one call.
TILE_KERNEL(appends, Tensor<int32_t, 1> Count, Tensor<int32_t, 64> Queue) {
  for (auto block : Kernel(1, threads(lanes))) {
    for (auto i : Parallel(60)) {
      const auto place = atomic_add(Count(0), 1);
      device_assert(place < 64, "the queue is full");
      Queue(place) = 7;
    }
  }
}

void check_fresh_calls(Device device) {
  for (const bool cold : {false, true}) {
    auto count = filled<int32_t>({1}, 4).to(device);
    Array<int32_t> queue({64}, device);
    const Tuned tuned =
        autotune(appends, {.choices = {{lanes = 32, lanes = 64}}, .records = "", .cold_cache = cold}, count, queue);
    for (const TuningTrial& trial : tuned.trials) CHECK(trial.dropped + (trial.seconds > 0 ? "timed" : "") == "timed");
    CHECK(count.to_host()[0] == 64);
    check_elements(queue.to_host(), [](int64_t i) { return i < 4 ? 0 : 7; });
  }
}

}  // namespace

TEST_CASE("autotune starts every call from the caller's data") { check_fresh_calls(Device::host()); }

TEST_CASE("autotune starts every call on a GPU from the caller's data", "[gpu][.]") {
  check_fresh_calls(Device::cuda());
}

TEST_CASE("the key of a tuning record leaves out the bounds of a constant's type") {
  const detail::TemporaryFolder folder;
  const TuningSpace space{.choices = {{lanes = 32}}, .records = folder.file("winners")};
  const auto narrow = [](Tensor<float, 8> X) {
    for (auto block : Kernel(1, threads(lanes))) X(0) = 1;
  };
  const auto wide = [](Tensor<float, 8> X) {
    for (auto block : Kernel(1, threads(Const<"lanes">{}))) X(0) = 1;
  };
  Array<float> x({8});
  CHECK(autotune(prim_func("k", +wide, {"X"}), space, x).trials.size() == 1);
  CHECK(autotune(prim_func("k", +narrow, {"X"}), space, x).trials.empty());
}

TEST_CASE("autotune drops what is impossible or wrong, and leaves the caller's data as after one call") {
  check_one_call(Device::host());
}

TEST_CASE("autotune does the same on a GPU", "[gpu][.]") { check_one_call(Device::cuda()); }

TEST_CASE("autotune keeps its winners by kernel, shapes and space, and loses no record") {
  const detail::TemporaryFolder folder;
  const std::string path = folder.file("winners");
  const auto tunes = [&](const PrimFunc& kernel, int64_t size, std::vector<Keyword> widths) {
    const auto x = counting<float>({size});
    auto y = filled<float>({size}, 0);
    const Tuned tuned = autotune(kernel, {.choices = {std::move(widths)}, .records = path}, x, y);
    CHECK(y[size - 1] != 0);
    return !tuned.trials.empty();
  };
  const auto negate = [](Tensor<float, n> X, Tensor<float, n> Y) {
    for (auto block : Kernel(n, threads(width))) Y(block) = -X(block);
  };
  CHECK(tunes(accumulates, 100, {width = 16}));
  CHECK(!tunes(accumulates, 100, {width = 16}));
  CHECK(tunes(accumulates, 101, {width = 16}));
  CHECK(tunes(accumulates, 100, {width = 64}));
  CHECK(tunes(prim_func("accumulates", +negate, {"X", "Y"}), 100, {width = 16}));

  const std::string whole = detail::read_file(path);
  CHECK(whole.starts_with("tile tuning 1\n{\"kernel\": \"accumulates\""));
  CHECK(occurrences(whole, "\n") == 5);
  const std::string cut = whole.substr(0, whole.size() - 30);
  detail::write_file(path, cut);
  CHECK(tunes(prim_func("accumulates", +negate, {"X", "Y"}), 100, {width = 16}));
  CHECK(!tunes(accumulates, 101, {width = 16}));
  CHECK(detail::read_file(path).starts_with(cut + "\n{"));

  detail::write_file(path, " \ntile tuning 1 \t\r" + whole.substr(whole.find('\n')));
  CHECK(!tunes(accumulates, 101, {width = 16}));

  detail::write_file(path, "tile tuning 2\n");
  check_contains(error_of([&] { tunes(accumulates, 100, {width = 16}); }),
                 {"`tile tuning 2`", "reads `tile tuning 1`"});
  CHECK(detail::read_file(path) == "tile tuning 2\n");
}

TEST_CASE("a space in which nothing works is an error with each reason") {
  const auto x = counting<float>({10});
  auto y = filled<float>({10}, 0);
  check_contains(error_of([&] {
                   autotune(accumulates, {.choices = {{width = 600, set<"depth">(2)}}, .records = ""}, x, y);
                 }),
                 {"no configuration of `accumulates` works", "width=600: ", "depth=2: "});
  check_contains(error_of([&] { autotune(accumulates, {.choices = {{}}}, x, y); }), {"an empty list"});
  CHECK(y[9] == 0);
}
