// How the pass manager runs one pass: it checks the contract, times the pass, verifies the IR and runs the user's
// passes.
#pragma once

#include <chrono>

#include "tile/engine/pass_runner.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/ir/verify_input.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

inline bool has_fragment_layouts(const Block& body) {
  bool found = false;
  walk(body, [&](const Stmt& stmt) { found = found || (stmt.is<Allocate>() && stmt.as<Allocate>()->fragment); });
  return found;
}

/// Calls are checked against the function that lowering started from, so no pass may change how it is called.
inline std::string calling_convention(Function function) {
  function.body.clear();
  return to_script(function);
}

inline Function run_user_pass(const UserPass& pass, Function input) {
  if (!pass.run) fail({}, "the pass `{}` has no function. Set its `run`", pass.name);
  const Module given = module_of(std::move(input), true);
  Function output = ir_of(pass.run(given));
  if (calling_convention(output) != calling_convention(ir_of(given)))
    fail({}, "the pass `{}` changed more than the kernel's body. Keep everything before its first launch", pass.name);
  verify_input_ir(output, formatted("the pass `{}`", pass.name));
  // A pass that goes through a script loses the notes.
  if (output.report.empty()) output.report = ir_of(given).report;
  return output;
}

TILE_API PassRunner::PassRunner(const Module& module, Form forms, Phase phase, const PassContext& context)
    : function(ir_of(module)), forms_(forms), phase_(phase), context_(context), layouts_(layout_sources(module)) {
  function.switches = static_cast<const PassSwitches&>(context);
  if (is_mid_phase(module)) fail({}, "this IR is from the middle of a phase. Start from the stage before or after it");
  run_users_after("");
}

TILE_API PassRunner::PassRunner(const PassRunner& other)
    : function(other.function),
      forms_(other.forms_),
      excused_(other.excused_),
      phase_(other.phase_),
      context_(other.context_),
      layouts_(other.layouts_),
      names_run_(other.names_run_),
      untold_(other.untold_),
      is_trial_(true) {}

TILE_API void PassRunner::adopt(PassRunner&& trial) {
  function = std::move(trial.function);
  forms_ = trial.forms_;
  excused_ = trial.excused_;
  layouts_ = std::move(trial.layouts_);
  names_run_ = std::move(trial.names_run_);
  untold_ = std::move(trial.untold_);
  if (!is_trial_) tell_observer();
}

TILE_API Module PassRunner::finish(Stage reached, Form forms) {
  ensure(includes(forms_, forms), "a phase's passes give the forms of its stage");
  for (const UserPass& pass : context_.passes) {
    if (pass.phase != phase_ || pass.after.empty() || std::count(names_run_.begin(), names_run_.end(), pass.after) > 0)
      continue;
    fail({}, "the pass `{}` is to follow `{}`, which {} did not run. It ran {}", pass.name, pass.after, name_of(phase_),
         join(names_run_, ", "));
  }
  function.stage = reached;
  if (phase_ == Phase::LowerAndLegalize) layouts_.shared = function.body;
  return module_of(std::move(function), std::move(layouts_));
}

TILE_API void PassRunner::run(const Contract& contract, ErasedPass pass) {
  const char* name = contract.name;
  if (!includes(forms_, contract.needs)) internal_error("{} runs before the passes that give what it needs", name);
  apply(name, pass);
  forms_ = without(forms_ | contract.gives, contract.loses);
  for (const Breach& breach : find_breaches(function, without(forms_, excused_))) {
    internal_error("after {}, `{}` from {} breaks the rule that {}", name, breach.stmt.keyword(),
                   to_string(breach.stmt.location()), breach.rule);
  }
  if (find_item(names_run_, name) != names_run_.end()) return;
  names_run_.emplace_back(name);
  run_users_after(name);
}

TILE_API void PassRunner::run_users_after(const std::string& name) {
  for (const UserPass& pass : context_.passes) {
    if (pass.phase != phase_ || pass.after != name) continue;
    apply(pass.name, [&](Function input) { return run_user_pass(pass, std::move(input)); });
    for (const Breach& breach : find_breaches(function, forms_)) excused_ = excused_ | breach.form;
  }
}

TILE_API void PassRunner::apply(const std::string& name, ErasedPass pass) {
  const std::string before = context_.after_each_pass ? to_script(function, true) : "";
  const auto start = std::chrono::steady_clock::now();
  try {
    function = pass(std::move(function));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (context_.after_each_pass) {
      const std::string after = to_script(function, true);
      untold_.push_back({phase_, name, taken.count(), after != before ? after : ""});
    }
    verify_ir(function, name.c_str());
  } catch (...) {
    tell_observer();
    throw;
  }
  if (phase_ == Phase::LowerAndLegalize && has_fragment_layouts(function.body)) layouts_.fragments = function.body;
  if (!is_trial_) tell_observer();
}

TILE_API void PassRunner::tell_observer() {
  for (const PassRecord& record : std::exchange(untold_, {})) context_.after_each_pass(record);
}

}  // namespace tile::detail
