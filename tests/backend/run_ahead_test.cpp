// Loads run ahead however they are spelled, and wherever they stand in their loop.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr int64_t steps = 7;
constexpr int64_t depth = steps * 32;
constexpr std::array<int32_t, steps> flags{0, 1, 1, 0, 1, 1, 0};
constexpr int64_t last_row = 50;

enum class Spelling : uint8_t {
  Plain,
  ElementLoops,
  OneLoopForBoth,
  MaskedLoop,
  Pages,
  GatheredPages,
  MissingPages,
  Halves,
  Widening,
  Computed,
  TimesVector,
  SteppedVar,
  SummedVar,
  ChasedVar,
  ChasedColumn,
  VarBound,
  UnderIf,
  GemmUnderIf,
  EitherTensor,
  BreakAfterLoads,
  BreakAtEnd,
  BreakOnSums,
  InnerLoop,
  OuterLoop,
  InsideWhile,
  ColumnOfWhile,
  TwoLoops,
  LoadedTwice,
  WithThreads,
};

struct Operands {
  Tensor<half, 64, depth> a;
  Tensor<half, 64, depth> b;
  Tensor<int8_t, 64, depth> bytes;  // the same numbers as b
  Tensor<float, depth> ones;
  Tensor<int32_t, steps> flag;
  Tensor<int32_t, steps + 1> place;  // of each step, or of each page of rows: 0, 1, 2...
  Shared<half, 64, 32> left{"left"};
  Shared<half, 64, 32> right{"right"};
  Fragment<float, 64, 64> sums{"sums"};

  void load(const Index& first) const {
    copy(a(0, first), left);
    copy(b(0, first), right);
  }
  void multiply() const { gemm(left, right, sums, transpose_b); }
  void step(const Index& k) const {
    load(k * 32);
    multiply();
  }
};

void load_right(Spelling spelling, const Operands& o, const Index& k) {
  switch (spelling) {
    case Spelling::ElementLoops:
      for (auto [i, j] : Parallel(64, 32)) o.right(i, j) = o.b(i, k * 32 + j);
      break;
    case Spelling::MaskedLoop:
      for (auto [i, j] : Parallel(64, 32)) {
        If(
            i < o.place(1) * last_row, [&, &i = i, &j = j] { o.right(i, j) = o.b(i, k * 32 + j); },
            [&, &i = i, &j = j] { o.right(i, j) = 0; });
      }
      break;
    case Spelling::Pages:
      for (auto page : Unroll(4))
        copy(o.b(Slice(o.place(page) * 16, 16), Slice(k * 32, 32)), o.right(Slice(page * 16, 16), All));
      break;
    case Spelling::GatheredPages:
      for (auto [i, j] : Parallel(64, 32)) o.right(i, j) = o.b(o.place(i / 16) * 16 + i % 16, k * 32 + j);
      break;
    case Spelling::MissingPages:
      for (auto page : Unroll(4)) {
        const auto rows = o.right(Slice(page * 16, 16), All);
        If(
            o.flag(page) == 0, [&] { clear(rows); },
            [&] { copy(o.b(Slice(o.place(page) * 16, 16), Slice(k * 32, 32)), rows); });
      }
      break;
    case Spelling::Halves:
      copy(o.b(Slice(32, 32), Slice(k * 32, 32)), o.right(Slice(32, 32), All));
      copy(o.b(Slice(0, 32), Slice(k * 32, 32)), o.right(Slice(0, 32), All));
      break;
    case Spelling::Widening: copy(o.bytes(0, k * 32), o.right); break;
    case Spelling::Computed:
      for (auto [i, j] : Parallel(64, 32)) o.right(i, j) = o.bytes(i, k * 32 + j) * 2 - o.b(i, k * 32 + j);
      break;
    case Spelling::TimesVector:
      for (auto [i, j] : Parallel(64, 32)) o.right(i, j) = o.b(i, k * 32 + j) * o.ones(k * 32 + j);
      break;
    default: copy(o.b(0, k * 32), o.right);
  }
}

