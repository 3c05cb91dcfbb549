// Target: the kind of code to generate, the architecture, the next compiler's options and the PassContext.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tile/support/config.hpp"
#include "tile/target/architecture.hpp"
#include "tile/target/backend_config.hpp"

namespace tile {

struct PassContext;
class Target;

namespace detail {

inline const GpuArchitecture& gpu_of(const Target& target);
inline const CpuArchitecture& cpu_of(const Target& target);
inline const BackendConfig& backend_config_of(const Target& target);
inline std::string_view kind_of(const Target& target);
inline Target with_backend_config(Target target, BackendConfig config);
/// Without the options for other kinds of target.
inline Target with_own_backend_config(const Target& target, BackendConfig config);

}  // namespace detail

/// What a kernel is compiled for, and how: "c", "cuda -arch=sm_90", or JSON such as
/// {"kind": "cuda", "arch": "sm_90", "backend_config": {"cuda": {"nvrtc": ["--use_fast_math"]}}}.
///
/// Without an architecture, printed source is portable C or sm_80, and compile() and jit() detect the machine's.
class Target {
 public:
  Target() = default;
  TILE_API Target(std::string_view text);
  Target(const char* text) : Target(std::string_view(text)) {}
  Target(const std::string& text) : Target(std::string_view(text)) {}
  Target(std::string_view text, const PassContext& context) : Target(Target(text).with(context)) {}

  /// The same target, lowered under `context`.
  TILE_API Target with(const PassContext& context) const;
  TILE_API const PassContext& pass_context() const;

  bool is_cuda() const { return gpu_ != nullptr; }
  bool has_explicit_architecture() const { return explicit_; }
  /// Without a CPU's features, which str() has.
  std::string_view architecture() const { return is_cuda() ? gpu_->name : cpu_.name; }
  /// One line that resolve_target() reads back. It leaves out the PassContext.
  TILE_API std::string str() const;

  /// What goes to NVRTC or the C compiler after tile's own options.
  friend std::vector<std::string> compiler_options(const Target& target) {
    return (target.is_cuda() ? target.config_.nvrtc : target.config_.cc).value_or(std::vector<std::string>());
  }
  friend Target with_architecture(Target target, std::string_view name) {
    target.choose_architecture(name);
    return target;
  }
  friend Target without_pass_context(Target target) {
    target.context_ = nullptr;
    return target;
  }

 private:
  friend const detail::GpuArchitecture& detail::gpu_of(const Target&);
  friend const detail::CpuArchitecture& detail::cpu_of(const Target&);
  friend const detail::BackendConfig& detail::backend_config_of(const Target&);
  friend std::string_view detail::kind_of(const Target&);
  friend Target detail::with_backend_config(Target, detail::BackendConfig);

  TILE_API void read_words(std::string_view text);
  TILE_API void read_json(std::string_view text);
  TILE_API void choose_kind(std::string_view kind);
  TILE_API void choose_architecture(std::string_view name);
  const char* kind() const { return is_cuda() ? "cuda" : "c"; }
  const char* architecture_key() const { return is_cuda() ? "arch" : "march"; }

  const detail::GpuArchitecture* gpu_ = nullptr;
  detail::CpuArchitecture cpu_ = detail::cpu_architectures[0];
  bool explicit_ = false;
  detail::BackendConfig config_;
  std::shared_ptr<const PassContext> context_;
};

namespace detail {

inline const GpuArchitecture& gpu_of(const Target& target) { return *target.gpu_; }
inline const CpuArchitecture& cpu_of(const Target& target) { return target.cpu_; }
inline const BackendConfig& backend_config_of(const Target& target) { return target.config_; }
inline std::string_view kind_of(const Target& target) { return target.kind(); }
inline bool same_instructions(const Target& a, const Target& b) {
  return a.architecture() == b.architecture() && cpu_of(a).features == cpu_of(b).features;
}
inline Target with_backend_config(Target target, BackendConfig config) {
  target.config_ = std::move(config);
  return target;
}
inline Target with_own_backend_config(const Target& target, BackendConfig config) {
  (target.is_cuda() ? config.cc : config.nvrtc).reset();
  return with_backend_config(target, std::move(config));
}

}  // namespace detail

/// Like Target(text), but "cuda" without an architecture is sm_80 wherever it is used, and never the device's.
TILE_API Target resolve_target(std::string_view text = "c");

/// False if tile was built with TILE_NO_CUDA, and so refuses every CUDA target.
TILE_API bool cuda_codegen_available();

}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/target/target_impl.hpp"
#endif
