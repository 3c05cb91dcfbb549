// The two phases: what they ask of a module, and the running of its back end's passes.
#pragma once

#include "tile/engine/backends.hpp"
#include "tile/engine/launch_parts.hpp"
#include "tile/engine/module.hpp"
#include "tile/engine/pass_runner.hpp"
#include "tile/support/stack.hpp"

namespace tile {

TILE_API Module LowerAndLegalize(const Module& module, const Target& target) {
  if (detail::stack_is_short()) return detail::on_own_stack([&] { return LowerAndLegalize(module, target); });
  using namespace detail;
  if (ir_of(module).stage != Stage::Specialized)
    fail({}, "LowerAndLegalize takes a module that is specialised and not lowered yet. Make one with specialize()");
  for (const Stmt& launch : ir_of(module).body) own_backend_config(launch);
  const BackendEntry& backend = backend_for(target);
  PassRunner run(module, backend.forms_at(Stage::Specialized), Phase::LowerAndLegalize, target.pass_context());
  backend.legalize(run, without_pass_context(target));
  return run.finish(Stage::Legalized, backend.forms_at(Stage::Legalized));
}

TILE_API Module OptimizeForTarget(const Module& module, const Target& target) {
  if (detail::stack_is_short()) return detail::on_own_stack([&] { return OptimizeForTarget(module, target); });
  using namespace detail;
  const Function& legalized = ir_of(module);
  if (legalized.stage != Stage::Legalized || !same_instructions(legalized.target.value(), target) ||
      backend_config_of(*legalized.target) != backend_config_of(target) ||
      legalized.switches != target.pass_context()) {
    fail({}, "OptimizeForTarget takes the result of LowerAndLegalize for the same target, with the same switches");
  }
  const BackendEntry& backend = backend_for(target);
  PassRunner run(module, backend.forms_at(Stage::Legalized), Phase::OptimizeForTarget, target.pass_context());
  backend.optimize(run);
  return run.finish(Stage::Optimized, backend.forms_at(Stage::Optimized));
}

}  // namespace tile
