// Faults in users' kernels, which the interpreter and the simulator must both report.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

template <class... Args>
void check_both_report(const PrimFunc& kernel, std::initializer_list<std::string> parts, Args&&... args) {
  check_contains(error_of([&] { interpret(kernel, args...); }), parts);
  check_contains(error_of([&] { simulate(kernel, "cuda", args...); }), parts);
}

}  // namespace

TILE_KERNEL(shifted_in_place, Tensor<float, 64> X) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(64)) {
      X(i) = 1;
      X(i) += X(i + 1);
    }
  }
}

TILE_KERNEL(no_barrier, Tensor<float, 64> X) {
  for (auto block : Kernel(1, threads(64))) {
    Shared<float, 64> s{"s"};
    for (auto t : Threads()) {
      s(t) = X(t);
      If(t > 0, [&] { X(t) = s(t - 1); });
    }
  }
}

TILE_KERNEL(plain_and_atomic, Tensor<float, 64> X) {
  for (auto block : Kernel(2)) {
    atomic_add(X(0), 1);
    X(block + 1) = X(0);
  }
}

TEST_CASE("a race is reported with both lines, also when the order that ran was harmless") {
  Array<float> x({64});
  check_both_report(shifted_in_place,
                    {"data race", line_of(shifted_in_place, "X(i) = 1"), line_of(shifted_in_place, "+=")}, x);
  check_both_report(no_barrier, {"data race", "`s`", line_of(no_barrier, "s(t) ="), line_of(no_barrier, "If(")}, x);
  check_both_report(
      plain_and_atomic,
      {"conflict between blocks", line_of(plain_and_atomic, "atomic_add"), line_of(plain_and_atomic, "X(block")}, x);
}

// Tiles 0 and 2 fall to one block, and tiles 1 and 3 to the other.
TILE_KERNEL(tiles_meet, Tensor<float, 4> X, Scalar<int32_t> read_period, Scalar<int32_t> write_period) {
  for (auto block : Kernel(2)) {
    for (auto [row, column] : Persistent(4, 1)) X(row % write_period) = X(row % read_period) + 1;
  }
}

TILE_KERNEL(tiles_count, Tensor<float, 4> X) {
  for (auto block : Kernel(2)) {
    for (auto [row, column] : Persistent(4, 1)) atomic_add(X(0), 1);
    for (auto [row, column] : Persistent(3, 1)) X(row + 1) = 1;
    for (auto [row, column] : Persistent(3, 1)) X(row + 1) += 1;
  }
}

TEST_CASE("tiles that meet in a tensor are reported, also when one block took both") {
  Array<float> x({4});
  interpret(tiles_count, x);
  interpret(tiles_meet, x, 4, 4);
  check_elements(x, [](int64_t i) { return i == 0 ? 5 : 3; });
  check_contains(
      error_of([&] { interpret(tiles_meet, x, 4, 2); }),
      {"conflict between tiles", "writes an element of `X` that another writes", line_of(tiles_meet, "X(row")});
  check_contains(
      error_of([&] { interpret(tiles_meet, x, 2, 4); }),
      {"conflict between tiles", "reads an element of `X` that another writes", line_of(tiles_meet, "X(row")});
}

TILE_KERNEL(half_written, Tensor<float, 64> X) {
  for (auto block : Kernel(1)) {
    Shared<float, 64> s;
    clear(s(Slice(0, 32)));
    copy(s, X);
  }
}

TILE_KERNEL(gathered, Tensor<int32_t, 1> place, Tensor<float, 64> X) {
  for (auto block : Kernel(1)) {
    Shared<float, 64> s{"s"};
    copy(X, s);
    X(0) = s(place(0)) + 1 / (place(0) + 1);
  }
}

TEST_CASE("unwritten memory, an index outside a tile and a division by zero are reported") {
  Array<float> x({64});
  check_both_report(half_written, {line_of(half_written, "copy("), "wrote"}, x);
  check_both_report(gathered, {line_of(gathered, "X(0) ="), "out of bounds", "`s`", "64"}, std::vector<int32_t>{64}, x);
  void (*const divides)(Tensor<int32_t, 1>) = [](Tensor<int32_t, 1> cell) {
    for (auto block : Kernel(1)) cell(0) = 1 / cell(0);
  };
  check_both_report(prim_func("divides", divides, {"cell"}), {"divides by zero"}, std::vector<int32_t>{0});
}

TILE_KERNEL(divergent, Tensor<float, 64> X) {
  for (auto block : Kernel(1, threads(64))) {
    for (auto t : Threads()) {
      If(t < 40, [&] { sync_threads(); });
      X(t) = 1;
    }
  }
}

TEST_CASE("a divergent barrier is reported with who waits") {
  check_both_report(divergent,
                    {"divergent barrier", "40 threads from 0 at the barrier of " + line_of(divergent, "sync_threads"),
                     "24 threads from 40 finished"},
                    Array<float>({64}));
}

TILE_KERNEL(endless, Tensor<float, 1> X) {
  for (auto block : Kernel(1)) {
    While([&] { return X(0) < 1000; }, [&] { X(0) *= 2; });
  }
}

TEST_CASE("an endless While stops at the step limit") {
  std::vector<float> x{0};
  check_both_report(endless, {line_of(endless, "While("), "not ended after 5000 steps", "step_limit"}, x,
                    step_limit(5000));
  check_contains(error_of([&] { interpret(endless, x); }), {"after 20000000 steps"});
  x[0] = 1;
  interpret(endless, x, step_limit(5000));
  CHECK(x[0] == 1024);
}

TILE_KERNEL(tickets, Tensor<int32_t, 1> counter, Tensor<int32_t, 4, 32> out) {
  for (auto block : Kernel(1, threads(8)))
    for (auto [i, j] : Parallel(4, 32)) out(i, j) = atomic_add(counter(0), 1);
}

TEST_CASE("verify compares on random inputs or the caller's, and leaves those unchanged") {
  CHECK_NOTHROW(verify(find_kernel("matmul"), "cuda -arch=sm_90", set<"N">(40), set<"K">(72), set<"M">(5)));
  CHECK_NOTHROW(verify(find_kernel("softmax"), "cuda -arch=sm_75", set<"N">(100)));
  check_contains(error_of([] { verify(no_barrier, "cuda"); }), {"data race"});
  check_contains(error_of([] { verify(no_barrier, "cuda", set<"N">(1)); }), {"no constant `N`"});

  // Its result depends on the order of the iterations, which the two do not share.
  auto counter = filled<int32_t>({1}, 5);
  Array<int32_t> out({4, 32});
  check_contains(error_of([&] { verify(tickets, "cuda", counter, out); }),
                 {"disagrees with the interpreter", "out(0, 4) is 21 instead of 9"});
  CHECK(counter[0] == 5);
  check_contains(error_of([&] { simulate(tickets, "c", counter, out); }), {"runs GPU programs"});
}
