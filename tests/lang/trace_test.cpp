#include "misuse.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"N"> N;
constexpr Dyn<"M"> M;
constexpr Dyn<"unused"> unused;

}  // namespace

TEST_CASE("a C++ break or return out of a traced loop is an error") {
  const std::string error = misuse([](const Row& x) {
    for (auto i : Serial(8)) {
      x(i) = 1;
      break;
    }
  });
  check_contains(error, {line(-5), "Use Break() or Return()"});
}

TEST_CASE("an empty If is an error") {
  check_contains(misuse([](const Row& x) { If(x(0) > 0, [] {}); }), {"trace_test.cpp", "If is empty", "select"});
}

TEST_CASE("a value or tile outside its scope is an error") {
  const auto escapes = [](const Row& x) {
    std::vector<Index> kept;
    for (auto i : Serial(8)) kept.push_back(i);
    x(kept[0]) = 1;
  };
  check_contains(misuse(escapes), {line(-2), "outside its scope"});
  const auto read_inside = [](const Row& x) {
    std::vector<Value<float>> kept;
    for (auto i : Serial(8)) kept.push_back(x(0));
    x(1) = kept[0];
  };
  check_contains(misuse(read_inside), {line(-2), "outside the loop or branch that read it"});
}

TEST_CASE("an outer Var assigned inside a Parallel is an error that points to reduce_sum") {
  const auto sums = [](const Row& x) {
    Var<float> sum = 0;
    for (auto i : Parallel(8)) sum += x(i);
  };
  check_contains(misuse(sums), {line(-2), "reduce_sum"});
}

TEST_CASE("a tile operation under a condition that differs between threads names both lines") {
  const auto divergent = [](const Row& x) {
    for (auto t : Threads()) {
      If(t % 2 == 0, [&] {  // differs between threads
        clear(x);
      });
    }
  };
  check_contains(misuse(divergent), {line(-4) + ": fill needs the whole block", "under the condition at " + line(-5)});
}

TEST_CASE("constructs in the wrong place are errors") {
  check_contains(misuse([](const Row&) { Break(); }), {"no loop to leave"});
  check_contains(misuse([](const Row&) {
                   for (auto i : Parallel(8)) Return();
                 }),
                 {"cannot leave the loop"});
  check_contains(misuse([](const Row&) { sync_threads(); }), {"only inside Threads()"});
  check_contains(misuse([](const Row& x) {
                   for (auto inner : Kernel(1)) x(0) = 1;
                 }),
                 {"inside another"});
  check_contains(misuse([](const Row&) {
                   for (auto i : Parallel(8)) Shared<float, 8>();
                 }),
                 {"belongs to the whole block"});
  check_contains(misuse([](const Row& x) { x(0) = unused; }), {"no tensor", "`unused`"});
  check_contains(misuse([](const Row& x) { x(0) = shuffle(x(1), 0); }), {"only inside Threads()"});
  check_contains(misuse([](const Row&) {
                   for (auto t : Threads()) sync_grid();
                 }),
                 {"sync_grid() needs the whole block"});
  check_contains(error_of([] { cast<float>(1); }), {"only while a kernel's body runs"});
  check_contains(error_of([] { prim_func("empty", +[](Row) {}, {"x"}).script(); }), {"kernel `empty` is empty"});
}

TILE_KERNEL(mismatched, Tensor<float, N> X) {
  require(N % 4 == 0);
  for (auto block : Kernel(1, threads(N))) {
    Fragment<float, 8> f{"f"};
    copy(X, f);
  }
}

TEST_CASE("what only constants show is an error once they are known") {
  CHECK_NOTHROW(specialize(mismatched, N = 8));
  check_contains(error_of([] { specialize(mismatched, N = 12); }),
                 {line_of(mismatched, "copy("), "`X` [12]", "`f` [8]"});
  check_contains(error_of([] { specialize(mismatched, N = 6); }),
                 {line_of(mismatched, "require("), "require(N % 4 == 0)"});
}

