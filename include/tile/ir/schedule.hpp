// Warp specialisation in the IR. A Schedule says which warps run which operations, and through which pipelines they
// hand tiles on. A Role is the program that one group of warps then runs.
#pragma once

#include "tile/ir/statements.hpp"

namespace tile::detail {

/// Statements that a schedule can refer to by `id`.
struct Named {
  static constexpr const char* keyword = "named";
  std::string id;
  Block body{};
  void fields(Fields& f) {
    f.text("id", id);
    f.block("body", body);
  }
};

/// `parts` are ScheduleRoles, SchedulePipelines and ScheduleScopes.
struct Schedule {
  static constexpr const char* keyword = "schedule";
  int64_t warps;
  Block parts{};
  void fields(Fields& f) {
    f.number("warps", warps);
    f.block("parts", parts);
  }
};

struct ScheduleRole {
  static constexpr const char* keyword = "schedule_role";
  std::string name;
  int64_t first_warp;
  int64_t end_warp;
  int64_t registers = 0;  // per thread; 0 for an even share
  int64_t sets = 1;       // equal parts of the warps, which take the tiles of a Persistent loop in turn
  void fields(Fields& f) {
    f.text("name", name);
    f.number("first_warp", first_warp);
    f.number("end_warp", end_warp);
    f.option("registers", registers, 0);
    f.option("sets", sets, 1);
  }
};

/// A ring of `depth` stages. Each holds one version of the tiles, and has a full and an empty mbarrier.
struct SchedulePipeline {
  static constexpr const char* keyword = "schedule_pipeline";
  std::string name;
  Expr depth;
  List<Access> tiles;
  void fields(Fields& f) {
    f.text("name", name);
    f.value("depth", depth);
    f.accesses("tiles", tiles, Use::Name);
  }
};

/// The ScheduleSteps of one role in the loop named `id`, or with no id in the launch itself.
struct ScheduleScope {
  static constexpr const char* keyword = "schedule_scope";
  std::string id;
  std::string role;
  Block steps{};
  void fields(Fields& f) {
    f.text("id", id);
    f.text("role", role);
    f.block("steps", steps);
  }
};

/// Runs the operation or loop `name`, or is one of that pipeline's four synchronisation points. It acts for the
/// iteration that is `stage` behind the loop's.
struct ScheduleStep {
  static constexpr const char* keyword = "schedule_step";
  StepKind kind;
  std::string name;
  int64_t stage = 0;
  void fields(Fields& f) {
    f.word("kind", kind, {"run", "acquire", "commit", "wait", "release"});
    f.text("name", name);
    f.option("stage", stage, 0);
  }
};

/// Warps that run `body` as if they were a block of `threads`, beside the launch's other roles.
struct Role {
  static constexpr const char* keyword = "role";
  ScheduleRole warps;
  Variable thread;
  int64_t threads;  // 1 if the role only starts copies, and otherwise all that its warps have
  Block body{};
  void fields(Fields& f) {
    warps.fields(f);
    f.number("threads", threads);
    f.binds("thread", thread);
    f.block("body", body);
  }
};

/// From here on nothing may still read a pipeline's `tiles`; with `spares_latest`, only the version last waited for.
struct RetireTiles {
  static constexpr const char* keyword = "retire_tiles";
  List<Access> tiles;
  bool spares_latest;
  void fields(Fields& f) {
    f.accesses("tiles", tiles, Use::Name);
    f.flag("spares_latest", spares_latest);
  }
};

using ScheduleStatements =
    KindList<Named, Schedule, ScheduleRole, SchedulePipeline, ScheduleScope, ScheduleStep, Role, RetireTiles>;

}  // namespace tile::detail