void iteration(Spelling spelling, const Operands& o, const Index& k) {
  switch (spelling) {
    case Spelling::OneLoopForBoth:
      for (auto [i, j] : Parallel(64, 32)) {
        const auto column = k * 32 + j;
        o.left(i, j) = o.a(i, column);
        o.right(i, j) = o.b(i, column);
      }
      return o.multiply();
    case Spelling::UnderIf: return If(o.flag(k) != 0, [&] { o.step(k); });
    case Spelling::GemmUnderIf: o.load(k * 32); return If(o.flag(k) != 0, [&] { o.multiply(); });
    case Spelling::EitherTensor:
      If(
          o.flag(k) != 0, [&] { o.load(k * 32); }, [&] { o.load(o.place(k) * 32); });
      return o.multiply();
    case Spelling::BreakAfterLoads:
      o.load(k * 32);
      If(o.place(k) == 5, [] { Break(); });
      return o.multiply();
    case Spelling::BreakAtEnd: o.step(k); return If(o.place(k) == 4, [] { Break(); });
    case Spelling::BreakOnSums: o.step(k); return If(o.sums(0, 0) * 0 + k >= 4, [] { Break(); });
    case Spelling::LoadedTwice:
      copy(o.a(0, k * 32), o.left);
      for (const int64_t first : {0, 64}) {  // the second lies outside the tensor, and adds zeros
        copy(o.b(first, k * 32), o.right);
        o.multiply();
      }
      return;
    default:
      copy(o.a(0, k * 32), o.left);
      load_right(spelling, o, k);
      o.multiply();
  }
}

void loops(Spelling spelling, const Operands& o) {
  Var<int32_t> at = 0;
  switch (spelling) {
    case Spelling::SteppedVar:
      for (auto k : Pipelined(steps, stages(3))) {
        o.load(at);
        at += 32;
        o.multiply();
      }
      break;
    case Spelling::ChasedVar:
      for (auto k : Pipelined(steps, stages(3))) {
        o.step(at);
        at = o.place(at + 1);
      }
      break;
    case Spelling::SummedVar:
      for (auto k : Serial(o.place(1))) at += o.place(k);
      for (auto k : Pipelined(steps, stages(3))) {
        o.step(at);
        ++at;
      }
      break;
    case Spelling::ChasedColumn:
      for (auto k : Pipelined(steps, stages(3))) {
        o.load(at);
        at += o.place(1) * 32;
        o.multiply();
      }
      break;
    case Spelling::ColumnOfWhile:
      While([&] { return at < depth; },
            [&] {
              for (auto k : Pipelined(4, stages(3))) {
                o.load(at + k * 32);
                o.multiply();
              }
              at += 128;
            });
      break;
    case Spelling::VarBound:
      If(o.flag(1) != 0, [&] { at = o.place(steps); });
      for (auto k : Pipelined(at, stages(3))) o.step(k);
      break;
    case Spelling::InnerLoop:
      for (auto k : Pipelined(4, stages(3))) {
        for (auto part : Serial(o.place(2))) o.step(k * 2 + part);
      }
      break;
    case Spelling::OuterLoop:
      for (auto part : Serial(4)) {
        for (auto k : Pipelined(2, stages(3))) o.step(part * 2 + k);
      }
      break;
    case Spelling::InsideWhile:
      While([&] { return at < steps; },
            [&] {
              for (auto k : Pipelined(4, stages(3))) o.step(at + k);
              at += o.place(4);
            });
      break;
    case Spelling::TwoLoops:
      for (auto k : Pipelined(4, stages(3))) o.step(k);
      for (auto k : Pipelined(4, steps, stages(3))) o.step(k);
      break;
    default:
      for (auto k : Pipelined(steps, stages(3))) iteration(spelling, o, k);
  }
}

Spelling being_traced;  // a kernel is a plain function