TILE_KERNEL(spelled, Tensor<float, (1 << 3), N / 2> first, const Row& second,
            StridedTensor<half, Shape<N, M>, Strides<M + 1, 1>> third, Scalar<unsigned int> last) {
  require(M % 2 == 0);
  for (auto block : Kernel(1)) first(0, 0) = second(0) * 0.1 + third(0, 0) + last;
}

TEST_CASE("the macro reads parameter names, and a host literal does not widen float") {
  const std::string script = spelled.script();
  check_contains(script, {"first: tensor float[8, N / 2], second: tensor float[8], third: tensor half[N, M] strides[M "
                          "+ 1, 1], last: uint32",
                          "float(0.1)"});
  CHECK(occurrences(script, "double") == 0);
  Array<half> memory({16});
  check_contains(error_of([&] {
                   interpret(spelled, Array<float>({8, 2}), Array<float>({8}), View(memory.data(), {4, 3}, {4, 1}), 1);
                 }),
                 {line_of(spelled, "require("), "breaks require(M % 2 == 0)"});
}

TEST_CASE("a requirement gives its reason, and may be repeated in a loop but not made there") {
  const auto body = +[](Scalar<int32_t> step) {
    require(step > 0, "a step goes forward");
    for (auto block : Kernel(1))
      for (auto i : Serial(2)) require(step > 0);
  };
  check_contains(error_of([&] { interpret(prim_func("forward", body, {"step"}), 0); }), {"a step goes forward"});
  const auto nested = +[](Scalar<int32_t> step) {
    for (auto block : Kernel(1))
      for (auto i : Serial(2)) require(step > 0, "a step goes forward");
  };
  check_contains(error_of([&] { prim_func("nested", nested, {"step"}).script(); }), {"Move it out of loops"});
}

TILE_KERNEL(control_flow, Tensor<int64_t, 2, 4> out) {
  for (auto block : Kernel(2)) {
    Var<int64_t> sum = 0;
    for (auto i : Serial(10, 0, -3)) sum = sum * 100 + i;
    Var copied = sum;
    for (auto i : Unroll(-2)) sum = 0;
    for (auto i : Serial(2, 100)) {
      If(i * i > 30, [&] { Break(); });
      copied = i;
    }
    out(block, 0) = sum;
    out(block, 1) = copied;
    If(
        block == 1, [&] { Return(); }, [&] { out(block, 2) = 7; });
    copied = sum;
    out(block, 3) = copied;
  }
}

TEST_CASE("loops, branches, jumps and Vars mean what they do in C++", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int64_t> out({2, 4});
    run(way, control_flow, out);
    check_elements(out, [](int64_t i) { return std::array{10070401, 5, 7, 10070401, 10070401, 5, 0, 0}[i]; });
  });
}

TILE_KERNEL(untaken_sides, Tensor<float, 8> out) {
  for (auto block : Kernel(1)) {
    Shared<float, 8> s;
    fill(s, 2);
    for (auto i : Parallel(8)) {
      const auto next = select(i < 7 && s(i + 1) > 0, s(i + 1), -1);
      out(i) = 0;
      out(i) += next;
    }
  }
}

TEST_CASE("the side of a select that is not taken may lie outside a tile", "[ways]") {
  on_every_way([](const Way& way) {
    Array<float> out({8});
    run(way, untaken_sides, out);
    check_elements(out, [](int64_t i) { return i < 7 ? 2 : -1; });
  });
}

TILE_KERNEL(mixing, Tensor<uint32_t, 4> x) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(4)) {
      std::vector<Value<uint32_t>> steps{x(i)};
      while (steps.size() <= 60) steps.push_back((steps.back() ^ (steps.back() >> 13)) * 2654435761U);
      x(i) = steps.back();
    }
  }
}

TEST_CASE("a value that is used twice at every step does not double the text", "[ways]") {
  CHECK(mixing.script().size() < 20000);
  on_every_way([](const Way& way) {
    auto x = counting<uint32_t>({4}, 1);
    run(way, mixing, x);
    check_elements(x, [](int64_t i) {
      auto h = static_cast<uint32_t>(i + 1);
      for (int step = 0; step < 60; ++step) h = (h ^ (h >> 13U)) * 2654435761U;
      return h;
    });
  });
}
