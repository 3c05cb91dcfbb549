// Shared layouts that follow their readers and writers, and the report of the accesses that stay slow.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

template <bool annotated>
void by_columns(Tensor<float, 32, 32> X, Tensor<float, 32, 32> Y) {
  for (auto block : Kernel(1, threads(32))) {
    Shared<float, 32, 32> held{"held"};
    if (annotated) annotate_layout(held, padded_layout(0));
    for (auto t : Threads()) {
      for (auto i : Serial(32)) held(i, t) = X(i, t);
    }
    for (auto t : Threads()) {
      for (auto i : Serial(32)) Y(i, t) = held(t, i * 5 % 32);
    }
  }
}

std::string report_of(const PrimFunc& kernel) { return lower(specialize(kernel), "cuda").report(); }

}  // namespace

TILE_KERNEL(turned_through_shared, Tensor<half, 128, 128> X, Tensor<half, 128, 128> Y) {
  for (auto block : Kernel(1)) {
    Shared<half, 128, 128> held;
    copy(X, held);
    transpose(held, Y);
  }
}

TILE_KERNEL(one_column, Tensor<float, 128, 64> X, Tensor<float, 128> Y) {
  for (auto block : Kernel(1))
    for (auto i : Parallel(128)) Y(i) = X(i, 0);
}

TEST_CASE("a tile that is read by columns gets a layout without conflicts, unless it has the user's", "[ways]") {
  const PrimFunc chosen = prim_func("chosen", by_columns<false>, {"X", "Y"});
  CHECK(occurrences(report_of(chosen), "Slow accesses") == 0);
  check_contains(report_of(prim_func("annotated", by_columns<true>, {"X", "Y"})),
                 {"loads `held` with 8-way bank conflicts"});
  on_every_way([&](const Way& way) {
    auto x = counting<float>({32, 32});
    Array<float> y({32, 32});
    run(way, chosen, x, y);
    check_elements(y, [](int64_t i) { return i % 32 * 32 + i / 32 * 5 % 32; });
  });
}

TEST_CASE("a transpose out of a shared tile has no conflicts", "[ways]") {
  INFO(report_of(turned_through_shared));
  CHECK(occurrences(report_of(turned_through_shared), "Slow accesses") == 0);
  on_every_way([](const Way& way) {
    auto x = array_of<half>({128, 128}, [](int64_t i) { return i % 2003; });
    Array<half> y({128, 128});
    run(way, turned_through_shared, x, y);
    check_elements(y, [](int64_t i) { return (i % 128 * 128 + i / 128) % 2003; });
  });
}

TEST_CASE("the report names an access that wastes its sectors") {
  check_contains(report_of(one_column), {"loads `X` using 12% of each sector"});
}