void product(Tensor<half, 64, depth> A, Tensor<half, 64, depth> B, Tensor<int8_t, 64, depth> Bytes,
             Tensor<float, depth> Ones, Tensor<int32_t, steps> Flags, Tensor<int32_t, steps + 1> Places,
             Tensor<float, 64, 64> C, Tensor<int32_t, 128> Marks) {
  for (auto block : Kernel(1)) {
    const Operands operands{A, B, Bytes, Ones, Flags, Places};
    clear(operands.sums);
    loops(being_traced, operands);
    copy(operands.sums, C);
    if (being_traced == Spelling::WithThreads) {
      for (auto thread : Threads()) Marks(thread) = thread;
    }
  }
}

/// To be used before the next is made.
PrimFunc product_of(Spelling spelling) {
  being_traced = spelling;
  return prim_func("product", product, {"A", "B", "Bytes", "Ones", "Flags", "Places", "C", "Marks"});
}

bool counts(Spelling spelling, int64_t step, int64_t column) {
  switch (spelling) {
    case Spelling::UnderIf:
    case Spelling::GemmUnderIf: return flags.at(step) != 0;
    case Spelling::MissingPages: return flags.at(column / 16) != 0;
    case Spelling::BreakAfterLoads:
    case Spelling::BreakAtEnd:
    case Spelling::BreakOnSums: return step < 5;
    default: return spelling != Spelling::MaskedLoop || column < last_row;
  }
}

void for_each_spelling(detail::FunctionRef<void(Spelling)> test) {
  for (int number = 0; number <= static_cast<int>(Spelling::WithThreads); ++number) {
    INFO("spelling " << number);
    test(static_cast<Spelling>(number));
  }
}

}  // namespace

TEST_CASE("every spelling of a load gives the right product", "[ways][run_ahead]") {
  auto a = small_integers<half>({64, depth}, 1);
  auto b = small_integers<half>({64, depth}, 2);
  auto bytes = small_integers<int8_t>({64, depth}, 2);
  auto flag = array_of<int32_t>({steps}, [](int64_t i) { return flags.at(i); });
  auto ones = filled<float>({depth}, 1);
  auto places = counting<int32_t>({steps + 1});
  for_each_spelling([&](Spelling spelling) {
    on_every_way([&](const Way& way) {
      Array<float> c({64, 64});
      auto marks = filled<int32_t>({128}, -1);
      run(way, product_of(spelling), a, b, bytes, ones, flag, places, c, marks);
      check_elements(c, [&](int64_t i) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          if (counts(spelling, k / 32, i % 64)) sum += double(a[i / 64 * depth + k]) * double(b[i % 64 * depth + k]);
        }
        return sum;
      });
      check_elements(marks, [&](int64_t i) { return spelling == Spelling::WithThreads ? i : -1; });
    });
  });
}

TEST_CASE("every spelling of a load runs ahead", "[run_ahead]") {
  for_each_spelling([](Spelling spelling) {
    const std::string hopper = lower(specialize(product_of(spelling)), "cuda -arch=sm_90").report();
    INFO(hopper);
    CHECK(occurrences(hopper, "does not run ahead") == 0);
    // A producer cannot know when such a loop ends, so the threads load for iterations that may never come.
    const bool speculates = spelling == Spelling::BreakOnSums;
    for (const char* tensor : {"`Ones`", "`Bytes`"}) CHECK(occurrences(hopper, std::string("loads ") + tensor) == 0);
    CHECK(occurrences(hopper, "role producer") == (speculates ? 0 : 1));
    CHECK(occurrences(hopper, speculates ? "runs ahead by cp.async" : "runs ahead by TMA") >= 1);
    CHECK(occurrences(hopper, speculates ? "runs ahead by TMA" : "runs ahead by cp.async") == 0);

    const std::string ampere = lower(specialize(product_of(spelling)), "cuda -arch=sm_80").report();
    if (spelling == Spelling::ChasedVar || spelling == Spelling::ChasedColumn)
      return check_contains(ampere, {"its place depends on what the loop computes"});
    if (spelling == Spelling::InnerLoop)
      return check_contains(ampere, {"only a producer can load within an inner loop"});
    INFO(ampere);
    CHECK(occurrences(ampere, "does not run ahead") == 0);
    CHECK(occurrences(ampere, "runs ahead by cp.async") >= 1);
  });
}

