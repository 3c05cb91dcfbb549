// Which family of kernels a seed belongs to.
#include "fuzz.hpp"

namespace tile::testing {

const std::vector<Family>& families() {
  static const std::vector<Family> all{
      {"tiles", generate_with_tiles, {0, 2}},          {"views", generate_with_views, {3, 7}},
      {"pipelines", generate_with_pipelines, {5, 13}}, {"tensors", generate_with_tensors, {1, 9}},
      {"scalars", generate_with_scalars, {4, 12}},     {"floats", generate_with_floats, {6}},
      {"schedules", generate_with_schedules, {15}},    {"rows", generate_with_rows, {10}},
      {"exchanges", generate_with_exchanges, {14}},    {"bytes", generate_with_bytes, {11}},
      {"numbers", generate_with_numbers, {8}}};
  return all;
}

const Family& family_of(uint64_t seed) {
  return *std::ranges::find_if(families(), [&](const Family& family) {
    return std::ranges::count(family.remainders, seed % family_period) > 0;
  });
}

Case generate(uint64_t seed) { return family_of(seed).generate(seed); }

}  // namespace tile::testing
