// The back ends, as the engine calls them. A target chooses its back end here, once, and nothing else asks its kind.
#pragma once

#include <algorithm>

#include "tile/analysis/forms.hpp"
#include "tile/backend/backend.hpp"
#include "tile/backend/export/exported_kernel.hpp"
#include "tile/support/error.hpp"

namespace tile::detail {

class PassRunner;
struct GpuCapabilities;

/// A back end's type, and the order of its passes, as plain functions.
struct BackendEntry {
  std::string_view kind;
  Capabilities (*capabilities)(const Target&, const PassSwitches&);
  std::string (*print)(const Function&);
  void (*legalize)(PassRunner&, const Target&);
  void (*optimize)(PassRunner&);
  Form legalized;  // what its first phase gives beyond the stage's forms
  std::string (*print_launcher)(const List<ExportedKernel>&) = nullptr;  // if its code runs on a device
  GpuCapabilities (*gpu_capabilities)(const Target&, const PassSwitches&) = nullptr;

  template <Backend B>
  static BackendEntry of(decltype(legalize) first_phase, decltype(optimize) second_phase, Form forms) {
    const auto general = [](const Target& target, const PassSwitches& switches) -> Capabilities {
      return B::capabilities(target, switches);
    };
    return {B::kind, general, B::print, first_phase, second_phase, forms};
  }

  Form forms_at(Stage stage) const { return forms_of(stage) | (stage >= Stage::Legalized ? legalized : Form::None); }
};

TILE_API BackendEntry c_backend();
TILE_API BackendEntry cuda_backend();

inline const BackendEntry& backend_for(const Target& target) {
#ifndef TILE_NO_CUDA
  static const BackendEntry entries[] = {c_backend(), cuda_backend()};
#else
  static const BackendEntry entries[] = {c_backend()};
#endif
  const auto* found = std::find_if(std::begin(entries), std::end(entries),
                                   [&](const BackendEntry& entry) { return entry.kind == kind_of(target); });
  ensure(found != std::end(entries), "every kind of target has a back end");
  return *found;
}

/// Of a function that has its target.
inline Capabilities capabilities_for(const Function& function) {
  return backend_for(function.target.value()).capabilities(*function.target, function.switches);
}

}  // namespace tile::detail