TEST_CASE("ptxas leaves the wgmmas of every spelling in flight", "[nvrtc][.]") {
  for_each_spelling([](Spelling spelling) {
    const std::string log = compile(product_of(spelling), "cuda -arch=sm_90").build_log();
    check_contains(log, {" 0 bytes spill stores"});
    CHECK(occurrences(log, "serialized") == 0);
  });
}

namespace {

TILE_KERNEL(narrowing, Tensor<float, 128, 256> A, Tensor<float, 128, 256> B, Tensor<half, 128, 128> C) {
  for (auto block : Kernel(1, threads(256))) {
    Shared<half, 128, 64> a;
    Shared<half, 128, 64> b;
    Fragment<float, 128, 128> acc;
    clear(acc);
    for (auto k : Pipelined(4, stages(3))) {
      copy(A(0, k * 64), a);
      copy(B(0, k * 64), b);
      gemm(a, b, acc, transpose_b);
    }
    copy(acc, C);
  }
}

}  // namespace

TEST_CASE("converting copies run ahead in the room that their own stages leave", "[ways][run_ahead]") {
  CHECK(occurrences(lower(specialize(narrowing), "cuda -arch=sm_90").report(), "copy runs ahead by TMA") > 0);
  CHECK(occurrences(lower(specialize(narrowing), "cuda -arch=sm_90").report(), "does not run ahead") == 0);
  const auto a = small_integers<float>({128, 256}, 1);
  const auto b = small_integers<float>({128, 256}, 2);
  on_every_way([&](const Way& way) {
    Array<half> c({128, 128});
    run(way, narrowing, a, b, c);
    check_elements(c, [&](int64_t at) {
      float sum = 0;
      for (int64_t k = 0; k < 256; ++k) sum += a[at / 128 * 256 + k] * b[at % 128 * 256 + k];
      return static_cast<float>(half(sum));
    });
  });
}

namespace {

TILE_KERNEL(interleaved_rings, Tensor<half, 64, 132> A, Tensor<half, 64, 132> B, Tensor<float, 64, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 32> before, between, after;
    Fragment<float, 64, 64> acc;
    clear(acc);
    for (auto k : Pipelined(2, stages(4))) {
      copy(B(0, k * 32), between);
      gemm(between, between, acc, transpose_b);
    }
    // The Var keeps the producer from putting the first and last loads, which share a ring, side by side.
    Var<int64_t> first = 0;
    for (auto k : Pipelined(4, stages(4))) {
      copy(A(0, first), before);
      first = first + 16;
      copy(B(0, first - 16), between);
      gemm(before, before, acc, transpose_b);
      gemm(before, between, acc, transpose_b);
      first = first + 16;
      copy(B(0, first - 32), after);
      gemm(before, after, acc, transpose_b);
    }
    copy(acc, C);
  }
}

}  // namespace

TEST_CASE("an arrival covers all of a thread's earlier moves, also those that another ring's has",
          "[ways][run_ahead]") {
  const auto a = small_integers<half>({64, 132}, 1);
  const auto b = small_integers<half>({64, 132}, 2);
  on_every_way([&](const Way& way) {
    Array<float> c({64, 64});
    run(way, interleaved_rings, a, b, c);
    check_elements(c, [&](int64_t at) {
      const auto dot = [&](const Array<half>& left, const Array<half>& right, int64_t length) {
        double sum = 0;
        for (int64_t k = 0; k < length; ++k)
          sum += static_cast<double>(left[at / 64 * 132 + k]) * static_cast<double>(right[at % 64 * 132 + k]);
        return sum;
      };
      return dot(b, b, 64) + dot(a, a, 128) + 2 * dot(a, b, 128);
    });
  });
}
