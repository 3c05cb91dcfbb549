// The pass manager.
#pragma once

#include <concepts>
#include <utility>

#include "tile/engine/module_type.hpp"
#include "tile/passes/pass.hpp"
#include "tile/support/function_ref.hpp"
#include "tile/target/pass_context.hpp"

namespace tile::detail {

/// Runs the passes of one phase on a function. It holds each to its contract and verifies the IR after it, runs the
/// user's passes in their places, and tells the context's observer.
class PassRunner {
 public:
  /// Runs the user's passes that start the phase. The module has the `forms`, and `context` must outlive the runner.
  TILE_API PassRunner(const Module& module, Form forms, Phase phase, const PassContext& context);
  /// A copy is a trial. The observer hears of its passes only if it is adopted, or fails.
  TILE_API PassRunner(const PassRunner& other);
  PassRunner& operator=(const PassRunner&) = delete;

  template <class P, class... Options>
    requires Pass<P, Options...>
  void operator()(P /*pass*/, const Options&... options) {
    run(P::contract, [&](Function input) { return P::run(std::move(input), options...); });
  }

  /// Keeps what a copy of this runner did, after a trial that succeeded.
  TILE_API void adopt(PassRunner&& trial);
  /// The passes must have given the stage's `forms`.
  TILE_API Module finish(Stage reached, Form forms);

  Function function;

 private:
  using ErasedPass = FunctionRef<Function(Function)>;

  TILE_API void run(const Contract& contract, ErasedPass pass);
  TILE_API void run_users_after(const std::string& name);
  TILE_API void apply(const std::string& name, ErasedPass pass);
  TILE_API void tell_observer();

  Form forms_;
  Form excused_ = Form::None;  // those that a pass of the user's has broken, which is their affair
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
