// Explicit schedules for warp specialisation: which warps run which of a loop's operations, and the pipelines of shared
// tiles through which producers feed consumers.
#pragma once

#include <string>
#include <vector>

#include "tile/lang/tile_ops.hpp"

namespace tile {

/// An operation or loop by its id, or a point of a pipeline. With a `stage`, it acts for the iteration that many back.
struct WSStep {
  WSStep(const char* id, int64_t stage_offset = 0) : name(id), stage(stage_offset) {}
  WSStep(detail::StepKind step_kind, std::string pipeline, int64_t stage_offset)
      : kind(step_kind), name(std::move(pipeline)), stage(stage_offset) {}

  detail::StepKind kind = detail::StepKind::Run;
  std::string name;
  int64_t stage;
};

/// The producer waits until the iteration's version of the tiles is free, and then says that it has written them.
inline WSStep ws_acquire(std::string pipeline, int64_t stage = 0) {
  return {detail::StepKind::Acquire, std::move(pipeline), stage};
}
inline WSStep ws_commit(std::string pipeline, int64_t stage = 0) {
  return {detail::StepKind::Commit, std::move(pipeline), stage};
}
/// A consumer waits until that version is written, and then says that it has read it.
inline WSStep ws_wait(std::string pipeline, int64_t stage = 0) {
  return {detail::StepKind::Wait, std::move(pipeline), stage};
}
inline WSStep ws_release(std::string pipeline, int64_t stage = 0) {
  return {detail::StepKind::Release, std::move(pipeline), stage};
}

/// The warps from `first_warp` up to `end_warp`. Either every role has a budget of `registers` per thread, or none.
struct WSRole {
  std::string name;
  int64_t first_warp;
  int64_t end_warp;
  int64_t registers = 0;
};

struct WSTile {
  template <detail::TileLike Tile>
  WSTile(const Tile& tile) : region(tile.region()) {
    static_assert(Tile::scope == detail::Scope::Shared,
                  "tile: a pipeline carries Shared tiles. Copy a Fragment into one");
  }
  detail::RegionRef region;
};

struct WSPipeline {
  std::string name;
  detail::IndexArgument depth;
  std::vector<WSTile> tiles;
};

struct WSSequence {
  std::string role;
  std::vector<WSStep> steps;
};

/// What each role does in one iteration of the loop `id`, or in the launch itself for ws_root.
struct WSScope {
  std::string id;
  std::vector<WSSequence> sequences;
};
inline constexpr const char* ws_root = "";

struct WSSchedule {
  int64_t warps;
  std::vector<WSRole> roles;
  std::vector<WSPipeline> pipelines{};
  std::vector<WSScope> scopes;
};

/// On sm_90, splits this launch among the schedule's roles. Elsewhere the kernel runs as written.
inline void annotate_ws_schedule(const WSSchedule& schedule, SourceLocation where = SourceLocation::here()) {
  detail::recorder().set_schedule(schedule, where);
}

/// Makes any statements one operation of a schedule. Around a While alone, it can also be a scope.
template <std::invocable Body>
void ws_op(const std::string& id, const Body& body, SourceLocation where = SourceLocation::here()) {
  detail::recorder().open_named(id.c_str(), where);
  body();
  detail::recorder().close();
}

}  // namespace tile
