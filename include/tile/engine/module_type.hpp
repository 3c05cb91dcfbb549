// The class Module alone, for the headers that its own definitions need. Others include module.hpp.
#pragma once

#include <vector>

#include <memory>
#include "tile/data/arguments.hpp"
#include "tile/ir/function.hpp"
#include "tile/lang/trace/traced.hpp"

namespace tile {

class Module;

namespace detail {

/// Lowering uses layouts up. These are the last bodies that still had them.
struct LayoutSources {
  Block fragments;
  Block shared;
};

/// `mid_phase` marks IR from between two passes.
inline Module module_of(Function function, bool mid_phase = false);
inline Module module_of(Function function, LayoutSources layouts);
inline const Function& ir_of(const Module& module);
inline const LayoutSources& layout_sources(const Module& module);

}  // namespace detail

/// One specialisation of a kernel, at any stage of lowering. It is immutable, and cheap to copy.
class Module {
 public:
  /// With the constants that tensors and keywords in `arguments` give, and the defaults of the rest.
  TILE_API Module(const PrimFunc& kernel, const Arguments& arguments = {});

  /// The IR as text, which parse_script() reads back. show() prints it.
  TILE_API std::string script() const;
  TILE_API void show() const;

  /// Layouts, instructions, vector widths, the map of shared memory, and each fallback with its line and reason.
  TILE_API std::string report() const;
  /// The shared tiles and fragments of a module lowered for a GPU.
  TILE_API std::vector<std::string> tiles() const;
  /// A picture of which thread and register, or which bank, holds each element of one of those.
  TILE_API std::string layout_svg(std::string_view name) const;

  /// After both phases: "c" or "cuda" for the source, "launcher" or "backend_config".
  TILE_API std::string inspect_source(std::string_view kind) const;
  /// One name for each launch: add_kernel, add_kernel_1, and so on.
  TILE_API std::vector<std::string> device_functions() const;
  /// After both phases: a module of that launch alone.
  TILE_API Module device_function(std::string_view name) const;

  /// Whether it is from between two passes, so that no phase can start from it.
  friend bool is_mid_phase(const Module& module) { return module.mid_phase_; }

 private:
  friend Module detail::module_of(detail::Function, bool);
  friend Module detail::module_of(detail::Function, detail::LayoutSources);
  friend const detail::Function& detail::ir_of(const Module&);
  friend const detail::LayoutSources& detail::layout_sources(const Module&);

  Module(detail::Function function, bool mid_phase)
      : function_(std::make_shared<const detail::Function>(std::move(function))),
        layouts_{function_->body, function_->body},
        mid_phase_(mid_phase) {}
  Module(detail::Function function, detail::LayoutSources layouts)
      : function_(std::make_shared<const detail::Function>(std::move(function))), layouts_(std::move(layouts)) {}

  std::shared_ptr<const detail::Function> function_;
  detail::LayoutSources layouts_;
  bool mid_phase_ = false;
};

namespace detail {

inline Module module_of(Function function, bool mid_phase) { return {std::move(function), mid_phase}; }
inline Module module_of(Function function, LayoutSources layouts) { return {std::move(function), std::move(layouts)}; }
inline const Function& ir_of(const Module& module) { return *module.function_; }
inline const LayoutSources& layout_sources(const Module& module) { return module.layouts_; }

}  // namespace detail
}  // namespace tile
