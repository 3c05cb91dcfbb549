// Tensors, on-chip tiles, and the regions and windows of them.
#pragma once

#include <array>

#include "tile/lang/element.hpp"

namespace tile {

/// `length` neighbouring indices from `first`. The length is a constant.
struct Slice {
  Slice(const detail::IndexArgument& first_index, const detail::IndexArgument& count)
      : first(first_index.value), length(count.value) {}

  detail::ExprRef first;
  detail::ExprRef length;
};

/// The indices that a tile of rank 1 holds. One that is outside the tensor reads as padding.
struct Gather {
  template <class Indices>
    requires requires { Indices::rank; }
  explicit Gather(const Indices& tile) : indices(tile.region()) {
    static_assert(Indices::rank == 1 && detail::is_integer(dtype_of<typename Indices::ElementT>),
                  "tile: Gather takes integers of rank 1. Index away the other axes, or convert with copy");
  }
  detail::RegionRef indices;
};

namespace detail {

struct AllIndices {};

/// An extent that is not a literal.
inline constexpr int64_t unknown_extent = -1;

template <class T>
constexpr int64_t literal_extent(const T& extent) {
  static_assert(Extent<T>, "tile: an extent must be an integer, a Const, a Dyn or integer arithmetic on them");
  if constexpr (std::integral<T>) return static_cast<int64_t>(extent);
  return unknown_extent;
}

template <class T>
concept AxisRange = std::same_as<T, Slice> || std::same_as<T, Gather> || std::same_as<T, AllIndices>;

inline AxisPart axis_part(const IndexArgument& index) { return {index.value, {}}; }
inline AxisPart axis_part(const Slice& slice) { return {slice.first, slice.length}; }
inline AxisPart axis_part(const Gather& gather) { return {{}, {}, gather.indices}; }
inline AxisPart axis_part(AllIndices /*all*/) { return {}; }

/// A tile operand: a region, and what the C++ compiler knows about it.
template <ElementType T, Scope tile_scope, int64_t... literal_extents>
class TileOperand {
 public:
  using ElementT = T;
  static constexpr Scope scope = tile_scope;
  static constexpr size_t rank = sizeof...(literal_extents);
  static constexpr std::array<int64_t, rank> extents{literal_extents...};
  /// Like an extent, -1 where the C++ compiler cannot know it.
  static constexpr int64_t bytes =
      ((literal_extents >= 0) && ...) ? bytes_for(dtype_of<T>, (literal_extents * ... * 1)) : unknown_extent;

  explicit TileOperand(RegionRef region) : region_(region) {}
  ~TileOperand() {}  // NOLINT(modernize-use-equals-default): as for Value
  TileOperand(const TileOperand&) = default;
  TileOperand& operator=(const TileOperand& /*other*/) {  // NOLINT(bugprone-unhandled-self-assignment)
    static_assert(never<T>, "tile: a tile cannot be assigned. Use copy(source, target)");
    return *this;
  }

  RegionRef region() const { return region_; }

 private:
  RegionRef region_;
};

template <ElementType T, Scope scope, int64_t... extents>
class Indexable;

/// A region whose axes are all whole is a tensor or tile of lower rank, and can be indexed in turn.
template <class T, Scope scope, bool whole_axes = false, size_t... axes>
auto region_operand(RegionRef region, std::index_sequence<axes...> /*axes*/) {
  return std::conditional_t<whole_axes, Indexable<T, scope, (static_cast<void>(axes), unknown_extent)...>,
                            TileOperand<T, scope, (static_cast<void>(axes), unknown_extent)...>>(region);
}

template <int64_t>
using IndexFor = IndexArgument;

/// An operand that can be indexed.
template <ElementType T, Scope scope, int64_t... extents>
class Indexable : public TileOperand<T, scope, extents...> {
  static constexpr size_t axes = sizeof...(extents);

 public:
  using TileOperand<T, scope, extents...>::TileOperand;

  Element<T, scope, axes> operator()(const IndexFor<extents>&... indices) const {
    SourceLocation where;
    ((where = indices.location), ...);
    return {restricted(indices...), where};
  }

  template <class... Indices>
    requires(sizeof...(Indices) != axes || (AxisRange<Indices> || ...))
  auto operator()(const Indices&... indices) const {
    static_assert(sizeof...(Indices) == axes, "tile: wrong rank. Give one index, Slice or All for each axis");
    if constexpr (sizeof...(Indices) == axes) {
      return region_operand<T, scope, ((!AxisRange<Indices> || std::same_as<Indices, AllIndices>)&&...)>(
          restricted(indices...), std::make_index_sequence<(static_cast<size_t>(AxisRange<Indices>) + ...)>());
    } else {
      return Element<T, scope, axes>(this->region(), {});  // so that no second error follows
    }
  }

 private:
  template <class... Indices>
  RegionRef restricted(const Indices&... indices) const {
    return recorder().restricted(this->region(), {axis_part(indices)...});
  }
};

template <class T, Scope scope, auto... extents>
class OnChipTile : public Indexable<T, scope, literal_extent(extents)...> {
  static_assert(sizeof...(extents) > 0, "tile: a tile needs at least one extent. Use a Var for a scalar");

