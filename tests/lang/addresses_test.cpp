// Tensors that are reached through a table of pointers.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"groups"> groups;

/// C = A * B^T for each group, with rows of its own.
TILE_KERNEL(products, Tensor<uint64_t, groups, 3> Pointers, Tensor<int32_t, groups> Rows) {
  for (auto g : Kernel(groups)) {
    const auto from = Pointers(g, 0);
    assume(from % 16 == 0);
    const auto left = tensor_at<tile::half>(from, Rows(g), 64);
    const auto right = tensor_at<tile::half>(Pointers(g, 1), 16, 64);
    const auto product = tensor_at<float>(Pointers(g, 2), Rows(g), 16);
    Shared<tile::half, 32, 32> a;
    Shared<tile::half, 16, 32> b;
    Fragment<float, 32, 16> acc;
    clear(acc);
    for (auto k : Pipelined(2)) {
      copy(left(0, k * 32), a);
      copy(right(0, k * 32), b);
      gemm(a, b, acc, transpose_b);
    }
    copy(acc, product(0, 0));
  }
}

TILE_KERNEL(doubled, Tensor<int64_t, 2> Pointers, Tensor<float, 8> Other) {
  for (auto g : Kernel(2)) {
    const auto x = tensor_at<float>(Pointers(g), 8);
    for (auto i : Parallel(8)) x(i) = 2 * x(i) + Other(i);
  }
}

template <class T>
uint64_t address_of(const Array<T>& array) {
  return reinterpret_cast<uintptr_t>(array.data());
}

}  // namespace

TEST_CASE("tensors at addresses have edges, and a null one is empty", "[ways][nvrtc][addresses]") {
  check_contains(lower(specialize(products), "cuda -arch=sm_80").report(), {"cp.async of 16"});
  on_every_way([](const Way& way) {
    const Device device = way.is_gpu() ? Device::cuda() : Device::host();
    const auto rows = array_of<int32_t>({3}, [](int64_t g) { return 32 - 11 * g; });
    const auto a = small_integers<tile::half>({32, 64}, 1);
    const auto b = small_integers<tile::half>({16, 64}, 2);
    const std::array operands{a.to(device), b.to(device)};
    std::vector<Array<float>> results;
    Array<uint64_t> pointers({3, 3});
    for (int64_t g = 0; g < 3; ++g) {
      pointers[3 * g] = g == 2 ? 0 : address_of(operands[0]);
      pointers[3 * g + 1] = address_of(operands[1]);
      pointers[3 * g + 2] = address_of(results.emplace_back(filled<float>({32, 16}, -1).to(device)));
    }
    run(way, products, pointers, rows);
    for (int64_t g = 0; g < 3; ++g)
      check_elements(results[g].to_host(), [&](int64_t i) {
        return i / 16 >= rows[g] ? -1 : g == 2 ? 0 : product_element(a, b, i);
      });
  });
  const std::string script = specialize(products).script();
  CHECK(parse_script(script).script() == script);
}

TEST_CASE("the checkers find bad addresses, and races through them", "[addresses]") {
  Array<float> x({16});
  Array<float> other({8});
  const auto outcome = [&](const Way& way, uint64_t second) {
    const auto pointers = array_of<int64_t>({2}, [&](int64_t g) { return g == 0 ? address_of(x) : second; });
    return error_of([&] { run(way, doubled, pointers, other); });
  };
  for (const Way& way : {Way{Way::Interpreter}, Way{Way::Simulator, "cuda -arch=sm_90"}}) {
    CHECK(outcome(way, address_of(x) + 32) == "no error");
    check_contains(outcome(way, address_of(x) + 28), {line_of(doubled, "x(i) = 2"), "conflict between blocks"});
    check_contains(outcome(way, address_of(other)), {line_of(doubled, "x(i) = 2"), "lies in `Other`"});
    check_contains(outcome(way, 8192), {line_of(doubled, "x(i) = 2"), "0x2000", "not the host's memory"});
  }
  check_contains(outcome({Way::Interpreter}, address_of(x) + 33),
                 {line_of(doubled, "tensor_at"), "not a multiple of the element's size"});
  check_contains(outcome({Way::Interpreter}, 48), {line_of(doubled, "tensor_at"), "below 4096"});
  check_contains(error_of([] { verify(doubled, "cuda -arch=sm_90"); }), {"cannot make up addresses"});
  check_contains(error_of([&] { verify(doubled, "cuda -arch=sm_90", Array<int64_t>({2}), other); }),
                 {"cannot undo this store"});
}
