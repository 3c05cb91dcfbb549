// Which Outputs need no zeroing. Each claim is held to what the interpreter writes.
#include "tile/analysis/covered_tensor.hpp"
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"BM"> BM{4};
using Result = Output<float, M, N>;

struct Outcome {
  bool claimed;
  bool written;
};

Outcome outcome_of(void (*body)(Result)) {
  const PrimFunc kernel = prim_func("writes", body, {"Y"});
  const detail::Function& traced = detail::function_of(kernel);
  bool written = true;
  for (const int64_t rows : {1, 8, 11}) {
    Array<float> y = filled<float>({rows, int64_t{6}}, 7);
    interpret(kernel, y);
    written = written && std::all_of(y.begin(), y.end(), [](float element) { return element == 0; });
  }
  return {detail::writes_every_element(traced, traced.parameters[0].tensor), written};
}

void check_proved(void (*body)(Result), SourceLocation where = SourceLocation::here()) {
  INFO("line " << where.line);
  const Outcome outcome = outcome_of(body);
  CHECK(outcome.claimed);
  CHECK(outcome.written);
}

void check_left_open(void (*body)(Result), SourceLocation where = SourceLocation::here()) {
  INFO("line " << where.line);
  const Outcome outcome = outcome_of(body);
  CHECK_FALSE(outcome.claimed);
  CHECK_FALSE(outcome.written);
}

}  // namespace

TEST_CASE("the usual tilings are known to write all of a tensor") {
  check_proved([](Result Y) {
    for (auto b : Kernel(ceildiv(M, BM)))
      for (auto [i, j] : Parallel(BM, N)) Y(b * BM + i, j) = 0;
  });
  check_proved([](Result Y) {
    for (auto [x, y] : Kernel(ceildiv(N, 4), ceildiv(M, 8))) {
      Fragment<float, 8, 4> zeros;
      clear(zeros);
      copy(zeros, Y(y * 8, 4 * x));
    }
  });
  check_proved([](Result Y) {
    for (auto row : Kernel(M)) clear(Y(row, All));
  });
  check_proved([](Result Y) {
    for (auto b : Kernel(sm_count()))
      for (auto [row, column] : Persistent(M, ceildiv(N, 2))) clear(Y(row, Slice(column * 2, 2)));
  });
}

TEST_CASE("a kernel that may leave an element, or reads one, gets its zeros") {
  check_left_open([](Result Y) {
    for (auto b : Kernel(M / BM)) clear(Y(Slice(b * BM, BM), All));
  });
  check_left_open([](Result Y) {
    for (auto b : Kernel(ceildiv(M, 8))) clear(Y(Slice(b * 8, 4), All));
  });
  check_left_open([](Result Y) {
    for (auto b : Kernel(M)) If(b > 0, [&] { clear(Y(b, All)); });
  });
  check_left_open([](Result Y) {
    for (auto b : Kernel(M)) {
      If(b == 3, [] { Return(); });
      clear(Y(b, All));
    }
  });
  check_left_open([](Result Y) {
    for (auto b : Kernel(M)) Y(b, b) = 0;
  });
  check_left_open([](Result Y) {
    for (auto b : Kernel(M)) Y(b, 0) = 0;
  });
  check_left_open([](Result Y) {
    for (auto b : Kernel(M))
      for (auto k : Serial(M - 1)) clear(Y(b, All));
  });
  check_left_open([](Result Y) {
    for (auto b : Kernel(M)) clear(window<0>(Y, 0, 4)(b, All));
  });
  check_left_open([](Result Y) {
    for (auto b : Kernel(M))
      for (auto j : Parallel(N)) Y(b, j) *= 2;
  });
}
