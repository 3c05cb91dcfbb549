// Where a role that runs a scheduled iteration waits for each loaded tile, and where it releases it.
#pragma once

#include "tile/gpu/schedule/modulo_scheduler.hpp"

namespace tile::detail {

/// A step's stage offset, and how many of the round's operations come before it.
using RoundPlace = std::pair<int64_t, size_t>;

struct TilePoints {
  RoundPlace wait;
  RoundPlace release;
  bool operator==(const TilePoints&) const = default;
};

/// The wait comes just before the first reader. A release waits for the MMAs that read the tile, so it goes where
/// something else must wait for them. If nothing must, and offsets up to `last_stage` are allowed, it follows the next
/// round's first MMAs, so that the tensor cores always have some queued.
inline TilePoints points_of(const Buffer& tile, const IterationGraph& graph, const LoopSchedule& schedule,
                            int64_t last_stage) {
  const size_t count = graph.size();
  const auto at = [&](size_t place) -> const IterationGraph::Operation& { return graph[schedule.order[place]]; };
  List<RoundPlace> readers;
  for (size_t place = 0; place < count; ++place) {
    if (at(place).task->effects.touches(tile)) readers.emplace_back(schedule.stage(schedule.order[place]), place);
  }
  if (readers.empty()) return {{0, count}, {0, count}};
  const auto [first, last] = std::minmax_element(readers.begin(), readers.end());
  TilePoints points{*first, {last->first, last->second + 1}};
  for (const auto& [stage, place] : readers) {
    if (!at(place).is_asynchronous()) continue;
    IterationGraph::Mask since;
    size_t end = place;
    for (; end < count && (at(end).awaits & since).none(); ++end) since.set(schedule.order[end]);
    RoundPlace ended{stage, end};
    if (end == count && at(place).accumulates && stage < last_stage) {
      size_t queued = 0;
      while (!at(queued).is_asynchronous()) ++queued;
      while (queued < count && at(queued).is_asynchronous()) ++queued;
      ended = {stage + 1, queued};
    }
    points.release = std::max(points.release, ended);
  }
  return points;
}

}  // namespace tile::detail
