// verify()'s comparison of the simulator with the interpreter.
#pragma once

#include "tile/check/host_data.hpp"
#include "tile/check/interpret.hpp"
#include "tile/check/random_call.hpp"
#include "tile/check/simulate.hpp"
#include "tile/check/verify.hpp"
#include "tile/support/stack.hpp"

namespace tile::detail {

inline void verify_call(const Function& function, const Target& target, const Arguments& given) {
  refuse_stores_by_address(function, "verify");
  const CompletedCall completed = complete_call(function, given, provide_on_host);
  const Arguments& arguments = completed.arguments;
  bind_checked_call(function, arguments);
  const HostData interpreted(arguments);
  const HostData simulated(arguments);
  interpret_function(function, interpreted.arguments());
  simulate_function(function, target, simulated.arguments());
  const std::string difference =
      first_difference(function, interpreted.arguments(), simulated.arguments(), reordering_tolerance);
  if (!difference.empty())
    fail(function.location, "kernel `{}` for {} disagrees with the interpreter: {}", function.name, target.str(),
         difference);
}

TILE_API void verify_kernel(const PrimFunc& kernel, const Target& target, const Arguments& arguments) {
  if (stack_is_short()) return on_own_stack([&] { return verify_kernel(kernel, target, arguments); });
  const Function& traced = function_of(kernel);
  if (!arguments.positional().empty())
    return verify_call(specialized_for_call(traced, target, arguments), target, arguments);
  const RandomCall call(traced, arguments);
  verify_call(traced.choices.empty() ? call.function() : specialized_for_call(traced, target, call.arguments()), target,
              call.arguments());
}

}  // namespace tile::detail
