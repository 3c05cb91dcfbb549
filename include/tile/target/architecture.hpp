// What each NVIDIA architecture has. The CUDA back end turns a row into the capabilities that passes ask for, so no
// pass compares version numbers.
#pragma once

#include <cstdint>
#include <string_view>

#include "tile/target/cpu_architecture.hpp"

namespace tile::detail {

/// NVRTC's versions are 100 times the major number, plus the minor one.
inline constexpr int oldest_nvrtc = 1200;

struct GpuArchitecture {
  std::string_view name;
  int version;
  int64_t shared_bytes;      // per block, after opting in
  int nvrtc = oldest_nvrtc;  // the first that compiles for it

  bool async_copy = version >= 80;  // cp.async
  bool bfloat16 = version >= 80;    // conversions and tensor cores
  bool deep_mma = version >= 80;    // mma.sync with a depth of 16, and paired conversions
  bool l2_persistence = version >= 80;
  bool float8 = version >= 89;  // conversions
  bool vector_atomics = version >= 90;
  bool dependent_launch = version >= 90;
  bool clusters = version >= 90;
  bool mbarriers = version >= 90;  // that count bytes
  bool tma = version >= 90;
  bool multicast = version >= 90 && version < 120;  // later ones do it in software
  bool stmatrix = version >= 90;
  bool wide_double_mma = version >= 90;  // with 16 rows
  bool wgmma = version == 90;
  bool specific = version >= 90;   // compiled as sm_90a and so on, which setmaxnreg and wgmma need
  bool exclusive = version == 90;  // not even its PTX runs on a later GPU

  /// Whether a GPU of that version runs this one's machine code: later ones of a generation do, except among Jetsons.
  constexpr bool machine_code_runs_on(int gpu) const {
    const auto is_jetson = [](int one) { return one == 87; };
    return gpu == version ||
           (gpu > version && gpu / 10 == version / 10 && !specific && !is_jetson(gpu) && !is_jetson(version));
  }
};

/// In an array's own braces, nvcc cannot evaluate the members that follow from `version`.
constexpr GpuArchitecture gpu_row(std::string_view name, int version, int64_t shared_bytes, int nvrtc = oldest_nvrtc) {
  const GpuArchitecture row{name, version, shared_bytes, nvrtc};
  return row;
}

inline constexpr GpuArchitecture gpu_architectures[] = {
    gpu_row("sm_75", 75, 65536),          gpu_row("sm_80", 80, 166912),         gpu_row("sm_86", 86, 101376),
    gpu_row("sm_87", 87, 166912),         gpu_row("sm_89", 89, 101376),         gpu_row("sm_90", 90, 232448),
    gpu_row("sm_100", 100, 232448, 1208), gpu_row("sm_103", 103, 232448, 1209), gpu_row("sm_110", 110, 232448, 1300),
    gpu_row("sm_120", 120, 101376, 1208), gpu_row("sm_121", 121, 101376, 1209)};

}  // namespace tile::detail
