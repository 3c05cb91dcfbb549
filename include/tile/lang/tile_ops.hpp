// copy, fill and gemm, and the static checks of tile operands.
#pragma once

#include "tile/lang/options.hpp"
#include "tile/lang/tiles.hpp"

namespace tile {
namespace detail {

template <class T>
concept TileLike = requires(const T& tile) {
  { tile.region() } -> std::same_as<RegionRef>;
};

template <class T>
inline constexpr size_t corner_rank = 0;
template <class T, Scope scope, size_t rank>
inline constexpr size_t corner_rank<Element<T, scope, rank>> = rank;

/// An element that stands for the corner of a tile.
template <class T>
concept Corner = corner_rank<T> > 0;

template <class T>
concept RegionOperand = TileLike<T> || Corner<T>;

constexpr bool may_agree(int64_t a, int64_t b) { return a == unknown_extent || b == unknown_extent || a == b; }

template <RegionOperand T>
RegionRef region_of(const T& operand) {
  if constexpr (Corner<T>) {
    return operand.point();
  } else {
    return operand.region();
  }
}

template <RegionOperand T>
constexpr size_t rank_of() {
  if constexpr (Corner<T>) {
    return corner_rank<T>;
  } else {
    return T::rank;
  }
}

template <TileLike T>
ExprRef extent_of(const T& tile, size_t axis) {
  return recorder().extents_of(tile.region()).items[axis];
}

/// The tile that starts at `corner` and has `extent(axis)` elements on each axis.
template <class T, Scope scope, size_t rank, std::invocable<size_t> Length>
auto tile_at(const Element<T, scope, rank>& corner, const Length& extent) {
  return [&]<size_t... axes>(std::index_sequence<axes...> all) {
    const ExprRef zero = expr_of(int64_t{0});
    return region_operand<T, scope>(recorder().restricted(corner.point(), {AxisPart{zero, extent(axes)}...}), all);
  }(std::make_index_sequence<rank>());
}

template <RegionOperand A, RegionOperand B>
constexpr void check_same_shape() {
  if constexpr (Corner<A> && Corner<B>) {
    static_assert(never<A>, "tile: two corners give no shape. Use a Slice on one, or assign the element with =");
  } else if constexpr (Corner<A>) {
    static_assert(corner_rank<A> == B::rank,
                  "tile: wrong rank. A corner needs the other operand's rank; use Slice and All");
  } else if constexpr (Corner<B>) {
    check_same_shape<B, A>();
  } else if constexpr (A::rank != B::rank) {
    static_assert(never<A>, "tile: wrong rank. Index away the extra axes of the larger operand");
  } else {
    constexpr bool agree = []<size_t... axes>(std::index_sequence<axes...>) {
      return (may_agree(A::extents[axes], B::extents[axes]) && ...);
    }(std::make_index_sequence<A::rank>());
    static_assert(agree, "tile: the extents disagree. Slice the larger operand");
  }
}

/// What block_scaled gives.
template <TileLike Elements>
struct BlockScaled {
  ScaledRegion parts;
};

template <class T>
inline constexpr bool is_block_scaled = false;
template <class Elements>
inline constexpr bool is_block_scaled<BlockScaled<Elements>> = true;

template <class T>
concept GemmOperand = RegionOperand<T> || is_block_scaled<T>;

constexpr bool is_byte_integer(DType type) { return held_as(type) == DType::Int8 || held_as(type) == DType::UInt8; }

/// The float type that a gemm's operands are first converted to, or Bool if they are taken as they are.
constexpr DType widened_type(DType a, DType b, bool scaled) {
  const auto is_quantised = [](DType type) { return bytes_of(type) == 1 && type != DType::Bool; };
  if (is_quantised(a) && is_quantised(b)) {
    const bool native = (is_float8(a) && is_float8(b)) || (is_byte_integer(a) && is_byte_integer(b));
    return native && !scaled ? DType::Bool : DType::BFloat16;
  }
  const DType wide = is_quantised(a) ? b : a;
  return is_float(wide) && (is_quantised(a) || is_quantised(b) || (scaled && a == b)) ? wide : DType::Bool;
}

template <TileLike A, TileLike B, TileLike Accumulator, bool transpose_a, bool transpose_b>
constexpr void check_gemm() {
  constexpr DType a = held_as(dtype_of<typename A::ElementT>);
  constexpr DType b = held_as(dtype_of<typename B::ElementT>);
  constexpr DType sum = dtype_of<typename Accumulator::ElementT>;
  constexpr bool mix = (is_float8(a) && is_float8(b)) || (is_byte_integer(a) && is_byte_integer(b));
  constexpr bool sums_floats = is_float(a) && is_float(sum) && bytes_of(sum) >= 2 && bytes_of(sum) >= bytes_of(a);
  constexpr bool sums_integers = is_byte_integer(a) && sum == DType::Int32;
  if constexpr (A::rank != 2 || B::rank != 2 || Accumulator::rank != 2) {
    static_assert(never<A>,
                  "tile: wrong rank. gemm takes matrices, or three batches of them; index away the other axes");
  } else if constexpr (A::scope == Scope::Global || B::scope == Scope::Global || A::scope == Scope::Local ||
                       B::scope == Scope::Local || Accumulator::scope != Scope::Fragment) {
    static_assert(never<A>,
                  "tile: gemm reads Shared or Fragment tiles and adds to a Fragment. Copy the operands there first");
  } else if constexpr ((a != b && !mix) || (!sums_floats && !sums_integers)) {
    static_assert(
        never<A>,
        "tile: gemm needs operands of one type, unless one has 8 bits or fewer, and an accumulator at least as "
        "wide (int32_t for two 8-bit integers). Convert with copy");
  } else {
    static_assert(
        may_agree(A::extents[transpose_a ? 0 : 1], B::extents[transpose_b ? 1 : 0]) &&
            may_agree(A::extents[transpose_a ? 1 : 0], Accumulator::extents[0]) &&
            may_agree(B::extents[transpose_b ? 0 : 1], Accumulator::extents[1]),
        "tile: the extents disagree. gemm needs [M, K] and [K, N] into [M, N]; check transpose_a and transpose_b");
  }
}

/// One matrix of a batch.
template <TileLike Batch>
using MatrixOf = decltype(std::declval<const Batch&>()(std::declval<Index>(), All, All));

template <TileLike A, TileLike B, TileLike Accumulator, class... Options>
void record_plain_gemm(const A& a, const B& b, const Accumulator& accumulator, SourceLocation where,
                       const Options&... given) {
  constexpr bool is_batch = A::rank == 3 && B::rank == 3 && Accumulator::rank == 3;
  OptionSet<TransposeA, TransposeB, ClearAccum, WarpPolicy, Tf32, Tf32x3, FastAccum, IdOption>::check<false,
                                                                                                      Options...>();
  constexpr GemmOptions flags{has_option<TransposeA, Options...>, has_option<TransposeB, Options...>,
                              has_option<ClearAccum, Options...>, WarpSplit::Automatic,
                              has_option<Tf32, Options...>,       has_option<FastAccum, Options...>,
                              has_option<Tf32x3, Options...>};
  if constexpr (is_batch) {
    static_assert(
        may_agree(A::extents[0], Accumulator::extents[0]) && may_agree(B::extents[0], Accumulator::extents[0]),
        "tile: the extents disagree. A batch of gemms needs as many matrices in each tile");
    check_gemm<MatrixOf<A>, MatrixOf<B>, MatrixOf<Accumulator>, flags.transpose_a, flags.transpose_b>();
  } else {
    check_gemm<A, B, Accumulator, flags.transpose_a, flags.transpose_b>();
  }
  static_assert(!flags.tf32 || std::same_as<typename A::ElementT, float>,
                "tile: tf32 is for float operands. Remove it");
  static_assert(!flags.tf32x3 || (!flags.tf32 && std::same_as<typename A::ElementT, float>),
                "tile: tf32x3 is for float operands, in place of tf32. Remove it");
  static_assert(!flags.fast_accum || (sizeof(typename A::ElementT) == 1 && FloatType<typename A::ElementT>),
                "tile: fast_accum is for 8-bit float operands. Remove it");
  GemmOptions options = flags;
  options.split = static_cast<WarpSplit>(option_among<WarpPolicy>(given...));
  recorder().gemm(a.region(), b.region(), accumulator.region(), options, where);
}

template <TileLike Tile>
const Tile& elements_of(const Tile& tile) {
  return tile;
}
template <class Elements>
Elements elements_of(const BlockScaled<Elements>& scaled) {
  return Elements(scaled.parts.elements);
}
template <class Operand>
using ElementsOf = std::remove_cvref_t<decltype(elements_of(std::declval<const Operand&>()))>;

/// The operand, or a tile of `type` with the values that it stands for. A GPU keeps that in registers if it can.
template <DType type, class Operand>
auto widened_operand(const Operand& operand, SourceLocation where) {
  using Elements = ElementsOf<Operand>;
  if constexpr (type == DType::Bool || Elements::scope == Scope::Global || Elements::scope == Scope::Local ||
                (!is_block_scaled<Operand> && dtype_of<typename Elements::ElementT> == type)) {
    return elements_of(operand);
  } else {
    return [&]<size_t... axes>(std::index_sequence<axes...>) {
      const TileOperand<TypeFor<type>, Elements::scope, Elements::extents[axes]...> wide(recorder().allocate(
          "widened", type, Elements::scope, {extent_of(elements_of(operand), axes)...}, false, where));
      if constexpr (is_block_scaled<Operand>) {
        recorder().copy_scaled(operand.parts, wide.region(), where);
      } else {
        recorder().copy(operand.region(), wide.region(), {}, Eviction::Normal, where);
      }
      return Indexable<TypeFor<type>, Elements::scope, Elements::extents[axes]...>(wide.region());
    }(std::make_index_sequence<Elements::rank>());
  }
}

template <GemmOperand A, GemmOperand B, TileLike Accumulator, class... Options>
  requires(!Corner<A> && !Corner<B>)
void record_gemm(const A& a, const B& b, const Accumulator& accumulator, SourceLocation where,
                 const Options&... given) {
  constexpr DType type =
      widened_type(dtype_of<typename ElementsOf<A>::ElementT>, dtype_of<typename ElementsOf<B>::ElementT>,
                   is_block_scaled<A> || is_block_scaled<B>);
  const auto record = [&] {
    const auto left = widened_operand<type>(a, where);
    record_plain_gemm(left, widened_operand<type>(b, where), accumulator, where, given...);
  };
  record_with_id(where, record, given...);
}

/// One operand may be a corner, since the other two give its shape.
template <GemmOperand A, GemmOperand B, RegionOperand Accumulator, class... Options>
  requires(Corner<A> || Corner<B> || Corner<Accumulator>)
void record_gemm(const A& a, const B& b, const Accumulator& accumulator, SourceLocation where,
                 const Options&... given) {
  constexpr size_t m_axis = has_option<TransposeA, Options...> ? 1 : 0;
  constexpr size_t n_axis = has_option<TransposeB, Options...> ? 0 : 1;
  if constexpr (count_of<std::true_type, std::bool_constant<Corner<A>>, std::bool_constant<Corner<B>>,
                         std::bool_constant<Corner<Accumulator>>> > 1) {
    static_assert(never<A>, "tile: two corners give no shape. Use a Slice on one");
  } else if constexpr (is_block_scaled<A> || is_block_scaled<B>) {
    static_assert(never<A>, "tile: a gemm with block scales takes no corner. Use a Slice");
  } else if constexpr (rank_of<A>() != 2 || rank_of<B>() != 2 || rank_of<Accumulator>() != 2) {
    static_assert(never<A>, "tile: wrong rank. gemm takes matrices; use Slice and All");
  } else if constexpr (Corner<A>) {
    const auto extent = [&](size_t axis) {
      return axis == m_axis ? extent_of(accumulator, 0) : extent_of(b, 1 - n_axis);
    };
    record_gemm(tile_at(a, extent), b, accumulator, where, given...);
  } else if constexpr (Corner<B>) {
    const auto extent = [&](size_t axis) {
      return axis == n_axis ? extent_of(accumulator, 1) : extent_of(a, 1 - m_axis);
    };
    record_gemm(a, tile_at(b, extent), accumulator, where, given...);
  } else {
    const auto extent = [&](size_t axis) { return axis == 0 ? extent_of(a, m_axis) : extent_of(b, n_axis); };
    record_gemm(a, b, tile_at(accumulator, extent), where, given...);
  }
}

}  // namespace detail

/// target = source, converted. With `pad(v)`, elements outside the source tensor read as v. Also takes evict_first or
/// evict_last.
template <detail::RegionOperand Source, detail::RegionOperand Target, class O1 = detail::NoOption,
          class O2 = detail::NoOption, class O3 = detail::NoOption>
void copy(const Source& source, const Target& target, const O1& o1 = {}, const O2& o2 = {}, const O3& o3 = {},
          SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  OptionSet<PadOption, EvictionOption, IdOption>::check<false, O1, O2, O3>();
  check_same_shape<Source, Target>();
  const auto record = [&] {
    recorder().copy(region_of(source), region_of(target), option_among<PadOption>(o1, o2, o3).value,
                    option_among<EvictionOption>(o1, o2, o3).value, where);
  };
  record_with_id(where, record, o1, o2, o3);
}

// With two operands of one type and an option, std::copy would otherwise be the better match after `using namespace
// std`.
template <detail::RegionOperand Tile, class Tag, class T>
void copy(const Tile& source, const Tile& target, const detail::Option<Tag, T>& option,
          SourceLocation where = SourceLocation::here()) {
  copy(source, target, option, detail::NoOption{}, detail::NoOption{}, where);
}
template <detail::RegionOperand Tile>
void copy(const Tile& source, const Tile& target, const detail::IdOption& option,
          SourceLocation where = SourceLocation::here()) {
  copy(source, target, option, detail::NoOption{}, detail::NoOption{}, where);
}

/// A source for copy, or an operand for gemm. Each element stands for (element - zero point) * scale of its block.
/// `scales` and `zeros` have an element for each block, so their extents divide those of `elements`.
template <detail::RegionOperand Elements, detail::RegionOperand Scales, detail::RegionOperand... Zeros>
auto block_scaled(const Elements& elements, const Scales& scales, const Zeros&... zeros) {
  using namespace detail;
  if constexpr (Corner<Elements> || Corner<Scales> || (Corner<Zeros> || ...) || sizeof...(Zeros) > 1) {
    static_assert(never<Elements>, "tile: block_scaled takes two or three tiles, and no corner. Use a Slice");
  } else {
    static_assert(Scales::rank == Elements::rank && ((Zeros::rank == Elements::rank) && ...),
                  "tile: wrong rank. Scales and zero points have the elements' axes, of extent 1 where all share one");
    return [&]<size_t... axes>(std::index_sequence<axes...>) {
      using Plain = TileOperand<typename Elements::ElementT, Elements::scope, Elements::extents[axes]...>;
      return BlockScaled<Plain>{{elements.region(), scales.region(), zeros.region()...}};
    }(std::make_index_sequence<Elements::rank>());
  }
}

/// target = the values that `source` stands for, computed as floats and then converted.
template <class Elements, detail::RegionOperand Target>
void copy(const detail::BlockScaled<Elements>& source, const Target& target,
          SourceLocation where = SourceLocation::here()) {
  detail::check_same_shape<Elements, Target>();
  detail::recorder().copy_scaled(source.parts, detail::region_of(target), where);
}

template <detail::TileLike Target, class Option = detail::NoOption>
void fill(const Target& target, const detail::Located& value, const Option& option = {}) {
  detail::OptionSet<detail::IdOption>::check<false, Option>();
  const auto record = [&] { detail::recorder().fill(target.region(), value.value, value.location); };
  detail::record_with_id(value.location, record, option);
}

template <detail::TileLike Target, class Option = detail::NoOption>
void clear(const Target& target, const Option& option = {}, SourceLocation where = SourceLocation::here()) {
  fill(target, {0, where}, option);
}

/// accumulator += a * b, for matrices or batches of them. Takes transpose_a, transpose_b, clear_accum, a WarpPolicy,
/// and tf32, tf32x3 or fast_accum.
template <detail::GemmOperand A, detail::GemmOperand B, detail::RegionOperand Accumulator, class O1 = detail::NoOption,
          class O2 = detail::NoOption, class O3 = detail::NoOption, class O4 = detail::NoOption,
          class O5 = detail::NoOption, class O6 = detail::NoOption>
void gemm(const A& a, const B& b, const Accumulator& accumulator, O1 o1 = {}, O2 o2 = {}, O3 o3 = {}, O4 o4 = {},
          O5 o5 = {}, O6 o6 = {}, SourceLocation where = SourceLocation::here()) {
  detail::record_gemm(a, b, accumulator, where, o1, o2, o3, o4, o5, o6);
}

}  // namespace tile
