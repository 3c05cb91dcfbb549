// What an export is printed from.
#pragma once

#include "tile/ir/function.hpp"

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

struct ExportedSpecialization {
  Function function;
  List<ExportedVariant> variants{};  // for one platform; a call takes the first that suits it
};

struct ExportedKernel {
  Function declared;  // as its author wrote it
  List<ExportedSpecialization> specializations{};
};

enum class Platform : uint8_t { Cpu, Cuda };

}  // namespace tile::detail
