// A launch's compiler options, and a launch as a function of its own.
#pragma once

#include "tile/ir/function.hpp"
#include "tile/ir/merged_launch.hpp"
#include "tile/support/error.hpp"

namespace tile::detail {

/// What `Kernel(..., backend_config(json))` gave. An Error has the launch's line.
inline BackendConfig own_backend_config(const Stmt& launch) {
  const std::string& json = launch.as<Launch>()->backend_config;
  try {
    return json.empty() ? BackendConfig() : parse_backend_config(json);
  } catch (const Error& error) {
    fail(launch.location(), "{}", error.what());
  }
}

/// The function's target, with the options that apply to one launch and no other back end's.
inline Target launch_target(const Function& lowered, size_t launch) {
  const Target& target = lowered.target.value();
  return with_own_backend_config(target,
                                 overridden(backend_config_of(target), own_backend_config(lowered.body[launch])));
}

/// It keeps the whole function's parameters, and the launch's symbol.
inline Function only_launch(const Function& lowered, size_t launch) {
  Function part = lowered;
  part.body = {lowered.body[launch]};
  part.first_launch = launch_number(lowered, launch);
  part.target = launch_target(lowered, launch);
  return part;
}

/// What is compiled, each by its target's options: the whole function, unless its launches differ in those.
inline List<Function> compilation_units(const Function& lowered) {
  List<Function> parts;
  bool alike = true;
  for (size_t launch = 0; launch < lowered.body.size(); ++launch) {
    parts.push_back(only_launch(lowered, launch));
    alike = alike && compiler_options(*parts.back().target) == compiler_options(*parts.front().target);
  }
  if (!alike) return parts;
  Function whole = lowered;
  if (!parts.empty()) whole.target = parts.front().target;
  return {whole};
}

}  // namespace tile::detail
