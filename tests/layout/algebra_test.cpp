// Each operation's postcondition, on seeded random layouts.
#include <map>
#include <set>

#include "../testing.hpp"
#include "tile/backend/cuda/atoms.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/region.hpp"
#include "tile/layout/standard.hpp"

using namespace tile::detail;

namespace {

using Point = List<int64_t>;
using Owners = std::map<Point, std::multiset<int64_t>>;

Owners owners_of(const FragmentLayout& layout) {
  Owners owners;
  for (int64_t thread = 0; thread < span(layout.threads); ++thread) {
    for (int64_t reg = 0; reg < span(layout.registers); ++reg) {
      const Point at = coordinate_of(layout, thread, reg);
      if (std::equal(at.begin(), at.end(), layout.shape.begin(), std::less())) owners[at].insert(thread);
    }
  }
  return owners;
}

FragmentLayout any_layout(Random& random, int64_t threads) {
  if (threads >= 32 && random.chance(30)) {
    const int64_t warps = threads / 32;
    const int64_t row_warps = std::gcd(warps, random.between(1, 8));
    const int64_t rows = random.between(1, 70);
    return random.chance(50) ? tiled_layout(mma_piece, rows, random.between(1, 70), row_warps, warps / row_warps)
                             : whole_rows_layout(mma_piece, rows, 32, row_warps, warps / row_warps);
  }
  Point shape;
  for (int64_t rank = random.between(1, 3); rank > 0; --rank)
    shape.push_back(product(shape) > 100 ? random.between(1, 4) : random.pick({1, 3, 8, 16, 48, 80, 176}));
  const auto fast = static_cast<int>(random.between(0, std::ssize(shape) - 1));
  return coalesced_layout(shape, threads, warp_lanes, fast, power_of_two_factor(shape[fast], random.pick({1, 4, 8})));
}

void for_random_layouts(FunctionRef<void(const FragmentLayout&, int64_t, Random&)> property) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const int64_t threads = random.pick({1, 7, 32, 48, 96, 128, 256, 384});
    const FragmentLayout layout = any_layout(random, threads);
    INFO("seed " << seed << ": " << to_string(layout));
    property(layout, threads, random);
  }
}

int64_t value_of(const Expr& value) {
  return as_integer(evaluate(value, [](const Variable&) { return Bits{0}; }));
}

}  // namespace

TEST_CASE("a layout uses the block's threads, and gives each element to as many as it has replicas") {
  for_random_layouts([](const FragmentLayout& layout, int64_t threads, Random&) {
    CHECK(span(layout.threads) == fragment_threads(threads, warp_lanes));
    const Owners owners = owners_of(layout);
    CHECK(std::ssize(owners) == product(layout.shape));
    CHECK(std::all_of(owners.begin(), owners.end(), [&](const auto& entry) {
      return std::ssize(entry.second) == replicas(layout) &&
             std::ssize(std::set(entry.second.begin(), entry.second.end())) == replicas(layout);
    }));
  });
}

TEST_CASE("splitting and normalising keep the map") {
  for_random_layouts([](const FragmentLayout& layout, int64_t, Random&) {
    const FragmentLayout split{layout.shape, split_at(layout.threads, warp_lanes), layout.registers};
    CHECK((owners_of(split) == owners_of(layout)));
    CHECK(normalized(split.threads) == layout.threads);
    CHECK(same_owners(split, layout));
  });
}

TEST_CASE("a thread that holds an element holds its projection") {
  for_random_layouts([](const FragmentLayout& layout, int64_t, Random& random) {
    List<int> axes;
    for (int axis = 0; axis < std::ssize(layout.shape); ++axis) {
      if (random.chance(60)) axes.insert(random.chance(50) ? axes.begin() : axes.end(), axis);
    }
    if (axes.empty()) axes.push_back(no_axis);
    const Owners projected = owners_of(project(layout, axes));
    const Owners owners = owners_of(layout);
    CHECK(std::all_of(owners.begin(), owners.end(), [&](const auto& entry) {
      Point kept;
      for (const int axis : axes) kept.push_back(axis == no_axis ? 0 : entry.first[axis]);
      return std::includes(projected.at(kept).begin(), projected.at(kept).end(), entry.second.begin(),
                           entry.second.end());
    }));
  });
}

TEST_CASE("layouts with the same owners give each element the same threads") {
  int64_t alike = 0;
  for_random_layouts([&](const FragmentLayout& layout, int64_t threads, Random& random) {
    const FragmentLayout other = coalesced_layout(layout.shape, threads, warp_lanes,
                                                  static_cast<int>(random.between(0, std::ssize(layout.shape) - 1)), 1);
    if (!same_owners(layout, other)) return;
    ++alike;
    CHECK((owners_of(layout) == owners_of(other)));
  });
  CHECK(alike > 20);
  CHECK(alike < 180);
}

TEST_CASE("a swizzled layout is one-to-one, and eight rows of a column of pieces meet every bank") {
  for (const int64_t bytes : {1, 2, 4}) {
    for (const int64_t row_bytes : {16, 32, 48, 64, 96, 128, 160, 256, 352}) {
      INFO(bytes << "-byte elements in rows of " << row_bytes << " bytes");
      const int64_t columns = row_bytes / bytes;
      const SharedLayout layout = swizzled_layout(21, columns, bytes);
      const Buffer tile = make_tile("tile",
                                    bytes == 1   ? tile::DType::Int8
                                    : bytes == 2 ? tile::DType::Half
                                                 : tile::DType::Float,
                                    Scope::Shared, {21, columns});
      const auto address = [&](int64_t row, int64_t column) {
        return swizzled(linear_offset(layout.digits, {row, column}) * bytes, layout.swizzle_bytes);
      };

      std::set<int64_t> addresses;
      int64_t disagreements = 0;
      for (int64_t i = 0; i < 21 * columns; ++i) {
        addresses.insert(address(i / columns, i % columns));
        disagreements += value_of(offset_of({tile, {i / columns, i % columns}}, &layout)) * bytes !=
                                 address(i / columns, i % columns)
                             ? 1
                             : 0;
      }
      CHECK(disagreements == 0);
      CHECK(std::ssize(addresses) == 21 * columns);
      CHECK(*addresses.rbegin() < span(layout.digits) * bytes);
      for (int64_t column = 0; column < columns; column += 16 / bytes) {
        std::set<int64_t> bank_groups;
        for (int64_t row = 8; row < 16; ++row) bank_groups.insert(address(row, column) % 128 / 16);
        CHECK(bank_groups.size() == 8);
      }
    }
  }
}
