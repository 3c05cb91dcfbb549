// Strided arguments that share an element.
#include <set>

#include "../testing.hpp"
#include "tile/ir/argument_overlap.hpp"
#include "tile/ir/binding.hpp"

using namespace tile;
using namespace tile::testing;
using detail::Sharing;

namespace {

constexpr Dyn<"rows"> rows;
constexpr Dyn<"columns"> columns;
constexpr Dyn<"x_pitch"> x_pitch;
constexpr Dyn<"x_step"> x_step;
constexpr Dyn<"y_pitch"> y_pitch;
constexpr Dyn<"y_step"> y_step;

using SourceTensor = StridedTensor<float, Shape<4, 32>, Strides<x_pitch, 1>>;
using ResultTensor = StridedTensor<float, Shape<4, 32>, Strides<y_pitch, 1>>;

template <bool may_alias>
void flip_rows(SourceTensor X, ResultTensor Y) {
  if constexpr (may_alias) annotate_restrict_buffers(X, Y);
  for (auto block : Kernel(1)) {
    Shared<float, 4, 32> s;
    copy(X, s);
    for (auto [i, j] : Parallel(4, 32)) Y(3 - i, j) = s(i, j);
  }
}

TILE_KERNEL(counted_in_windows, ResultTensor Y) {
  for (auto block : Kernel(1))
    for (auto [i, j] : Parallel(4, 32)) atomic_add(Y(i, j), 1);
}

TILE_KERNEL(corner_copied, StridedTensor<uint8_t, Shape<rows, columns>, Strides<x_pitch, x_step>> X,
            StridedTensor<uint8_t, Shape<rows, columns>, Strides<y_pitch, y_step>> Y) {
  for (auto block : Kernel(1)) Y(0, 0) = X(0, 0);
}

/// Each half of a byte that the view covers, as often as it does.
std::multiset<int64_t> places_of(const View& view) {
  std::multiset<int64_t> places;
  const int64_t size = detail::bits_of(view.dtype()) / 4;
  detail::for_each_element(view, [&](int64_t element) {
    for (int64_t i = 0; i < size; ++i) places.insert(2 * reinterpret_cast<int64_t>(view.data()) + element * size + i);
  });
  return places;
}

}  // namespace

TEST_CASE("strided arguments that share a written element are refused, and interleaved ones run", "[ways][overlap]") {
  const PrimFunc apart = prim_func("apart", flip_rows<false>, {"X", "Y"});
  on_every_way([&](const Way& way) {
    auto memory = counting<float>({5, 64});
    const auto at = [&](int64_t start, int64_t pitch = 64) {
      return View(memory.data() + start, {4, 32}, {pitch, int64_t{1}});
    };
    for (const View& result : {at(0), at(31), at(33), at(64), at(32, 32)})
      check_contains(error_of([&] { run(way, apart, at(0), result); }), {"`X` and `Y` overlap"});
    check_contains(error_of([&] { run(way, apart, at(0, 0), at(64, 31)); }), {"`Y` is written", "elements coincide"});
    check_elements(memory, [](int64_t i) { return i; });

    run(way, apart, at(0), at(32));
    check_elements(memory, [](int64_t i) { return i < 256 && i % 64 >= 32 ? (3 - i / 64) * 64 + i % 32 : i; });
    memory = counting<float>({5, 64});
    run(way, prim_func("aliased", flip_rows<true>, {"X", "Y"}), at(0), at(0));
    check_elements(memory, [](int64_t i) { return i < 256 && i % 64 < 32 ? (3 - i / 64) * 64 + i % 64 : i; });
    memory = filled<float>({80}, 0);
    run(way, counted_in_windows, at(0, 16));
    check_elements(memory, [](int64_t i) { return i < 16 || i >= 64 ? 1 : 2; });
  });
  auto memory = counting<float>({4, 64});
  const View both(memory.data(), {4, 32}, {64, 1});
  check_contains(error_of([&] { verify(apart, "cuda -arch=sm_80", both, both); }), {"`X` and `Y` overlap"});
}

TEST_CASE("the search for a shared element agrees with a list of all of them", "[overlap]") {
  detail::Random random(1);
  std::byte memory[64];
  const auto draw = [&] {
    const DType types[] = {DType::Int4, DType::UInt8, DType::Half, DType::Float};
    Dims shape;
    Dims strides;
    for (int64_t rank = random.between(1, 3); rank > 0; --rank)
      shape.push_back(random.between(1, 4)), strides.push_back(random.between(0, 20));
    return View(static_cast<void*>(memory + random.between(0, 63)), types[random.between(0, 3)], shape, strides);
  };
  const auto as_answer = [](bool shares) { return shares ? Sharing::Certain : Sharing::None; };
  int wrong = 0;
  int shared = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const View a = draw();
    const View b = draw();
    const std::multiset<int64_t> first = places_of(a);
    const std::multiset<int64_t> second = places_of(b);
    const bool between = detail::any_of(first, [&](int64_t place) { return second.contains(place); });
    const bool within = detail::any_of(first, [&](int64_t place) { return first.count(place) > 1; });
    const bool right = detail::sharing_between(a, b) == as_answer(between) &&
                       detail::sharing_within(a) == as_answer(within) && detail::meet_by_element(&a, b) == between &&
                       detail::meet_by_element(nullptr, a) == within;
    wrong += right ? 0 : 1;
    shared += between ? 1 : 0;
  }
  CHECK(wrong == 0);
  CHECK(shared > 500);
  CHECK(shared < 2500);
}

TEST_CASE("the interpreter finds a shared element where the search gives up", "[overlap]") {
  // Element i of one is at 10000 i, and element j of the other at start + 10001 j.
  constexpr int64_t count = 5000;
  std::vector<uint8_t> memory((count + 2) * 10001);
  const View x(memory.data(), {count, int64_t{1}}, {10000, 1});
  const auto from = [&](int64_t start) { return View(memory.data() + start, {count, int64_t{1}}, {10001, 1}); };
  for (const int64_t start : {5200, 4000}) REQUIRE(detail::sharing_between(x, from(start)) == Sharing::Undecided);
  check_contains(error_of([&] { interpret(corner_copied, x, from(5200)); }), {"`X` and `Y` overlap"});
  const detail::Function function = detail::ir_of(specialize(corner_copied));
  CHECK_NOTHROW(detail::bind_checked_call(function, Arguments::of(x, from(4000))));
}
