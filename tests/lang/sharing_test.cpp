// Values that are used many times: their text stays linear, and what a select does not take stays unread.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

using Reals = std::vector<Value<float>>;

Value<float> square_root(const Value<float>& x, int steps) {
  Reals y{x};
  for (int step = 0; step < steps; ++step) y.push_back(0.5F * (y.back() + x / y.back()));
  return y.back();
}

template <int steps>
void roots(Tensor<float, 128> X, Tensor<float, 128> Y) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(128)) {
      const Value<float> x = X(i);
      Y(i) = select(x > 0, square_root(x, steps), 0);
    }
  }
}

/// Half of the iterations would read outside the tile.
template <int steps>
void roots_of_half(Tensor<float, 128> X, Tensor<float, 128> Y) {
  for (auto block : Kernel(1)) {
    Shared<float, 64> s;
    copy(X(Slice(0, 64)), s);
    for (auto i : Parallel(128)) {
      const Value<float> y = square_root(s(i), steps);
      Y(i) = select(i >= 64 || y < 2, 0, y) + select(i < 64 && y < 2, y, 0);
    }
  }
}

/// Whether the load is needed a second time depends on its own value. Only the first 64 iterations may read the tile.
template <int steps, int nested>
void tested_roots(Tensor<float, 128> X, Tensor<float, 128> Y) {
  for (auto block : Kernel(1)) {
    Shared<float, 64> s;
    copy(X(Slice(0, 64)), s);
    for (auto i : Parallel(128)) {
      Reals y{square_root(s(i), steps)};
      for (int level = 0; level < nested; ++level) {
        const Value<float> peek = select(i < 32 - level, y.back(), cast<float>(i < 64 && i % 2 == 0) * 9);
        y.push_back(select(peek > 2.1, y.back(), 0));
      }
      Y(i) = y.back();
    }
  }
}

/// Each step exchanges two values or not, so which of the two loads is needed depends on every step.
template <int steps>
void exchanged(Tensor<float, 128> X, Tensor<float, 128> Y) {
  for (auto block : Kernel(1)) {
    Shared<float, 128> s;
    copy(X, s);
    for (auto i : Parallel(128)) {
      const Index swaps = (popcount(i) * (steps / 7)) % 2;
      Reals a{s(i + swaps * 128)};
      Reals b{s(i + (1 - swaps) * 128)};
      for (int step = 0; step < steps; ++step) {
        const auto swapped = (i >> step % 7) % 2 == 1;
        a.push_back(select(swapped, b.back(), a.back()) + 1);
        b.push_back(select(swapped, a[a.size() - 2], b.back()) + 1);
      }
      Y(i) = a.back();
    }
  }
}

/// A sorting network over `count` values, of which each output has a statement of its own.
template <int count, bool from_memory>
void sorted(Tensor<float, 128> X, Tensor<float, 128> Y) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(128 / count)) {
      std::vector<std::optional<Value<float>>> v(count);
      for (int k = 0; k < count; ++k)
        v[k].emplace(from_memory ? Value<float>(X(i * count + k)) : cast<float>((i + k * 5) % count));
      for (int round = 0; round < count; ++round) {
        for (int k = round % 2; k + 1 < count; k += 2) {
          const Value<float> low = min(*v[k], *v[k + 1]);
          v[k + 1].emplace(max(*v[k], *v[k + 1]));
          v[k].emplace(low);
        }
      }
      for (int k = 0; k < count; ++k) Y(i * count + k) = select(i < 100, *v[k], 0);
    }
  }
}

PrimFunc kernel_from(void (*body)(Tensor<float, 128>, Tensor<float, 128>)) {
  return prim_func("shared_values", body, {"X", "Y"});
}

int64_t source_size(void (*body)(Tensor<float, 128>, Tensor<float, 128>)) {
  return std::ssize(compile_kernel_source(kernel_from(body), "cuda"));
}

}  // namespace

TEST_CASE("the source is linear in the number of distinct values") {
  CHECK(source_size(roots<13>) < 3000);
  CHECK(source_size(roots<200>) < 11 * source_size(roots<20>));
  CHECK(source_size(roots_of_half<200>) < 11 * source_size(roots_of_half<20>));
  CHECK(source_size(tested_roots<200, 1>) < 11 * source_size(tested_roots<20, 1>));
  CHECK(source_size(tested_roots<200, 3>) < 11 * source_size(tested_roots<20, 3>));
  check_contains(error_of([] { source_size(tested_roots<20, 30>); }), {"Keep such values in Vars"});
  CHECK(source_size(exchanged<210>) < 11 * source_size(exchanged<21>));
  CHECK(source_size(sorted<16, true>) < 100 * 16 * 16);
  CHECK(source_size(sorted<32, true>) < 100 * 32 * 32);
  CHECK(source_size(sorted<32, false>) < 200 * 32 * 32);
}

TEST_CASE("a value that is named for its many uses is still read only where a select takes it", "[ways]") {
  on_every_way([](const Way& way) {
    Array<float> y({128});
    run(way, kernel_from(roots<20>), counting<float>({128}, -8), y);
    check_elements(
        y, [](int64_t i) { return i > 8 ? std::sqrt(i - 8) : 0; }, 1e-6);
    run(way, kernel_from(roots_of_half<20>), counting<float>({128}, 1), y);
    check_elements(
        y, [](int64_t i) { return i < 64 ? std::sqrt(i + 1) : 0; }, 1e-6);
    run(way, kernel_from(tested_roots<20, 2>), counting<float>({128}, 1), y);
    check_elements(
        y,
        [](int64_t i) {
          return (i < 32 && i > 3 && i != 31) || (i >= 32 && i < 64 && i % 2 == 0) ? std::sqrt(i + 1) : 0;
        },
        1e-6);
    run(way, kernel_from(exchanged<21>), counting<float>({128}), y);
    check_elements(y, [](int64_t i) { return i + 21; });
    for (auto* network : {sorted<16, true>, sorted<16, false>}) {
      run(way, kernel_from(network), array_of<float>({128}, [](int64_t i) { return i * 7 % 16; }), y);
      check_elements(y, [](int64_t i) { return i % 16; });
    }
  });
}
