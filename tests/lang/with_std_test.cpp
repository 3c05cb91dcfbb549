// Kernels in a file that says `using namespace std`.
#include <algorithm>
#include <bit>

#include "../testing.hpp"

using namespace std;  // NOLINT(google-build-using-namespace)
using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"N"> N{4};

TILE_KERNEL(beside_std, Tensor<float, 4> X, Tensor<float, 4> Y, Tensor<float, 8> Z) {
  for (auto block : Kernel(1)) {
    Z(0) = min(X(0), X(1));
    Z(1) = max(X(0) + 1, X(1) + 1);
    Z(2) = clamp(X(3), X(0), X(1));
    Fragment<float, max(N, N)> held;
    Fragment<float, max(N, N)> again;
    copy(X, held);
    copy(held, again, ws_id("again"));
    copy(again, X);
    copy(X, Y, pad(0));
    copy(Y, X, evict_first);
    Var<float> a = 10;
    Var<float> b = 20;
    swap(a, b);
    swap(Y(0), Y(3));
    swap(a, Y(1));
    Z(3) = a;
    Z(4) = max(b, b);
    Z(5) = bit_cast<float>(bit_cast<int32_t>(X(2)));
    Z(6) = pow(X(1), X(1)) + abs(X(0));
    Z(7) = fmod(X(3), X(2));
  }
}

}  // namespace

TEST_CASE("min, max, clamp, copy and swap are tile's, though std's are in scope", "[ways]") {
  on_every_way([](const Way& way) {
    Array<float> x = counting<float>({4}, 1);
    Array<float> y({4});
    Array<float> z({8});
    run(way, beside_std, x, y, z);
    check_elements(y, [](int64_t i) { return array{4, 20, 3, 1}[i]; });
    check_elements(
        z, [](int64_t i) { return array{1, 3, 2, 2, 10, 3, 5, 1}[i]; }, 1e-6);
  });
}
