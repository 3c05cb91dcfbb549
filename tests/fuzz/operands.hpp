// Random tensors, regions and scalar expressions for the kernel generator.
#pragma once

#include "fuzz.hpp"
#include "tile/ir/visit.hpp"

namespace tile::testing {

using namespace detail;

/// Unless a comment says otherwise, every tile and tensor holds integers from -8 to 8, which all types represent.
class OperandMaker {
 protected:
  explicit OperandMaker(uint64_t seed) : random(seed), aligned_(random.chance(85)) {}

  DType any_type() {
    return random.pick({DType::Float, DType::Float, DType::Float, DType::Half, DType::BFloat16, DType::BFloat16,
                        DType::Int32, DType::Int8, DType::Double, DType::Int64, DType::Int16, DType::Float8E4M3,
                        DType::Float8E5M2});
  }

  Expr literal_or_dynamic(int64_t value, int percent) {
    if (!random.chance(percent)) return value;
    made.function.dynamic.push_back(make_variable(fmt::format("n{}", made.function.dynamic.size())));
    return made.function.dynamic.back();
  }

  Buffer tensor(const char* name, DType type, const List<int64_t>& shape, bool may_stride) {
    BufferNode node{fmt::format("{}{}", name, made.function.parameters.size()), type};
    for (const int64_t extent : shape) node.shape.push_back(literal_or_dynamic(extent, 25));
    List<int64_t> strides(shape.size(), random.chance(25) ? 2 : 1);
    for (size_t axis = shape.size(); axis-- > 1;)
      strides[axis - 1] = strides[axis] * shape[axis] + random.pick({0, 3, 16});
    if (!may_stride || !random.chance(12)) strides.clear();
    for (const int64_t stride : strides) node.strides.push_back(stride == 1 ? 1 : literal_or_dynamic(stride, 30));
    made.data.add_tensor(
        type, shape, strides, [&] { return static_cast<double>(random.between(-8, 8)); },
        aligned_ ? 0 : random.between(0, 2));
    made.function.parameters.push_back({make_buffer(std::move(node))});
    return made.function.parameters.back().tensor;
  }

  /// An extent near `extent`, so that the last tile may be ragged.
  int64_t about(int64_t extent) {
    return random.chance(55) ? extent : std::max<int64_t>(extent + random.pick({-8, -3, -1, 1, 8, 16}), 1);
  }

  /// A region of a new input that moves with the counters in scope, and may leave the tensor.
  Region input(DType type, const List<int64_t>& shape) {
    List<int64_t> extents;
    Region region;
    const auto add_axis = [&](int64_t size, const Expr& first, const Expr& extent) {
      extents.push_back(size);
      region.indices.push_back(first);
      region.extents.push_back(extent);
    };
    for (const int64_t extent : shape) {
      if (random.chance(12)) add_axis(2, random.pick(counters), {});
      const int64_t tiles = random.between(1, 3);
      const Expr counter = random.chance(50) ? counters.back() : random.pick(counters);
      const Expr first = (random.chance(10) ? index({}, 2) : floor_mod(counter, tiles + random.between(0, 1))) * extent;
      const int64_t size = about(extent * tiles);
      add_axis(size, first + (random.chance(80) ? 0 : random.pick({-8, -1, 1, 5, 8})), extent);
    }
    region.buffer = tensor("in", type, extents, true);
    if (random.chance(10)) add_window(region);
    return region;
  }

  /// A region of a new tensor that is this block's alone.
  Region output(DType type, const List<int64_t>& shape) {
    List<int64_t> extents{blocks};
    Region region{{nullptr, {block}}, {Expr()}};
    for (const int64_t extent : shape) {
      extents.push_back(about(extent));
      region.indices.emplace_back(random.chance(90) ? 0 : random.pick({-1, 1, 8}));
      region.extents.emplace_back(extent);
    }
    region.buffer = tensor("out", type, extents, true);
    if (random.chance(8)) add_window(region);
    return region;
  }

  /// A part of `region` with the given extents, at a place that may depend on the counters.
  Region slice(Region region, const List<int64_t>& shape) {
    size_t next = 0;
    for (size_t axis = 0; axis < region.extents.size(); ++axis) {
      if (!region.extents[axis].defined()) continue;
      const int64_t room = integer_of(region.extents[axis]) - shape[next];
      if (room > 0)
        region.indices[axis] = region.indices[axis] +
                               (random.chance(50) ? Expr(random.between(0, room)) : floor_mod(index({}, 1), room + 1));
      region.extents[axis] = shape[next++];
    }
    return region;
  }

  /// Any integer, of either sign.
  Expr index(const Exprs& own, int depth) {
    if (depth == 0 || random.chance(20)) {
      if (random.chance(15)) return random.between(-9, 9);
      return !own.empty() && random.chance(70) ? random.pick(own) : random.pick(counters);
    }
    const Expr a = index(own, depth - 1);
    if (random.chance(3)) return counted_bits(a);
    if (random.chance(45)) {
      const Op op = random.pick({Op::Mul, Op::Mul, Op::FloorDiv, Op::FloorMod, Op::Div, Op::Mod, Op::CeilDiv});
      return binary(op, a, random.pick({2, 3, 4, 8, 16, -3}));
    }
    const Op op = random.pick({Op::Add, Op::Add, Op::Sub, Op::Min, Op::Max, Op::BitXor, Op::BitAnd});
    return binary(op, a, index(own, depth - 1));
  }

  Expr condition(const Exprs& own) {
    const Expr left = index(own, 2);
    const Op op = random.pick({Op::Less, Op::LessEqual, Op::Equal, Op::NotEqual});
    Expr test = binary(op, left, index(own, 1));
    if (!random.chance(25)) return test;
    const Op joined = random.pick({Op::And, Op::Or});
    return binary(joined, test, condition(own));
  }

  /// Any integer-valued number, brought back to -8 .. 8.
  static Expr small(const Expr& value) { return floor_mod(cast_to(index_type, value), 17) - 8; }

  Random random;
  Case made;
  Exprs counters;  // the block's indices, and those of the loops and values in scope
  Expr block;
  int64_t blocks = 1;

 private:
  /// A small number from the low bits of `value`.
  Expr counted_bits(const Expr& value) {
    const Expr word = cast_to(random.pick({DType::Int32, DType::UInt32}), value);
    const Op op = random.pick({Op::PopCount, Op::LeadingZeros, Op::Dot4});
    return floor_mod(cast_to(index_type, make_op(op, word->type, Exprs(op == Op::Dot4 ? 2 : 1, word))), 33);
  }

  void add_window(Region& region) {
    const auto axis = static_cast<size_t>(random.between(0, std::ssize(region.indices) - 1));
    region.lower.resize(region.indices.size());
    region.upper.resize(region.indices.size());
    region.lower[axis] = floor_mod(index({}, 1), 4);
    region.upper[axis] = region.lower[axis] + floor_mod(index({}, 2), 40);
  }

  bool aligned_;
};

}  // namespace tile::testing
