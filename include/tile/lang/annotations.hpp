// What a kernel can say about its tensors, tiles and launch.
#pragma once

#include <vector>

#include "tile/lang/constant.hpp"
#include "tile/lang/loops.hpp"
#include "tile/lang/tiles.hpp"

namespace tile {

enum class SwizzleOrder : uint8_t { Row, Column };

/// Runs blocks in panels of `panel_size` rows (values of y) or columns of the grid, so that neighbours share the cache.
inline void use_swizzle(const detail::IndexArgument& panel_size, SwizzleOrder order = SwizzleOrder::Row,
                        bool enable = true) {
  detail::recorder().use_swizzle(enable ? panel_size.value : detail::ExprRef(), order == SwizzleOrder::Column,
                                 panel_size.location);
}

/// Asks the GPU to keep `hit_ratio`, from 0 to 1, of this tensor in its L2 cache during the launch.
template <class T, detail::Scope scope, int64_t... extents>
void annotate_l2_hit_ratio(const detail::Indexable<T, scope, extents...>& tensor, const detail::Located& hit_ratio) {
  static_assert(scope == detail::Scope::Global,
                "tile: annotate_l2_hit_ratio takes a tensor. On-chip tiles are not cached");
  detail::recorder().persist_in_l2(tensor.region(), hit_ratio.value, hit_ratio.location);
}

/// These tensors may share memory with each other.
template <class... Tensors>
void annotate_restrict_buffers(const Tensors&... tensors) {
  static_assert(((Tensors::scope == detail::Scope::Global) && ...),
                "tile: annotate_restrict_buffers takes tensors. On-chip tiles never overlap");
  (detail::recorder().allow_aliasing(tensors.region()), ...);
}

/// What reads outside this tensor, or outside a window of it, give in place of zero.
template <class T, detail::Scope scope, int64_t... extents>
void annotate_safe_value(const detail::Indexable<T, scope, extents...>& tensor, const detail::Located& value) {
  static_assert(scope == detail::Scope::Global, "tile: annotate_safe_value takes a tensor. Stay inside on-chip tiles");
  detail::recorder().set_safe_value(tensor.region(), value.value, value.location);
}

/// Limits the registers of a thread so that this many blocks fit on a multiprocessor.
inline void annotate_min_blocks_per_sm(const detail::IndexArgument& blocks) {
  detail::recorder().set_min_blocks(blocks.value, blocks.location);
}

/// Lets the compiler choose among these sets of constants, for each call. Several such choices combine in every way
/// that the kernel's requirements allow.
inline void annotate_candidates(const std::vector<std::vector<Keyword>>& candidates,
                                SourceLocation where = SourceLocation::here()) {
  if (candidates.empty()) detail::fail(where, "annotate_candidates has no candidates. Give it at least one");
  for (const std::vector<Keyword>& one : candidates)
    detail::recorder().add_candidate(one.data(), one.size(), &one == candidates.data(), where);
}

/// The same for the values of one constant.
template <detail::FixedString name, class T>
void annotate_candidates(const Const<name, T>& constant, std::initializer_list<std::type_identity_t<T>> values,
                         SourceLocation where = SourceLocation::here()) {
  std::vector<std::vector<Keyword>> candidates;
  for (const T value : values) candidates.emplace_back(1, constant = value);
  annotate_candidates(candidates, where);
}

/// What the cost model takes this tensor's integers to be, where they decide how long a loop runs.
template <class T, detail::Scope scope, int64_t... extents>
void annotate_typical_value(const detail::Indexable<T, scope, extents...>& tensor, const detail::IndexArgument& value) {
  static_assert(scope == detail::Scope::Global, "tile: annotate_typical_value takes a tensor. Name the one it is from");
  detail::recorder().set_typical_value(tensor.region(), value.value, value.location);
}

namespace detail {

template <LayoutKind layout_kind, class Description>
struct LayoutRequest {
  Description description;
};

}  // namespace detail

/// Rows in slabs of 32, 64 or 128 `bytes`, swizzled as the tensor cores expect. 0 picks the widest that divides a row.
inline auto swizzled_layout(const detail::IndexArgument& bytes = 0) {
  return detail::LayoutRequest<detail::LayoutKind::Swizzled, detail::ExprRef>{bytes.value};
}
/// Row-major, with that many unused `elements` after each row.
inline auto padded_layout(const detail::IndexArgument& elements) {
  return detail::LayoutRequest<detail::LayoutKind::Padded, detail::ExprRef>{elements.value};
}
/// `offset(indices...)` is where that element lies, counted in elements.
template <class Function>
auto shared_layout(Function offset) {
  return detail::LayoutRequest<detail::LayoutKind::Offsets, Function>{offset};
}
/// `owner(indices...)` is a std::pair of the thread and the register that hold that element.
template <class Function>
auto fragment_layout(Function owner) {
  return detail::LayoutRequest<detail::LayoutKind::Owners, Function>{owner};
}

template <class T, detail::Scope scope, int64_t... extents, detail::LayoutKind kind, class Description>
void annotate_layout(const detail::Indexable<T, scope, extents...>& tile,
                     const detail::LayoutRequest<kind, Description>& layout,
                     SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  static_assert(scope == (kind == LayoutKind::Owners ? Scope::Fragment : Scope::Shared),
                "tile: the layout is of the wrong kind. Give a Fragment a fragment_layout, and a Shared tile another");
  if constexpr (std::same_as<Description, ExprRef>) {
    const ExprRef amount = layout.description;  // nvcc misprints braces around a dependent value
    recorder().set_layout(tile.region(), kind, {amount}, where);
  } else if constexpr (!std::invocable<Description, std::conditional_t<extents != 0, Index, Index>...>) {
    static_assert(never<T>, "tile: wrong rank. The layout's function takes one Index for each axis of the tile");
  } else {
    const Extents at = recorder().open_loop(Construct::Parallel, recorder().extents_of(tile.region()), {}, where);
    [&]<size_t... axes>(std::index_sequence<axes...>) {
      const RegionRef element = recorder().restricted(tile.region(), {AxisPart{at.items[axes], {}}...});
      const auto place = layout.description(Index(at.items[axes])...);
      if constexpr (kind == LayoutKind::Owners) {
        recorder().set_layout(element, kind, {IndexArgument(place.first).value, IndexArgument(place.second).value},
                              where);
      } else {
        recorder().set_layout(element, kind, {IndexArgument(place).value}, where);
      }
    }(std::make_index_sequence<sizeof...(extents)>());
    recorder().close();
  }
}

}  // namespace tile
