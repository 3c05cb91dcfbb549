// Launches and loops. Each is a range of one step: begin() opens its block in the trace, and ++ closes it.
#pragma once

#include <array>

#include "tile/lang/options.hpp"

namespace tile {
namespace detail {

class TracedScope {
 public:
  TracedScope(const TracedScope&) = delete;
  TracedScope& operator=(const TracedScope&) = delete;
  ~TracedScope() {
    if (open_) recorder_.abandon(where_);
  }

 protected:
  explicit TracedScope(SourceLocation where) : recorder_(recorder()), where_(where) {}

  template <class Amount = ThreadsOption, class... Args>
  void describe(Construct construct, const Args&... args) {
    construct_ = construct;
    extents_ = extents_among(args...);
    options_.amount = option_among<Amount>(args...).value;
    options_.cluster = option_among<ClusterOption>(args...).value;
    options_.ping_pong = option_among<PingPongOption>(args...).value;
    options_.spread = option_among<SpreadOption>(args...).value;
    options_.dependent = has_option<DependentLaunch, Args...>;
    options_.parts = option_among<PartsOption>(args...).value;
    options_.uneven = has_option<UnevenTiles, Args...>;
    has_id_ = has_option<IdOption, Args...>;
    text_ =
        option_among<std::conditional_t<has_option<IdOption, Args...>, IdOption, BackendConfigOption>>(args...).value;
  }
  void open() {
    if (open_) throw Error(located(where_, "this loop object is used inside itself. Make a second one"));
    if (has_id_) recorder_.open_named(text_.c_str(), where_);
    options_.backend_config = text_.c_str();
    indices_ = recorder_.open_loop(construct_, extents_, options_, where_);
    open_ = true;
  }
  void close() {
    open_ = false;
    recorder_.close();
    if (has_id_) recorder_.close();
  }
  bool is_open() const { return open_; }
  Index index(size_t axis) const { return Index(indices_.items[axis]); }

 private:
  Recorder& recorder_;
  SourceLocation where_;
  Construct construct_ = Construct::Serial;
  Extents extents_;
  LoopOptions options_;
  std::string text_;  // a launch's backend_config, or a loop's id
  bool has_id_ = false;
  Extents indices_;
  bool open_ = false;
};

/// Yields an Index, or an array of `rank` of them for a structured binding.
template <size_t rank>
class TracedRange : public TracedScope {
 public:
  struct End {};
  struct Iterator {
    TracedRange* range;

    auto operator*() const {
      if constexpr (rank == 1) {
        return range->index(0);
      } else {
        return [&]<size_t... axes>(std::index_sequence<axes...>) {
          return std::array<Index, rank>{range->index(axes)...};
        }(std::make_index_sequence<rank>());
      }
    }
    void operator++() { range->close(); }
    bool operator!=(End /*end*/) const { return range->is_open(); }
  };

  Iterator begin() {
    open();
    return {this};
  }
  End end() { return {}; }

 protected:
  using TracedScope::TracedScope;
};

template <Construct kind, class... Args>
class CountedLoop : public TracedRange<1> {
  static_assert(extent_count<Args...> >= 1 && extent_count<Args...> <= 3,
                "tile: this loop takes (count) or (begin, end[, step])");

 public:
  CountedLoop(SourceLocation where, const Args&... args) : TracedRange(where) {
    std::conditional_t<kind == Construct::Pipelined, OptionSet<StagesOption, PartsOption, IdOption>,
                       OptionSet<PartsOption, IdOption>>::template check<true, Args...>();
    describe<StagesOption>(kind, args...);
  }
};

}  // namespace detail

/// One launch over a grid of one to three extents.
template <class... Args>
struct Kernel : detail::TracedRange<detail::extent_count<Args...>> {
  static_assert(detail::extent_count<Args...> >= 1 && detail::extent_count<Args...> <= 3,
                "tile: a grid has one to three extents. Merge some");

  explicit Kernel(const Args&... args, SourceLocation where = SourceLocation::here()) : Kernel::TracedRange(where) {
    detail::OptionSet<detail::ThreadsOption, detail::ClusterOption, detail::BackendConfigOption, detail::PingPongOption,
                      detail::SpreadOption, detail::DependentLaunch>::check<true, Args...>();
    this->describe(detail::Construct::Kernel, args...);
  }
};
template <class... Args>
Kernel(const Args&...) -> Kernel<Args...>;

/// Independent iterations, spread over the block's threads.
template <class... Args>
struct Parallel : detail::TracedRange<detail::extent_count<Args...>> {
  static_assert(detail::extent_count<Args...> >= 1 && detail::extent_count<Args...> <= detail::Extents::capacity,
                "tile: Parallel takes one to eight extents. Merge some");

  explicit Parallel(const Args&... args, SourceLocation where = SourceLocation::here()) : Parallel::TracedRange(where) {
    detail::OptionSet<detail::IdOption>::check<true, Args...>();
    this->describe(detail::Construct::Parallel, args...);
  }
};
template <class... Args>
Parallel(const Args&...) -> Parallel<Args...>;

template <class... Args>
struct Serial : detail::CountedLoop<detail::Construct::Serial, Args...> {
  explicit Serial(const Args&... args, SourceLocation where = SourceLocation::here())
      : Serial::CountedLoop(where, args...) {}
};
template <class... Args>
Serial(const Args&...) -> Serial<Args...>;

template <class... Args>
struct Unroll : detail::CountedLoop<detail::Construct::Unrolled, Args...> {
  explicit Unroll(const Args&... args, SourceLocation where = SourceLocation::here())
      : Unroll::CountedLoop(where, args...) {}
};
template <class... Args>
Unroll(const Args&...) -> Unroll<Args...>;

/// A serial loop whose copies into shared tiles may run ahead by `stages(s) - 1` iterations.
template <class... Args>
struct Pipelined : detail::CountedLoop<detail::Construct::Pipelined, Args...> {
  explicit Pipelined(const Args&... args, SourceLocation where = SourceLocation::here())
      : Pipelined::CountedLoop(where, args...) {}
};
template <class... Args>
Pipelined(const Args&...) -> Pipelined<Args...>;

/// The grid's blocks share rows x columns tiles among them, walking `group(n)` columns at a time.
template <class... Args>
struct Persistent : detail::TracedRange<2> {
  static_assert(detail::extent_count<Args...> == 2, "tile: Persistent takes (rows, columns[, group(n)])");

  explicit Persistent(const Args&... args, SourceLocation where = SourceLocation::here()) : TracedRange(where) {
    detail::OptionSet<detail::GroupOption, detail::UnevenTiles, detail::IdOption>::check<true, Args...>();
    describe<detail::GroupOption>(detail::Construct::Persistent, args...);
  }
};
template <class... Args>
Persistent(const Args&...) -> Persistent<Args...>;

/// The device's multiprocessors, for the grid of a Persistent loop.
inline Index sm_count() { return Index(detail::recorder().sm_count()); }

/// The body runs once per thread, and yields the thread's index.
struct Threads : detail::TracedRange<1> {
  explicit Threads(SourceLocation where = SourceLocation::here()) : TracedRange(where) {
    describe(detail::Construct::Threads);
  }
};

}  // namespace tile
