// Races that the compiler refuses, and their neighbours that are no races.
#include "misuse.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

template <class Body>
void check_refused(Body body, const std::string& where) {
  on_every_way([&](const Way& way) {
    check_contains(error_of([&] { run(way, kernel_of(body), Array<float>({8})); }), {"data race", where, "atomic_add"});
  });
}

}  // namespace

TILE_KERNEL(blocks_collide, Tensor<float, 8> X) {
  for (auto block : Kernel(4)) X(7) += X(block);
}

TEST_CASE("iterations that are sure to overwrite each other are refused", "[ways]") {
  const auto into_reducer = [](const Row& x) {
    Reducer<float, 1> total;
    clear(total);
    for (auto i : Parallel(512)) total(0) += x(i);
    x(0) = total(0);
  };
  check_refused(into_reducer, line(-3));
  const auto along_one_axis = [](const Row& x) {
    Fragment<float, 4> peaks;
    clear(peaks);
    for (auto [i, j] : Parallel(4, 2)) peaks(i) = max(peaks(i), x(i * 2 + j));
  };
  check_refused(along_one_axis, line(-2));
  const auto by_remainder = [](const Row& x) {
    for (auto i : Parallel(128)) x(i % 4) += 1;
  };
  check_refused(by_remainder, line(-2));
  const auto through_a_var = [](const Row& x) {
    for (auto i : Parallel(128))
      If(i > 0, [&] {
        Var<float> sum = x(i / 32);
        sum += 1;
        x(i / 32) = sum;
      });
  };
  check_refused(through_a_var, line(-3));
  const auto in_threads = [](const Row& x) {
    for (auto t : Threads()) x(0) = t;
  };
  check_refused(in_threads, line(-2));
  check_contains(error_of([] { compile_kernel_source(blocks_collide, "c"); }), {"data race", "blocks", "atomic_add"});
}

TEST_CASE("a store that only one iteration makes is no race", "[ways]") {
  const auto body = [](const Row& x) {
    for (auto [i, j] : Parallel(8, 8)) If(i + j < 1, [&] { x(0) += 1; });
    for (auto i : Parallel(8)) If(i >= 7, [&] { x(1) += i; });
    for (auto i : Parallel(1)) x(2) += 3;
    for (auto i : Parallel(2)) {
      x(3 + i) = 0;
      for (auto j : Parallel(4)) x(3 + i) += j;
    }
    for (auto i : Parallel(3)) {
      Var<int64_t> place = 5 + i;
      x(place) += 2;
    }
  };
  on_every_way([&](const Way& way) {
    Array<float> x({8});
    run(way, kernel_of(body), x);
    CHECK(std::vector(x.data(), x.data() + 8) == std::vector<float>{1, 7, 3, 6, 6, 2, 2, 2});
  });
}

TEST_CASE("a race that depends on data, or whose writes are dropped, is not refused", "[ways]") {
  const auto body = [](const Row& x) {
    const Index one = cast<int64_t>(x(7) + 1);
    for (auto i : Parallel(one)) x(0) += 2;
    for (auto i : Parallel(128)) If(i < one, [&] { x(1) = i + 3; });
    If(one == 0, [&] {
      for (auto i : Parallel(128)) x(2) += 1;
    });
    for (auto i : Parallel(128)) x(8) = i;
    for (auto k : Serial(2))
      for (auto [i, j] : Parallel(2, k)) x(3 + i * k + j) += 1;
  };
  on_every_way([&](const Way& way) {
    Array<float> x({8});
    run(way, kernel_of(body), x);
    CHECK(std::vector(x.data(), x.data() + 8) == std::vector<float>{2, 3, 0, 1, 1, 0, 0, 0});
  });
}
