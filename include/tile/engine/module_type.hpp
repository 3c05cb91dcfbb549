// The class alone, for the headers that its own definitions need. Others include module.hpp.
#pragma once

#include <vector>

#include "tile/data/arguments.hpp"
#include "tile/ir/function.hpp"
#include "tile/lang/traced.hpp"
#include "tile/support/share.hpp"

namespace tile {
namespace detail {

/// Lowering uses layouts up. These are the last bodies that still had them.
struct LayoutSources {
  Block fragments;
  Block shared;
};

}  // namespace detail

/// One specialisation of a kernel, at any stage of lowering. It is immutable, and cheap to copy.
class Module {
 public:
  /// With the constants that tensors and keywords in `arguments` give, and the defaults of the rest.
  TILE_API Module(const PrimFunc& kernel, const Arguments& arguments = {});
  explicit Module(detail::Function function, bool mid_phase = false)
      : function_(detail::share<const detail::Function>(std::move(function))),
        layouts_{function_->body, function_->body},
        mid_phase_(mid_phase) {}
  Module(detail::Function function, detail::LayoutSources layouts)
      : function_(detail::share<const detail::Function>(std::move(function))), layouts_(std::move(layouts)) {}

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

  friend const detail::Function& ir_of(const Module& module) { return *module.function_; }
  friend const detail::LayoutSources& layout_sources(const Module& module) { return module.layouts_; }
  /// Whether it is from between two passes, so that no phase can start from it.
  friend bool is_mid_phase(const Module& module) { return module.mid_phase_; }

 private:
  std::shared_ptr<const detail::Function> function_;
  detail::LayoutSources layouts_;
  bool mid_phase_ = false;
};

}  // namespace tile
