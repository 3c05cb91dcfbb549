// The two ends of lowering: from a traced kernel to a Module, and from a lowered Module to source.
#pragma once

#include "tile/engine/backends.hpp"
#include "tile/engine/module.hpp"
#include "tile/ir/binding.hpp"
#include "tile/ir/verify.hpp"
#include "tile/passes/check_tile_use.hpp"
#include "tile/passes/specialize.hpp"
#include "tile/support/stack.hpp"

namespace tile {

TILE_API detail::Function detail::specialized(const Function& traced, const List<Bits>& constants) {
  if (stack_is_short()) return on_own_stack([&] { return specialized(traced, constants); });
  verify_ir(traced, "tracing");
  return check_tile_use(specialize_constants(traced, constants));
}

TILE_API Module::Module(const PrimFunc& kernel, const Arguments& arguments)
    : Module(detail::specialized(detail::function_of(kernel),
                                 detail::resolve_constants(detail::function_of(kernel), arguments)),
             false) {}

TILE_API std::string print_source(const Module& lowered, PrintOptions options) {
  if (detail::stack_is_short()) return detail::on_own_stack([&] { return print_source(lowered, options); });
  detail::Function function = detail::ir_of(lowered);
  function.line_directives = options.line_directives;
  if (function.stage != detail::Stage::Optimized) {
    detail::fail({}, "print_source needs a module that has been through both phases. Call lower(module, target) first");
  }
  return detail::backend_for(function.target.value()).print(function);
}

}  // namespace tile
