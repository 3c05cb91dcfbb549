// From a lowered module to something that runs.
#pragma once

#include <cfenv>

#include <memory>
#include "tile/engine/launch_parts.hpp"
#include "tile/runtime/c_program.hpp"
#include "tile/runtime/program_sequence.hpp"
#include "tile/support/list.hpp"
#ifndef TILE_NO_CUDA
#include "tile/runtime/cuda_program.hpp"
#endif

namespace tile::detail {

/// Loading a library that was linked with -ffast-math turns denormals off for the whole thread.
class FloatEnvironmentGuard {
 public:
  FloatEnvironmentGuard() { std::fegetenv(&saved_); }
  FloatEnvironmentGuard(const FloatEnvironmentGuard&) = delete;
  FloatEnvironmentGuard& operator=(const FloatEnvironmentGuard&) = delete;
  ~FloatEnvironmentGuard() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

inline Provided provide_for([[maybe_unused]] const Target& target, [[maybe_unused]] Stream stream, Provision provision,
                            size_t bytes) {
#ifndef TILE_NO_CUDA
  if (target.is_cuda()) return provide_on_stream(stream, provision, bytes);
#endif
  return provide_on_host(provision, bytes);
}

inline std::shared_ptr<Program> build_unit(const Module& unit, const std::string& c_source = "") {
#ifndef TILE_NO_CUDA
  if (ir_of(unit).target.value().is_cuda()) return std::make_shared<CudaProgram>(unit);
#endif
  const FloatEnvironmentGuard guard;
  return std::make_shared<CProgram>(unit, c_source);
}

inline std::shared_ptr<Program> build_program(const Module& lowered) {
  List<std::shared_ptr<Program>> parts;
  for (Function& unit : compilation_units(ir_of(lowered)))
    parts.push_back(build_unit(module_of(std::move(unit), layout_sources(lowered))));
  if (parts.size() == 1) return std::move(parts[0]);
  return std::make_shared<ProgramSequence>(lowered, std::move(parts));
}

}  // namespace tile::detail
