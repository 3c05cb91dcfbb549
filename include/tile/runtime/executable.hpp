// compile() and jit().
#pragma once

#include "tile/data/outputs.hpp"
#include "tile/engine/module.hpp"
#include "tile/runtime/device.hpp"

namespace tile {
namespace detail {

class Variants;
class Specializations;

}  // namespace detail

/// One specialisation, built. Copies share it, and it is safe to call from several threads.
class Executable {
 public:
  TILE_API Executable(const Module& module, const Target& target);
  /// With the variants that the compiler chooses, if `arguments` leave it any constants that have candidates.
  TILE_API Executable(const PrimFunc& kernel, const Target& target, const Arguments& arguments);

  /// On a GPU this returns once the launch is queued on the stream.
  template <class... Args>
  Outputs operator()(Args&&... args) const {
    return run(Arguments::of(args...));
  }

  /// Builds every variant and loads it on `device`, so that no later call has to.
  TILE_API void load(Device device) const;
  void load(int cuda_ordinal) const { load(Device::cuda(cuda_ordinal)); }

  /// How many sets of constants it picks between. The members below show the one for the largest calls.
  TILE_API size_t variant_count() const;

  /// The fast code as it was lowered, with its script and the pictures of its layouts.
  TILE_API Module module() const;
  /// "c" or "cuda" for the source, "ptx", "launcher" or "backend_config": of the whole kernel, or of one of its
  /// device_functions().
  TILE_API std::string inspect_source(std::string_view kind, std::string_view device_function = {}) const;
  std::vector<std::string> device_functions() const { return module().device_functions(); }
  /// The module's, and then the variants and their estimated times.
  TILE_API std::string report() const;
  /// What the C compiler or ptxas said: registers, spills and serialised wgmma.
  TILE_API std::string build_log() const;
  TILE_API Target target() const;

 private:
  TILE_API Outputs run(const Arguments& arguments) const;

  std::shared_ptr<detail::Variants> variants_;
};

/// Builds one specialisation. With an explicit architecture it needs no GPU.
template <class... Args>
Executable compile(const PrimFunc& kernel, const Target& target, Args&&... args) {
  return {kernel, target, Arguments::of(args...)};
}

struct JitCall;

/// Builds every variant that these calls' specialisations have, on all cores, and loads them on `device`. Nothing runs.
TILE_API void load_all(const std::vector<JitCall>& calls, Device device);

/// A kernel that specialises itself on each call's constants, and keeps what it has built.
class JitKernel {
 public:
  TILE_API JitKernel(const PrimFunc& kernel, const Target& target);

  template <class... Args>
  Outputs operator()(Args&&... args) const {
    return run(Arguments::of(args...));
  }

  /// How many distinct sets of constants it has built.
  TILE_API size_t specialization_count() const;

 private:
  friend void load_all(const std::vector<JitCall>& calls, Device device);

  TILE_API Outputs run(const Arguments& arguments) const;

  std::shared_ptr<detail::Specializations> cache_;
};

/// A kernel with a call's arguments, or only with keywords for its constants.
struct JitCall {
  template <class... Args>
  JitCall(JitKernel callee, Args&&... args) : kernel(std::move(callee)), arguments(Arguments::of(args...)) {}

  JitKernel kernel;
  Arguments arguments;
};

inline JitKernel jit(const PrimFunc& kernel, const Target& target = {}) { return {kernel, target}; }

}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/runtime/executable_impl.hpp"
#endif
