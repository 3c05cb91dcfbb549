// What a Module shows of itself: its script, report, layout pictures, device functions and sources.
#pragma once

#include <cstdio>

#include "tile/engine/launch_parts.hpp"
#include "tile/engine/module.hpp"
#include "tile/engine/report.hpp"
#include "tile/layout/picture.hpp"
#include "tile/support/json.hpp"
#include "tile/support/stack.hpp"

namespace tile {
namespace detail {

inline const Function& fully_lowered(const Module& module, const char* user) {
  if (ir_of(module).stage != Stage::Optimized)
    fail({}, "{} needs a module that has been through both phases. Call lower(module, target) first", user);
  return ir_of(module);
}

inline std::string applied_backend_config(const Function& lowered) {
  std::vector<std::string> launches;
  for (size_t launch = 0; launch < lowered.body.size(); ++launch) {
    launches.push_back(formatted("  {}: {}", json_string(entry_name(lowered, launch)),
                                 to_json(backend_config_of(launch_target(lowered, launch)))));
  }
  return "{\n" + join(launches, ",\n") + "\n}\n";
}

}  // namespace detail

TILE_API std::string Module::script() const { return detail::to_script(*function_, mid_phase_); }
TILE_API void Module::show() const { std::fputs(script().c_str(), stdout); }
TILE_API std::string Module::report() const {
  if (detail::stack_is_short()) return detail::on_own_stack([&] { return report(); });
  return detail::compile_report(*this);
}

TILE_API std::vector<std::string> Module::tiles() const {
  std::vector<std::string> names;
  for (const detail::NamedTile& tile : detail::laid_out_tiles(*this)) names.push_back(tile.name);
  return names;
}

TILE_API std::string Module::layout_svg(std::string_view name) const {
  using namespace detail;
  if (!function_->target || !capabilities_for(*function_).has_layouts)
    fail({}, "tiles have layouts only once they are lowered for a GPU. Use the target cuda");
  for (const NamedTile& named : laid_out_tiles(*this)) {
    if (named.name != name) continue;
    const Buffer& buffer = named.tile.buffer;
    const std::string title = formatted("{}: {} {} on {}", named.name, named.tile.fragment ? "fragment" : "shared",
                                        type_and_shape(buffer), function_->target->architecture());
    if (named.tile.fragment) return layout_picture(title, *named.tile.fragment);
    return layout_picture(title, *named.tile.shared, integers_of(buffer->shape), bytes_of(buffer->type));
  }
  fail({}, "kernel `{}` has no tile `{}`. Its tiles are: {}", function_->name, printable(name),
       tiles().empty() ? "none" : join(tiles(), ", "));
}

TILE_API std::vector<std::string> Module::device_functions() const {
  std::vector<std::string> names;
  for (size_t launch = 0; launch < function_->body.size(); ++launch)
    names.push_back(detail::entry_name(*function_, launch));
  return names;
}

TILE_API Module Module::device_function(std::string_view name) const {
  const std::vector<std::string> names = device_functions();
  const auto found = detail::find_item(names, name);
  if (found == names.end()) {
    detail::fail({}, "kernel `{}` has no device function `{}`. It has {}", function_->name, detail::printable(name),
                 detail::join(names, ", "));
  }
  return detail::module_of(detail::only_launch(detail::fully_lowered(*this, "device_function"), found - names.begin()));
}

TILE_API std::string Module::inspect_source(std::string_view kind) const {
  using namespace detail;
  const Function& lowered = fully_lowered(*this, "inspect_source");
  const BackendEntry& backend = backend_for(lowered.target.value());
  if (kind == backend.kind) return print_source(*this);
  if (kind == "backend_config") return applied_backend_config(lowered);
  if (kind == "launcher" && backend.print_launcher != nullptr) {
    ExportedVariant variant{lowered, {}};
    for (Function& unit : compilation_units(lowered)) variant.units.push_back({std::move(unit)});
    return backend.print_launcher({{lowered, {{lowered, {variant}}}}});
  }
  fail(
      {}, "code for `{}` has no source of kind `{}`. It has {}{}", lowered.target->str(), printable(kind), backend.kind,
      backend.print_launcher != nullptr ? ", launcher, backend_config and, once compiled, ptx" : " and backend_config");
}

}  // namespace tile
