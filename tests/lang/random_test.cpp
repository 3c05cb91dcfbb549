// Counter-based random numbers.
#include <numbers>

#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

TILE_KERNEL(blocks, Tensor<uint64_t, 3, 3> Given, Output<uint32_t, 3, 4> Words) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(3)) {
      const auto words = philox(Given(i, 0), Given(i, 1), Given(i, 2));
      for (int word = 0; word < 4; ++word) Words(i, word) = words[word];
    }
  }
}

constexpr int64_t count = 2048;

TILE_KERNEL(draws, Tensor<int64_t, 1> Seed, Scalar<int64_t> first, Tensor<uint32_t, 2 * count> Bits,
            Tensor<float, count> Uniform, Tensor<float, count> Normal) {
  for (auto block : Kernel(2)) {
    for (auto i : Parallel(count)) Bits(block * count + i) = random_bits(Seed(0), 2 * first + block * count + i, 9);
    for (auto i : Parallel(count / 2)) {
      const auto at = block * (count / 2) + i;
      Uniform(at) = random_uniform(Seed(0), 2 * first + at, 9);
      Normal(at) = random_normal(Seed(0), first + at, 9);
    }
  }
}

TILE_KERNEL(first_bits, Output<uint32_t, 4> Words) {
  for (auto block : Kernel(1))
    for (auto i : Parallel(4)) Words(i) = random_bits(0, i);
}

}  // namespace

// The known answers for philox4x32 with 10 rounds that its authors publish with Random123.
TEST_CASE("philox gives the published vectors", "[ways][nvrtc][random]") {
  constexpr uint64_t ones = ~uint64_t{0};
  const uint64_t given[] = {0, 0, 0, ones, ones, ones, 0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e};
  const uint32_t words[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8, 0x408f276d, 0x41c83b0e,
                            0xa20bc7c6, 0x6d5451fd, 0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1};
  on_every_way([&](const Way& way) {
    check_elements<uint32_t>(run(way, blocks, array_of<uint64_t>({3, 3}, [&](int64_t i) { return given[i]; })),
                             [&](int64_t i) { return words[i]; });
    check_elements<uint32_t>(run(way, first_bits), [&](int64_t i) { return words[i]; });
  });
}

TEST_CASE("uniform and normal numbers follow from the bits, and are the same everywhere", "[ways][nvrtc][random]") {
  const auto seed = filled<int64_t>({1}, -12345);
  const int64_t first = (int64_t{1} << 33) - 1001;
  Array<uint32_t> bits({2 * count});
  Array<float> uniform({count});
  Array<float> gaussian({count});
  run({Way::Interpreter}, draws, seed, first, bits, uniform, gaussian);
  check_elements(uniform, [&](int64_t i) { return (bits[i] >> 8U) * 0x1p-24; });
  const auto box_muller = [&](int64_t i) {
    const double radius = std::sqrt(-2 * std::log((bits[2 * i] | 1U) * 0x1p-32));
    return (bits[2 * i + 1] >> 31U != 0 ? -radius : radius) *
           std::cos(std::numbers::pi / 2 * (bits[2 * i + 1] << 1U) * 0x1p-32);
  };
  check_elements(gaussian, box_muller, 5e-7, 1e-7);
  CHECK(std::abs(std::accumulate(gaussian.begin(), gaussian.end(), 0.0) / count) < 0.07);
  CHECK(std::abs(std::inner_product(gaussian.begin(), gaussian.end(), gaussian.begin(), 0.0) / count - 1) < 0.1);

  on_every_way([&](const Way& way) {
    Array<uint32_t> own_bits({2 * count});
    Array<float> own_uniform({count});
    Array<float> own_gaussian({count});
    run(way, draws, seed, first, own_bits, own_uniform, own_gaussian);
    check_elements(own_bits, [&](int64_t i) { return bits[i]; });
    check_elements(own_uniform, [&](int64_t i) { return uniform[i]; });
    check_elements(own_gaussian, [&](int64_t i) { return gaussian[i]; });
  });
}