 public:
  OnChipTile(const char* name, SourceLocation where, bool reducer = false)
      : Indexable<T, scope, literal_extent(extents)...>(
            recorder().allocate(name, dtype_of<T>, scope, {expr_of(extents)...}, reducer, where)) {}
};

/// Only the tracer makes parameters.
struct ParameterTag {};

template <Provision provision, class T, auto... extents>
struct ContiguousParameter : Indexable<T, Scope::Global, literal_extent(extents)...> {
  explicit ContiguousParameter(ParameterTag /*tag*/)
      : ContiguousParameter::Indexable(recorder().tensor(dtype_of<T>, {expr_of(extents)...}, {}, provision)) {}
};

struct StridedParameter {
  StridedParameter(DType type, ExprRefs shape, ExprRefs strides)
      : region(recorder().tensor(type, shape, strides, Provision::Caller)) {}
  RegionRef region;
};

}  // namespace detail

/// The whole of an axis.
inline constexpr detail::AllIndices All;  // NOLINT(readability-identifier-naming)

/// Memory that the whole block shares.
template <class T, auto... extents>
struct Shared : detail::OnChipTile<T, detail::Scope::Shared, extents...> {
  explicit Shared(const char* name = "shared", SourceLocation where = SourceLocation::here())
      : Shared::OnChipTile(name, where) {}
};

/// Registers, spread over the block's threads.
template <class T, auto... extents>
struct Fragment : detail::OnChipTile<T, detail::Scope::Fragment, extents...> {
  explicit Fragment(const char* name = "fragment", SourceLocation where = SourceLocation::here())
      : Fragment::OnChipTile(name, where) {}
};

/// A Fragment for reductions that accumulate over a loop. Threads keep their own partial results, and multiplying it
/// scales those, until something else uses it.
template <class T, auto... extents>
struct Reducer : detail::OnChipTile<T, detail::Scope::Fragment, extents...> {
  explicit Reducer(const char* name = "reducer", SourceLocation where = SourceLocation::here())
      : Reducer::OnChipTile(name, where, true) {}
};

/// One copy per thread.
template <class T, auto... extents>
struct Local : detail::OnChipTile<T, detail::Scope::Local, extents...> {
  explicit Local(const char* name = "local", SourceLocation where = SourceLocation::here())
      : Local::OnChipTile(name, where) {}
};

/// A contiguous, row-major parameter.
template <class T, auto... extents>
struct Tensor : detail::ContiguousParameter<detail::Provision::Caller, T, extents...> {
  using Tensor::ContiguousParameter::ContiguousParameter;
};

/// A Tensor that a call allocates and returns if the caller leaves it out.
template <class T, auto... extents>
struct Output : detail::ContiguousParameter<detail::Provision::Output, T, extents...> {
  using Output::ContiguousParameter::ContiguousParameter;
};

/// A Tensor of scratch, which the runtime provides if the caller leaves it out. It starts with any contents.
template <class T, auto... extents>
struct Workspace : detail::ContiguousParameter<detail::Provision::Workspace, T, extents...> {
  using Workspace::ContiguousParameter::ContiguousParameter;
};

template <auto... extents>
struct Shape {};
template <auto... strides>
struct Strides {};

/// A parameter with strides, counted in elements.
template <class T, class ShapeList, class StrideList>
struct StridedTensor;

template <class T, auto... extents, auto... strides>
struct StridedTensor<T, Shape<extents...>, Strides<strides...>>
    : detail::Indexable<T, detail::Scope::Global, detail::literal_extent(extents)...> {
  static_assert(sizeof...(extents) == sizeof...(strides), "tile: wrong rank. Give one stride for each extent");

  // A Dyn is declared where it is first met, and only braces fix the order in which C++ evaluates arguments.
  explicit StridedTensor(detail::ParameterTag /*tag*/)
      : StridedTensor::Indexable(
            detail::StridedParameter{dtype_of<T>, {detail::expr_of(extents)...}, {detail::expr_of(strides)...}}
                .region) {}
};

/// A parameter whose value is given at each call.
template <ElementType T>
struct Scalar : Value<T> {
  explicit Scalar(detail::ParameterTag /*tag*/) : Value<T>(detail::recorder().scalar(dtype_of<T>)) {}
  using Value<T>::operator=;
};

/// The part of a tensor with `count` indices from `first` on `axis`. Outside it, reads give the safe value and
/// writes are dropped.
template <size_t axis, class T, detail::Scope scope, int64_t... extents>
auto window(const detail::Indexable<T, scope, extents...>& tensor, const detail::IndexArgument& first,
            const detail::IndexArgument& count) {
  static_assert(scope == detail::Scope::Global, "tile: window takes a tensor. Use a Slice on an on-chip tile");
  static_assert(axis < sizeof...(extents), "tile: wrong rank. The window's axis must be one of the tensor's");
  return detail::Indexable<T, scope, (static_cast<void>(extents), detail::unknown_extent)...>(
      detail::recorder().window(tensor.region(), axis, first.value, count.value, first.location));
}

}  // namespace tile
