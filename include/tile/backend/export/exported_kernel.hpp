// What an export is printed from.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/ir/variant_rule.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

struct DeviceImage {
  std::string cubin;
  std::string ptx;  // empty if no later GPU can run it
};

/// Launches that are compiled together.
struct ExportedUnit {
  Function lowered;
  Optional<DeviceImage> image{};  // without one, the launcher's user defines it
};

struct ExportedVariant {
  Function lowered;
  List<ExportedUnit> units;
};

struct ExportedSpecialization;

/// The sets of constants that the compiler chose for one target.
struct ExportedPlan {
  VariantRule rule;
  List<ExportedSpecialization> chosen{};
};

struct ExportedSpecialization {
  Function function;
  List<ExportedVariant> variants{};  // for one platform; a call takes the first that suits it
  // If some constants are open, `function` has their defaults, and the code is in the plans.
  List<size_t> open{};
  List<ExportedPlan> plans{};

  bool is_open(size_t constant) const { return find_item(open, constant) != open.end(); }
};

struct ExportedKernel {
  Function declared;  // as its author wrote it
  List<ExportedSpecialization> specializations{};
  bool has_short_name = false;  // it is also called by its name's ASCII characters alone, as release 0.1.0 called it
  Optional<size_t> gradient{};  // that kernel's place in the export
  bool overwrites = false;      // on the user's word, it writes all of its Outputs and reads none

  bool is_written(size_t parameter) const {
    return any_of(specializations, [&](const ExportedSpecialization& one) {
      return effects_of(one.function.body).written.contains(one.function.parameters[parameter].tensor);
    });
  }

  /// Whether the compiler chooses its shape, which no caller can then know.
  bool has_open_shape(const Parameter& parameter) const {
    const auto is_open = [&](const Expr& extent) {
      return any_of(specializations.at(0).open, [&](size_t i) { return uses(extent, declared.constants[i].variable); });
    };
    return parameter.tensor && any_of(parameter.tensor->shape, is_open);
  }
};

enum class Platform : uint8_t { Cpu, Cuda };

}  // namespace tile::detail
