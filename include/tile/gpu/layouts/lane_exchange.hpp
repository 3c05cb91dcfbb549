// Reads of a fragment whose elements lie in other lanes of the reader's warp, or in a register that differs from lane
// to lane. With runs of four, G[j] = F[j - 1] takes three elements from the thread itself and one by a shuffle:
//
//   G[0] = shuffle(F[3], lane - 1);  G[1] = F[0];  G[2] = F[1];  G[3] = F[2]
#pragma once

#include "tile/analysis/computed_indices.hpp"

namespace tile::detail {

/// For each register of a loop's layout, and each case of its unrolled counters, where the threads find one access.
class LaneExchange {
 public:
  static constexpr int64_t no_lane = -1;

  /// One register of the fragment, and for each thread the lane whose copy of it the thread takes, if any.
  struct Source {
    int64_t which_case;
    int64_t held_register;
    List<int64_t> lanes;
    bool crosses = false;  // some thread takes another's

    static size_t hash(const Source& key) {
      auto sum = static_cast<size_t>(key.held_register * 1021 + key.which_case);
      for (const int64_t lane : key.lanes) sum = hash_combine(sum, static_cast<size_t>(lane));
      return sum;
    }
    static bool equal(const Source& a, const Source& b) {
      return a.which_case == b.which_case && a.held_register == b.held_register && a.lanes == b.lanes;
    }
  };

  /// Nothing if an element is in another warp, or if shared memory would take fewer instructions. A point outside the
  /// fragment stands under a select that is not taken, so it may get any value.
  static Optional<LaneExchange> plan(const Access& access, const ParallelFor& loop, const FragmentLayout& held,
                                     const ShortLoops& unrolled, int64_t warp_width) {
    const FragmentLayout& iterations = loop.layout.value();
    const IndexEvaluator indices(access, loop, unrolled);
    const int64_t threads = span(iterations.threads);
    const int64_t steps = span(iterations.registers) * indices.cases();
    if (steps <= 0 || steps * threads > most_tried_points || threads != span(held.threads)) return std::nullopt;

    // Through shared memory each word is stored once and loaded once, and a shuffle costs as much as either.
    constexpr int64_t worth_of_barriers = 4;
    const int64_t most_shuffles =
        (span(held.registers) + steps) * std::clamp<int64_t>(bytes_of(access.buffer->type), 2, 4) / 4 +
        worth_of_barriers;
    LaneExchange exchange(indices.cases());
    int64_t shuffles = 0;
    for (int64_t step = 0; step < steps; ++step) {
      const Optional<List<Source>> sources = sources_of(indices, iterations, held, step, warp_width);
      if (!sources) return std::nullopt;
      List<size_t>& numbers = exchange.steps_.emplace_back();
      for (const Source& source : *sources) {
        if (exchange.numbers_.insert(source, exchange.sources_.size())) {
          exchange.sources_.push_back(source);
          shuffles += source.crosses ? 1 : 0;
        }
        numbers.push_back(exchange.numbers_.at(source));
      }
      if (shuffles > most_shuffles) return std::nullopt;
    }
    return exchange;
  }

  /// Each is there once, however many iterations take it.
  const List<Source>& sources() const { return sources_; }
  /// The numbers of those among which the threads choose.
  const List<size_t>& choices(int64_t loop_register, int64_t which_case) const {
    return steps_[static_cast<size_t>(loop_register * cases_ + which_case)];
  }

 private:
  explicit LaneExchange(int64_t cases) : cases_(cases) {}

  /// Of the replicas that hold `element`, the one that has the reader's own digits.
  static int64_t nearest_holder(const Digits& threads, const List<int64_t>& element, int64_t reader) {
    int64_t holder = linear_offset(threads, element);
    int64_t place = 1;
    for (const Digit& digit : threads) {
      if (digit.axis == no_axis) holder += reader / place % digit.extent * place;
      place *= digit.extent;
    }
    return holder;
  }

  static Optional<List<Source>> sources_of(const IndexEvaluator& indices, const FragmentLayout& iterations,
                                           const FragmentLayout& held, int64_t step, int64_t warp_width) {
    constexpr size_t most_choices = 4;
    const int64_t threads = span(iterations.threads);
    const int64_t which_case = step % indices.cases();
    List<Source> sources;
    for (int64_t thread = 0; thread < threads; ++thread) {
      const List<int64_t> at = coordinate_of(iterations, thread, step / indices.cases());
      const Optional<List<int64_t>> element = indices.indices(at, which_case);
      if (!element) return std::nullopt;
      if (!lies_within(at, iterations.shape) || !lies_within(*element, held.shape)) continue;
      const int64_t holder = nearest_holder(held.threads, *element, thread);
      const int64_t place = linear_offset(held.registers, *element);
      Source* source = find_if(sources, [&](const Source& one) { return one.held_register == place; });
      if (source == sources.end())
        source = &sources.emplace_back(Source{which_case, place, List<int64_t>(static_cast<size_t>(threads), no_lane)});
      if (holder / warp_width != thread / warp_width || sources.size() > most_choices) return std::nullopt;
      source->lanes[thread] = holder % warp_width;
      source->crosses = source->crosses || holder != thread;
    }
    return sources;
  }

  int64_t cases_;
  List<Source> sources_;
  Map<Source, size_t, Source> numbers_;
  List<List<size_t>> steps_;
};

}  // namespace tile::detail
