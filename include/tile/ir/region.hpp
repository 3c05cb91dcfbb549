// Regions, and the one function from indices to an address.
#pragma once

#include "tile/ir/build.hpp"

namespace tile::detail {

inline Region whole(const Buffer& buffer) { return {{buffer, Exprs(buffer->shape.size(), 0)}, buffer->shape}; }
inline Access origin(const Buffer& buffer) { return {buffer, Exprs(buffer->shape.size(), 0)}; }

/// The region's own extents: those of the axes that are not points.
inline Exprs shape_of(const Region& region) {
  Exprs shape;
  for (const Expr& extent : region.extents) {
    if (extent.defined()) shape.push_back(extent);
  }
  return shape;
}

/// What to do about two regions whose extents disagree. Each load of a length counts as another value.
inline const char* remedy_for_shapes(const Region& a, const Region& b) {
  const auto is_constant = [](const Region& region) {
    return all_of(shape_of(region), [](const Expr& extent) { return is_literal(extent); });
  };
  return is_constant(a) || is_constant(b)
             ? "Slice the larger one"
             : "Slice the larger one, or if both load one length, load it once and name it";
}

inline bool is_whole(const Region& region) {
  for (size_t axis = 0; axis < region.indices.size(); ++axis) {
    if (!is_literal(region.indices[axis], 0) || !same(region.extents[axis], region.buffer->shape[axis])) return false;
  }
  return true;
}

/// `index` inside the window [lower, upper), and otherwise an index outside the tensor, so that rule is the only one.
inline Expr windowed(const Expr& index, const Expr& lower, const Expr& upper) {
  return lower.defined() ? choose(both(less_equal(lower, index), less(index, upper)), index, -1) : index;
}

/// The buffer's element at `coordinate` within the region.
inline Access element_of(const Region& region, const Exprs& coordinate) {
  Access element{region.buffer, region.indices};
  size_t next = 0;
  for (size_t axis = 0; axis < element.indices.size(); ++axis) {
    Expr& index = element.indices[axis];
    if (region.extents[axis].defined()) index = index + coordinate[next++];
    if (!region.lower.empty()) index = windowed(index, region.lower[axis], region.upper[axis]);
  }
  return element;
}

inline Expr is_inside(const Access& access) {
  Expr inside = truth(true);
  for (size_t axis = 0; axis < access.indices.size(); ++axis) {
    const Expr& index = access.indices[axis];
    inside = both(both(inside, less_equal(0, index)), less(index, access.buffer->shape[axis]));
  }
  return inside;
}

/// The access `steps` further along its last axis.
inline Access shifted(Access access, const Expr& steps) {
  access.indices.back() = access.indices.back() + steps;
  return access;
}

inline Exprs strides_of(const Buffer& buffer) {
  if (!buffer->strides.empty()) return buffer->strides;
  Exprs strides(buffer->shape.size(), 1);
  for (size_t axis = strides.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * buffer->shape[axis];
  return strides;
}

/// The number that `digits` write for `coordinate`; linear_offset() on expressions. For a coordinate that is `inside`
/// what the digits cover, the top digit of an axis needs no remainder.
inline Expr number_of(const Digits& digits, const Exprs& coordinate, bool inside = true) {
  Expr result = 0;
  int64_t place = 1;
  for (const Digit& digit : digits) {
    bool wraps = !inside;
    for (const Digit& other : digits) wraps = wraps || (other.axis == digit.axis && other.stride > digit.stride);
    if (digit.axis != no_axis) {
      const Expr steps = floor_div(coordinate[digit.axis], digit.stride);
      result = result + (wraps ? floor_mod(steps, digit.extent) : steps) * place;
    }
    place *= digit.extent;
  }
  return result;
}

/// What `value` contributes to each of `rank` axes; advance() on expressions.
inline Exprs coordinate_of(const Digits& digits, const Expr& value, size_t rank) {
  Exprs coordinate(rank, 0);
  int64_t place = 1;
  for (const Digit& digit : digits) {
    if (digit.axis != no_axis) {
      coordinate[digit.axis] = coordinate[digit.axis] + floor_mod(floor_div(value, place), digit.extent) * digit.stride;
    }
    place *= digit.extent;
  }
  return coordinate;
}

/// The offset, in elements, of an access that is inside its buffer.
inline Expr offset_of(const Access& access, const SharedLayout* layout = nullptr) {
  if (layout == nullptr) {
    const Exprs strides = strides_of(access.buffer);
    Expr offset = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis) offset = offset + access.indices[axis] * strides[axis];
    return offset;
  }
  Expr linear = number_of(layout->digits, access.indices);
  if (layout->swizzle_bytes == 0) return linear;
  // Only the piece's number passes through the XOR, so that the rest stays a sum which folds into immediates.
  const int64_t piece = swizzle_piece_bytes / bytes_of(access.buffer->type);
  const int64_t pieces = layout->swizzle_bytes / swizzle_piece_bytes;
  const int64_t line = bank_line_bytes / swizzle_piece_bytes * piece;
  const Expr permuted =
      binary(Op::BitXor, floor_mod(floor_div(linear, piece), pieces), floor_mod(floor_div(linear, line), pieces));
  return floor_div(linear, piece * pieces) * (piece * pieces) + permuted * piece + floor_mod(linear, piece);
}

}  // namespace tile::detail
