// Shuffles, votes, ordered atomics and sync_grid.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"n"> n;
constexpr Const<"order", bool> ordered{true};

TILE_KERNEL(lanes, Output<int64_t, 40, 7> Out) {
  for (auto block : Kernel(1, threads(40)))
    for (auto t : Threads()) {
      Out(t, 0) = shuffle(t * (int64_t{1} << 33), 3);
      Out(t, 1) = shuffle_xor(cast<tile::half>(t), 9);
      Out(t, 2) = shuffle_up(t, 2);
      Out(t, 3) = shuffle_down(cast<double>(t), 5);
      Out(t, 4) = ballot(t % 2 == 1);
      Out(t, 5) = vote_any(t == 35);
      Out(t, 6) = vote_all(t != 3);
    }
}

TILE_KERNEL(last_block_sums, Tensor<int32_t, 1> Count, Workspace<int32_t, 5, 64> Parts, Output<int32_t, 64> Sum) {
  for (auto block : Kernel(5, threads(64))) {
    for (auto i : Parallel(64)) Parts(block, 63 - i) = block + i;
    Var<int32_t> arrived = 0;
    If(
        ordered, [&] { arrived = atomic_add(Count(0), 1, MemoryOrder::AcquireRelease); },
        [&] { arrived = atomic_add(Count(0), 1); });
    If(arrived == 4, [&] { reduce_sum<0>(Parts, Sum); });
  }
}

TILE_KERNEL(chained, Tensor<int32_t, 6> Ready, Output<float, 6, 32> Rows) {
  for (auto block : Kernel(6)) {
    If(block > 0, [&] { While([&] { return atomic_load(Ready(block - 1), MemoryOrder::Acquire) == 0; }, [] {}); });
    for (auto i : Parallel(32)) Rows(block, i) = Rows(block - 1, 31 - i) + 1;
    atomic_store(Ready(block), 1, MemoryOrder::Release);
  }
}

TILE_KERNEL(rotate, Tensor<float, 3, 50> A, Workspace<float, 3, 50> B) {
  for (auto block : Kernel(3)) {
    Shared<float, 50> row;
    for (auto round : Serial(2)) {
      copy(A((block + 1) % 3, All), row);
      copy(row, B(block, All));
      sync_grid();
      for (auto i : Parallel(50)) A(block, i) = B(block, 49 - i) + round;
      sync_grid();
    }
  }
}

TILE_KERNEL(carries_a_tile, Tensor<float, 2, 8> A) {
  for (auto block : Kernel(2)) {
    Fragment<float, 8> kept{"kept"};
    copy(A(1 - block, All), kept);
    sync_grid();
    copy(kept, A(block, All));
  }
}

TILE_KERNEL(add_rows, Tensor<float, 4, n> A, Output<float, n> Sum) {
  for (auto [x, row] : Kernel(ceildiv(n, 512), 4)) atomic_add(Sum(Slice(x * 512, 512)), A(row, Slice(x * 512, 512)));
}

}  // namespace

TEST_CASE("shuffles and votes work in whole and short warps", "[ways][nvrtc]") {
  on_every_way([](const Way& way) {
    check_elements<int64_t>(run(way, lanes), [](int64_t i) {
      const int64_t t = i / 7;
      const auto from = [&](int64_t lane) {
        return lane >= 0 && lane < 32 && t / 32 * 32 + lane < 40 ? t / 32 * 32 + lane : t;
      };
      const int64_t results[] = {
          from(3) << 33, from((t % 32) ^ 9), from(t % 32 - 2), from(t % 32 + 5), t < 32 ? 0xaaaaaaaa : 0xaa, t / 32,
          t / 32};
      return results[i % 7];
    });
  });
}

TEST_CASE("atomics that release and acquire order blocks, and relaxed ones do not", "[ways][nvrtc]") {
  on_every_way([](const Way& way) {
    Array<int32_t> count({1});
    check_elements<int32_t>(run(way, last_block_sums, count), [](int64_t i) { return 10 + 5 * (63 - i); });
    Array<int32_t> ready({6});
    check_elements<float>(run(way, chained, ready), [](int64_t i) { return i / 32 + 1; });
    if (way.kind == Way::Compiled) return;
    count[0] = 0;
    check_contains(error_of([&] { run(way, last_block_sums, count, ordered = false); }), {"conflict between blocks"});
  });
}

TEST_CASE("sync_grid orders every block", "[ways][nvrtc]") {
  on_every_way([](const Way& way) {
    Array<float> a = counting<float>({3, 50});
    run(way, rotate, a);
    check_elements(a, [](int64_t i) { return (i / 50 + 2) % 3 * 50 + i % 50 + 1; });

    Array<float> b = counting<float>({2, 8});
    if (way.is_c())
      return check_contains(error_of([&] { run(way, carries_a_tile, b); }),
                            {line_of(carries_a_tile, "sync_grid"), "`kept` cannot keep", "Workspace"});
    run(way, carries_a_tile, b);
    check_elements(b, [](int64_t i) { return (i + 8) % 16; });
  });
}

TEST_CASE("atomic additions of floats are vectors on sm_90, also at a ragged edge", "[ways][nvrtc]") {
  check_contains(compile_kernel_source(add_rows, "cuda -arch=sm_90"), {"add.v4.f32"});
  on_every_way([](const Way& way) {
    for (const int64_t length : {600, 601}) {
      check_elements<float>(run(way, add_rows, counting<float>({4, length})),
                            [&](int64_t i) { return 4 * i + 6 * length; });
    }
  });
}
