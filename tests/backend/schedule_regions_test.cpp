// Explicit schedules whose roles share a tensor, whose pipelines serve two loops, and whose loops have no count.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"second"> second;

}  // namespace

TILE_KERNEL(two_writers, Tensor<float, 256> X, Tensor<float, 256> Y) {
  for (auto block : Kernel(2, threads(64))) {
    annotate_ws_schedule({.warps = 2,
                          .roles = {{"low", 0, 1}, {"high", 1, 2}},
                          .scopes = {{ws_root, {{"low", {"low"}}, {"high", {"high"}}}}}});
    const auto first = block * 128;
    for (auto i : Parallel(64, ws_id("low"))) Y(first + i) = X(first + i) + 1;
    copy(X(Slice(first + second, 64)), Y(Slice(first + second, 64)), ws_id("high"));
  }
}

TEST_CASE("two roles may write parts of a tensor that do not overlap", "[ways]") {
  on_every_way([](const Way& way) {
    auto x = counting<float>({256});
    Array<float> y({256});
    run(way, two_writers, x, y, set<"second">(64));
    check_elements(y, [](int64_t i) { return i + (i % 128 < 64 ? 1 : 0); });
  });
  check_contains(error_of([] { compile_kernel_source(two_writers, "cuda -arch=sm_90", set<"second">(63)); }),
                 {"leaves a dependency unprotected", "writes `Y`"});
}

TILE_KERNEL(picked_then_all, Tensor<float, 6, 32> X, Tensor<int32_t, 6> Picked, Tensor<float, 12, 32> Y) {
  for (auto block : Kernel(1, threads(32))) {
    Shared<float, 32> row;
    annotate_ws_schedule({
        .warps = 2,
        .roles = {{"user", 0, 1}, {"loader", 1, 2}},
        .pipelines = {{"ring", 2, {row}}},
        .scopes = {{ws_root, {{"user", {"some", "all"}}, {"loader", {"some", "all"}}}},
                   {"some", {{"user", {"picked"}}, {"loader", {"picked"}}}},
                   {"picked",
                    {{"user", {ws_wait("ring", 1), {"store", 1}, ws_release("ring", 1)}},
                     {"loader", {ws_acquire("ring"), "load", ws_commit("ring")}}}},
                   {"all",
                    {{"user", {ws_wait("ring"), "store again", ws_release("ring")}},
                     {"loader", {ws_acquire("ring"), "load again", ws_commit("ring")}}}}},
    });
    for (auto k : Serial(6, ws_id("some"))) {
      ws_op("picked", [&] {
        If(Picked(k) != 0, [&] {
          copy(X(k, All), row, ws_id("load"));
          copy(row, Y(k, All), ws_id("store"));
        });
      });
    }
    for (auto k : Serial(6, ws_id("all"))) {
      copy(X(k, All), row, ws_id("load again"));
      copy(row, Y(6 + k, All), ws_id("store again"));
    }
  }
}

TEST_CASE("a late step acts for the last iteration that a branch picked, and a pipeline serves two loops", "[ways]") {
  for (const int64_t picks : {0b000000, 0b100000, 0b011010}) {
    on_every_way([&](const Way& way) {
      auto x = counting<float>({6, 32}, 1);
      auto picked = array_of<int32_t>({6}, [&](int64_t k) { return picks >> k & 1; });
      auto y = filled<float>({12, 32}, 0);
      run(way, picked_then_all, x, picked, y);
      check_elements(y, [&](int64_t i) { return i >= x.size() || picked[i / 32] != 0 ? i % x.size() + 1 : 0; });
    });
  }
}
