// assume, compare-and-swap and warp reductions, and storing to an element that a helper was given.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"assumes", bool> assumes{true};

TILE_KERNEL(gathered_rows, Tensor<float, 4096> X, Tensor<int32_t, 3> Starts, Output<float, 2, 512> Y) {
  for (auto row : Kernel(2)) {
    const auto start = Starts(row + 1) - Starts(0);
    Fragment<float, 512> x;
    If(
        assumes, [&] { assume(start % 4 == 0 && 0 <= start && start <= 3584), copy(X(start), x); },
        [&] { copy(X(start), x); });
    copy(x, Y(row, All));
  }
}

/// An open hash table, whose keys are not 0.
template <class T>
void inserted(Tensor<T, 64> Table, Output<int32_t, 1> Added) {
  for (auto block : Kernel(3, threads(32))) {
    for (auto i : Parallel(40)) {
      const auto key = cast<T>((i + block) % 30 + 1);
      for (auto probe : Serial(64)) {
        const auto old = atomic_compare_exchange(Table((cast<int64_t>(key) * 16 + probe) % 64), 0, key);
        If(old == 0, [&] { atomic_add(Added(0), 1); });
        If(old == 0 || old == key, [&] { Break(); });
      }
    }
  }
}

template <class T>
void check_insertions(const Way& way) {
  Array<T> table = filled<T>({64}, 0);
  check_elements<int32_t>(run(way, prim_func("inserted", inserted<T>, {"Table", "Added"}), table),
                          [](int64_t) { return 30; });
  std::sort(table.begin(), table.end(), [](T a, T b) { return a > b; });
  check_elements(table, [](int64_t i) { return std::max<int64_t>(30 - i, 0); });
}

TILE_KERNEL(swapped_by_bits, Tensor<float, 4> X) {
  for (auto block : Kernel(1)) {
    Shared<float, 1> seen;
    seen(0) = 1;
    atomic_compare_exchange(X(0), -0.0F, 5);
    atomic_compare_exchange(X(1), X(1), 6, MemoryOrder::AcquireRelease);
    X(2) = atomic_compare_exchange(seen(0), 1, 7) + atomic_compare_exchange(X(4), 0, 9);
    X(3) = seen(0);
  }
}

TILE_KERNEL(warp_totals, Output<int64_t, 45, 4> Out) {
  for (auto block : Kernel(1, threads(45))) {
    for (auto t : Threads()) {
      Out(t, 0) = warp_reduce_sum(t);
      Out(t, 1) = warp_reduce_max(cast<tile::half>(t % 20));
      Out(t, 2) = warp_reduce(t, [](auto, auto later) { return later; });
      // The warps go round a different number of times.
      Var<int64_t> least = t + 100;
      for (auto round : Serial(t / 32 + 1)) least = warp_reduce_min(least - round) - 1;
      Out(t, 3) = least;
    }
  }
}

void add_one(auto element) { std::move(element) += 1; }       // NOLINT(performance-unnecessary-value-param)
void set_to_five(auto&& element) { std::move(element) = 5; }  // NOLINT(bugprone-move-forwarding-reference)

TILE_KERNEL(through_helpers, Tensor<int32_t, 2> X) {
  for (auto block : Kernel(1)) add_one(X(0)), set_to_five(X(1));
}

}  // namespace

TEST_CASE("an assumption gives vectors without guards, and the checkers test it", "[ways][nvrtc][assume]") {
  const auto source = [](bool given) {
    return compile_kernel_source(gathered_rows, "cuda -arch=sm_80", assumes = given);
  };
  CHECK(occurrences(source(true), "(const uint4*)&X[") == 1);
  CHECK(occurrences(source(true), "< 4096") == 0);
  CHECK(occurrences(source(false), "(const uint4*)&X[") == 0);
  on_every_way([](const Way& way) {
    auto starts = array_of<int32_t>({3}, [](int64_t i) { return 1 + i * i * 896; });
    check_elements<float>(run(way, gathered_rows, counting<float>({4096}), starts),
                          [&](int64_t i) { return starts[1 + i / 512] - 1 + i % 512; });
    starts[2] = 3;
    if (way.kind == Way::Compiled) return;
    check_contains(error_of([&] { run(way, gathered_rows, counting<float>({4096}), starts); }),
                   {line_of(gathered_rows, "assume(start"), "assumption is false (in block 1)"});
  });
}

TEST_CASE("compare-and-swap fills a hash table, and compares bits", "[ways][nvrtc][assume]") {
  on_every_way([](const Way& way) {
    check_insertions<int32_t>(way);
    check_insertions<uint64_t>(way);
    check_insertions<tile::half>(way);
    auto x = array_of<float>({4}, [](int64_t i) { return i == 1 ? NAN : 0; });
    run(way, swapped_by_bits, x);
    check_elements(x, [](int64_t i) { return std::array{0, 6, 1, 7}[i]; });
  });
}

TEST_CASE("warp reductions keep their order, in whole and short warps", "[ways][nvrtc][assume]") {
  on_every_way([](const Way& way) {
    check_elements<int64_t>(run(way, warp_totals), [](int64_t i) {
      return (i / 4 < 32 ? std::array{496, 19, 31, 99} : std::array{494, 19, 44, 129})[i % 4];
    });
  });
}

TEST_CASE("a helper stores to an element through std::move", "[ways][assume]") {
  on_every_way([](const Way& way) {
    auto x = counting<int32_t>({2}, 2);
    run(way, through_helpers, x);
    check_elements(x, [](int64_t i) { return 3 + 2 * i; });
  });
}
