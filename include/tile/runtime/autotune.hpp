// autotune(): the fastest of a set of constants, for one call's shapes on this machine.
#pragma once

#include <string>
#include <vector>

#include "tile/runtime/estimate.hpp"
#include "tile/runtime/executable.hpp"
#include "tile/runtime/timing.hpp"

namespace tile {

/// What to try, and how. With no choices or configurations, the best few of the kernel's own candidates.
struct TuningSpace {
  /// Every way to take one value from each list: `{{BM = 64, BM = 128}, {depth = 2, depth = 3}}` has four.
  std::vector<std::vector<Keyword>> choices{};
  /// Constants that go together. If there are any, each is tried with each of the choices.
  std::vector<Configuration> configurations{};
  /// By default "cuda" if an argument is an Array on a GPU or there is a stream, and otherwise "c".
  std::optional<Target> target{};
  /// The file of winners. By default it is in the cache folder; "" keeps none.
  std::optional<std::string> records{};
  bool cold_cache = false;  // for kernels whose inputs would not be in the cache
};

struct TuningTrial {
  Configuration constants;
  double seconds = 0;
  std::string dropped{};  // why, or ""
};

/// The winner. Call it as any Executable.
struct Tuned : Executable {
  Configuration constants;
  std::vector<TuningTrial> trials;  // none if the winner was on record
  Outputs outputs;                  // of the call that autotune() made
};

namespace detail {
TILE_API Tuned autotune_call(const PrimFunc& kernel, const TuningSpace& space, const Arguments& arguments);
}

/// Builds each configuration, runs it on copies of what the kernel writes, and times those whose result agrees with
/// most others. Then calls the fastest once on the arguments themselves.
template <class... Args>
Tuned autotune(const PrimFunc& kernel, const TuningSpace& space, Args&&... args) {
  return detail::autotune_call(kernel, space, Arguments::of(args...));
}

/// The same for the candidates that the cost model likes best. Later specialisations take the winner for such calls.
template <class First, class... Args>
  requires(!std::same_as<std::remove_cvref_t<First>, TuningSpace>)
Tuned autotune(const PrimFunc& kernel, First&& first, Args&&... args) {
  return detail::autotune_call(kernel, {}, Arguments::of(first, args...));
}

}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/runtime/autotune_impl.hpp"
#endif
