// A Schedule statement as tables, and as the lines of the report.
#pragma once

#include <algorithm>
#include <vector>

#include "tile/ir/build.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

using ScheduleSteps = List<ScheduleStep>;

/// Of one set of a role's warps.
inline int64_t warps_of(const ScheduleRole& role) { return (role.end_warp - role.first_warp) / role.sets; }

inline std::string to_string(const ScheduleStep& step) {
  constexpr const char* points[] = {"", "acquire ", "commit ", "wait ", "release "};
  return points[static_cast<int>(step.kind)] + step.name + (step.stage != 0 ? formatted(" [-{}]", step.stage) : "");
}

struct WarpSchedule {
  struct Sequence {
    std::string scope;
    std::string role;
    ScheduleSteps steps;
  };

  int64_t warps = 0;
  List<ScheduleRole> roles;
  List<SchedulePipeline> pipelines;
  List<Sequence> sequences;

  static WarpSchedule of(const Schedule& statement) {
    WarpSchedule schedule{statement.warps, {}, {}, {}};
    for (const Stmt& part : statement.parts) {
      if (const auto* role = part.as<ScheduleRole>()) schedule.roles.push_back(*role);
      if (const auto* pipeline = part.as<SchedulePipeline>()) schedule.pipelines.push_back(*pipeline);
      const auto* scope = part.as<ScheduleScope>();
      if (scope == nullptr) continue;
      Sequence& sequence = schedule.sequences.emplace_back(Sequence{scope->id, scope->role, {}});
      for (const Stmt& step : scope->steps) {
        if (step.is<ScheduleStep>()) sequence.steps.push_back(*step.as<ScheduleStep>());
      }
    }
    return schedule;
  }

  Schedule statement() const {
    Schedule whole{warps, {roles.begin(), roles.end()}};
    whole.parts.insert(whole.parts.end(), pipelines.begin(), pipelines.end());
    for (const auto& [scope, role, steps] : sequences)
      whole.parts.emplace_back(ScheduleScope{scope, role, {steps.begin(), steps.end()}});
    return whole;
  }

  const ScheduleSteps& steps(const std::string& scope, const std::string& role) const {
    static const ScheduleSteps none;
    for (const Sequence& sequence : sequences) {
      if (sequence.scope == scope && sequence.role == role) return sequence.steps;
    }
    return none;
  }
  bool has_scope(const std::string& id) const {
    return any_of(sequences, [&](const Sequence& one) { return one.scope == id; });
  }
  const SchedulePipeline* pipeline(const std::string& name) const {
    const auto* found = find_if(pipelines, [&](const auto& one) { return one.name == name; });
    return found != pipelines.end() ? &*found : nullptr;
  }
  /// The roles that have a step of this kind and name.
  List<const ScheduleRole*> roles_with(StepKind kind, const std::string& name) const {
    List<const ScheduleRole*> found;
    for (const ScheduleRole& role : roles) {
      const auto has_step = [&](const Sequence& sequence) {
        return sequence.role == role.name && position_of(sequence.steps, kind, name).has_value();
      };
      if (any_of(sequences, has_step)) found.push_back(&role);
    }
    return found;
  }

  /// When a step acts for any one iteration: its stage, and then its place.
  using Position = std::pair<int64_t, size_t>;
  static std::optional<Position> position_of(const ScheduleSteps& steps, StepKind kind, const std::string& name) {
    for (size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].kind == kind && steps[i].name == name) return Position{steps[i].stage, i};
    }
    return std::nullopt;
  }

  std::vector<std::string> lines() const {
    std::vector<std::string> text;
    text.reserve(roles.size() + pipelines.size() + sequences.size());
    for (const ScheduleRole& role : roles) {
      text.push_back(formatted("role {} has warps {} to {}{}{}", role.name, role.first_warp, role.end_warp - 1,
                               role.registers != 0 ? formatted(", with {} registers", role.registers) : "",
                               role.sets > 1 ? formatted(", in {} sets that take tiles in turn", role.sets) : ""));
    }
    for (const SchedulePipeline& ring : pipelines) {
      text.push_back(
          formatted("pipeline {} has {} versions of {}", ring.name, integer_of(ring.depth),
                    join(ring.tiles, ", ", [](const Access& tile) { return "`" + tile.buffer->name + "`"; })));
    }
    for (const auto& [scope, role, steps] : sequences) {
      text.push_back(formatted("in {}, {} runs: {}", scope.empty() ? "the launch" : scope, role,
                               join(steps, ", ", [](const ScheduleStep& step) { return to_string(step); })));
    }
    return text;
  }
};

inline int64_t last_stage(const ScheduleSteps& steps) {
  int64_t last = 0;
  for (const ScheduleStep& step : steps) last = std::max(last, step.stage);
  return last;
}

}  // namespace tile::detail
