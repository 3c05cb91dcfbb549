// Which family of kernels a seed belongs to.
#include "fuzz.hpp"
#include "tile/ir/visit.hpp"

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

/// Any loop may ask to be split and any tiles may be called uneven, since that changes speed only. The families whose
/// sums are exact get both, for one seed in three. One seed in five has dependent launches.
Case generate(uint64_t seed) {
  using namespace detail;
  Case made = family_of(seed).generate(seed);
  if (seed / family_period % 5 == 3) {
    for (Stmt& stmt : made.function.body) {
      Launch launch = *stmt.as<Launch>();
      launch.dependent = true;
      stmt = Stmt(std::move(launch), stmt.location());
    }
  }
  const bool is_exact = family_of(seed).name == "pipelines" || family_of(seed).name == "tiles";
  if (!is_exact || seed / family_period % 3 != 2) return made;
  Random random(seed);
  made.function.body = rewrite(made.function.body, [&](const Stmt& stmt) -> Block {
    if (const auto* found = stmt.as<For>(); found != nullptr && found->kind != LoopKind::Unrolled) {
      For loop = *found;
      loop.parts = random.between(2, 4);
      return {loop};
    }
    if (!stmt.is<PersistentFor>()) return {stmt};
    PersistentFor tiles = *stmt.as<PersistentFor>();
    tiles.uneven = random.chance(50);
    return {tiles};
  });
  return made;
}

}  // namespace tile::testing
