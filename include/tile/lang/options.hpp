// Options of launches, loops and tile operations, and the sorting of a call's arguments into extents and options.
// Each option has a type of its own, so a call's arguments are a map from type to value, in any order.
#pragma once

#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/for_each.hpp>
#include <string>

#include "tile/lang/value.hpp"

namespace tile {
namespace detail {

template <class Tag, class T = ExprRef>
struct Option {
  T value;
};
template <class Tag>
struct Flag {};

/// Fills the places of options that a call leaves out.
struct NoOption {};

using ThreadsOption = Option<struct ThreadsTag>;
using StagesOption = Option<struct StagesTag>;
using GroupOption = Option<struct GroupTag>;
using PartsOption = Option<struct PartsTag>;
using UnevenTiles = Flag<struct UnevenTilesTag>;
using PadOption = Option<struct PadTag>;
using TransposeA = Flag<struct TransposeATag>;
using TransposeB = Flag<struct TransposeBTag>;
using ClearAccum = Flag<struct ClearAccumTag>;
using Accumulate = Flag<struct AccumulateTag>;
using Reversed = Flag<struct ReversedTag>;
using Tf32 = Flag<struct Tf32Tag>;
using Tf32x3 = Flag<struct Tf32x3Tag>;
using FastAccum = Flag<struct FastAccumTag>;
using DependentLaunch = Flag<struct DependentLaunchTag>;
using PingPongOption = Option<struct PingPongTag>;
using SpreadOption = Option<struct SpreadTag>;
using ClusterOption = Option<struct ClusterTag, Extents>;
using EvictionOption = Option<struct EvictionTag, Eviction>;
// With std::string as a template argument, a call with one of these would also find std::copy and std::fill.
struct BackendConfigOption {
  std::string value;
};
struct IdOption {
  std::string value;
};

template <class Wanted, class... Given>
inline constexpr int count_of = (0 + ... + static_cast<int>(std::same_as<Wanted, Given>));

template <class Wanted, class... Given>
inline constexpr bool has_option = count_of<Wanted, Given...> > 0;

/// The options that one construct accepts.
template <class... Allowed>
struct OptionSet {
  /// Arguments that are operands count as extents, where `extents_allowed`.
  template <bool extents_allowed, class... Given>
  static constexpr void check() {
    static_assert(((count_of<Given, NoOption, Allowed...> > 0 || (extents_allowed && Operand<Given>)) && ...),
                  "tile: unknown option. Remove it; the language reference lists what each construct takes");
    static_assert(((count_of<Allowed, Given...> <= 1) && ...), "tile: repeated option. Give it once");
  }
};

template <class... Args>
inline constexpr size_t extent_count = (0 + ... + static_cast<size_t>(Operand<Args>));

/// The arguments that are integers, as indices.
template <class... Args>
Extents extents_among(const Args&... args) {
  Extents extents;
  boost::hana::for_each(boost::hana::make_basic_tuple(&args...), [&]<class Arg>(const Arg* arg) {
    if constexpr (Operand<Arg>) extents.items[extents.count++] = IndexArgument(*arg).value;
  });
  return extents;
}

/// The argument of type `Wanted`, or an empty one. A hana::map here would make a file of kernels a fifth slower to
/// compile.
template <class Wanted, class... Args>
Wanted option_among([[maybe_unused]] const Args&... args) {
  Wanted given{};
  if constexpr (has_option<Wanted, Args...>) {
    boost::hana::for_each(boost::hana::make_basic_tuple(&args...), [&]<class Arg>(const Arg* arg) {
      if constexpr (std::same_as<Arg, Wanted>) given = *arg;
    });
  }
  return given;
}

/// Records an operation, under its id if the options give one.
template <std::invocable Record, class... Options>
void record_with_id(SourceLocation where, const Record& record, const Options&... options) {
  if constexpr (has_option<IdOption, Options...>)
    recorder().open_named(option_among<IdOption>(options...).value.c_str(), where);
  record();
  if constexpr (has_option<IdOption, Options...>) recorder().close();
}

}  // namespace detail

inline detail::ThreadsOption threads(const detail::IndexArgument& count) { return {count.value}; }
inline detail::StagesOption stages(const detail::IndexArgument& count) { return {count.value}; }
inline detail::GroupOption group(const detail::IndexArgument& columns) { return {columns.value}; }
/// Lets that many blocks share a loop's iterations, and add up what they have summed (split-K).
inline detail::PartsOption split_reduction(const detail::IndexArgument& parts) { return {parts.value}; }
inline detail::PadOption pad(const detail::Located& value) { return {value.value}; }

/// The blocks per axis of the grid, or per axis of a Persistent loop's tiles, that may share what they copy.
template <detail::IntegerOperand... Blocks>
detail::ClusterOption cluster(const Blocks&... blocks) {
  static_assert(sizeof...(Blocks) >= 1 && sizeof...(Blocks) <= 3,
                "tile: a cluster has one to three extents. Merge some");
  return {detail::extents_among(blocks...)};
}
/// Lets that many multiprocessors, each with `threads`, hold a block's fragments between them.
inline detail::SpreadOption spread(const detail::IndexArgument& count) { return {count.value}; }
/// Lets the two halves of the threads alternate over a Persistent loop's tiles (ping-pong scheduling).
inline detail::PingPongOption ping_pong(const detail::Located& enable = true) { return {enable.value}; }
inline detail::BackendConfigOption backend_config(std::string json) { return {std::move(json)}; }
/// Names an operation or a loop for a WSSchedule.
inline detail::IdOption ws_id(std::string id) { return {std::move(id)}; }

inline constexpr detail::DependentLaunch dependent_launch;
/// A Persistent loop's tiles differ in their work, so each goes to the first multiprocessor that has room.
inline constexpr detail::UnevenTiles uneven_tiles;
inline constexpr detail::EvictionOption evict_first{detail::Eviction::First};
inline constexpr detail::EvictionOption evict_last{detail::Eviction::Last};
inline constexpr detail::Reversed reversed;
inline constexpr detail::Tf32 tf32;
inline constexpr detail::Tf32x3 tf32x3;
inline constexpr detail::FastAccum fast_accum;
inline constexpr detail::TransposeA transpose_a;
inline constexpr detail::TransposeB transpose_b;
inline constexpr detail::ClearAccum clear_accum;
inline constexpr detail::Accumulate accumulate;

/// How a gemm's warps share the accumulator. It changes speed only.
enum class WarpPolicy : uint8_t { Automatic, SplitRows, SplitColumns };

}  // namespace tile
