#pragma once

#include <concepts>
#include <utility>

#include "tile/engine/module_type.hpp"
#include "tile/support/function_ref.hpp"
#include "tile/target/pass_context.hpp"

namespace tile::detail {

/// Runs the passes of one phase on a function. It verifies the IR after each, runs the user's passes in their places,
/// and tells the context's observer.
class PassRunner {
 public:
  /// Runs the user's passes that start the phase. `context` must outlive it.
  TILE_API PassRunner(const Module& module, Phase phase, const PassContext& context);
  /// A copy is a trial. The observer hears of its passes only if it is adopted, or fails.
  TILE_API PassRunner(const PassRunner& other);
  PassRunner& operator=(const PassRunner&) = delete;

  template <class... Options, std::invocable<Function, Options...> Pass>
  void operator()(const char* name, const Pass& pass, const Options&... options) {
    run(name, [&](Function input) { return pass(std::move(input), options...); });
  }

  /// Keeps what a copy of this runner did, after a trial that succeeded.
  TILE_API void adopt(PassRunner&& trial);
  TILE_API Module finish(Stage reached);

  Function function;

 private:
  using ErasedPass = FunctionRef<Function(Function)>;

  TILE_API void run(const char* name, ErasedPass pass);
  TILE_API void run_users_after(const std::string& name);
  TILE_API void apply(const std::string& name, ErasedPass pass);
  TILE_API void tell_observer();

  Phase phase_;
  const PassContext& context_;
  LayoutSources layouts_;
  std::vector<std::string> names_run_;
  List<PassRecord> untold_;
  bool is_trial_ = false;
};

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/engine/pass_runner_impl.hpp"
#endif
