// PassContext: the switches that limit lowering, the user's own passes, and a callback that sees each pass run.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tile/support/error.hpp"
#include "tile/support/text.hpp"
#include "tile/target/pass_switches.hpp"

namespace tile {

class Module;

enum class Phase : uint8_t { LowerAndLegalize, OptimizeForTarget };

/// A pass of the user's. Lowering may try several plans, and so call `run` more than once.
struct UserPass {
  Phase phase;
  std::string name;
  std::function<Module(const Module&)> run;
  /// It follows the phase's first pass of this name. If this is empty, it starts the phase.
  std::string after{};
};

/// A pass that has run.
struct PassRecord {
  Phase phase;
  std::string name;
  double seconds;
  /// The IR that it left, or nothing if it changed nothing.
  std::string script;
};

/// Give it to a Target. The switches are allow_warp_specialized, allow_tma_and_warp_specialized, allow_fence_proxy,
/// allow_vectorize, allow_global_thread_synchronization, should_enable_aggressive_merge and allow_wgmma, all true at
/// first.
struct PassContext : detail::PassSwitches {
  std::vector<UserPass> passes{};
  std::function<void(const PassRecord&)> after_each_pass{};

  /// Sets a switch by its name. Throws Error, with the valid names, for an unknown one.
  PassContext& set(std::string_view name, bool value);
};

namespace detail {

struct PassSwitch {
  std::string_view name;
  bool PassSwitches::*value;
};

inline constexpr PassSwitch pass_switches[] = {
    {"allow_warp_specialized", &PassSwitches::allow_warp_specialized},
    {"allow_tma_and_warp_specialized", &PassSwitches::allow_tma_and_warp_specialized},
    {"allow_fence_proxy", &PassSwitches::allow_fence_proxy},
    {"allow_vectorize", &PassSwitches::allow_vectorize},
    {"allow_global_thread_synchronization", &PassSwitches::allow_global_thread_synchronization},
    {"should_enable_aggressive_merge", &PassSwitches::should_enable_aggressive_merge},
    {"allow_wgmma", &PassSwitches::allow_wgmma}};
static_assert(std::size(pass_switches) == sizeof(PassSwitches), "every switch needs a name here");

constexpr const char* name_of(Phase phase) {
  return phase == Phase::LowerAndLegalize ? "LowerAndLegalize" : "OptimizeForTarget";
}

}  // namespace detail

inline PassContext& PassContext::set(std::string_view name, bool value) {
  for (const detail::PassSwitch& known : detail::pass_switches) {
    if (known.name != name) continue;
    this->*known.value = value;
    return *this;
  }
  detail::fail({}, "unknown pass switch `{}`. The valid ones are {}", detail::printable(name),
               detail::join(detail::pass_switches, ", ", [](const detail::PassSwitch& known) { return known.name; }));
}

}  // namespace tile
