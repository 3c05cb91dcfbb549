#pragma once

#include "tile/driver/driver.hpp"
#include "tile/driver/output.hpp"
#include "tile/driver/views.hpp"
#include "tile/driver/worker.hpp"
#include "tile/support/version.hpp"

namespace tile::detail {

/// What the child keeps from start_driver to finish_driver.
struct DriverState {
  std::optional<DriverRequest> request;
  std::optional<Worker> worker;
};

inline DriverState& driver_state() {
  static DriverState state;
  return state;
}

TILE_API void start_driver(int argc, const char* const* argv) {
#if defined(__x86_64__)
  __builtin_cpu_init();  // for -march=native, since this runs before the constructor that would do it
#endif
  DriverState& state = driver_state();
  const int exit_code = reporting_errors([&] {
    const DriverOptions options = parse_options(argc, argv);
    if (options.help) {
      return DriverOutput("-", {}).write(
          formatted("Usage: {} [options] --output_file FILE\nLowers a kernel of this program, and prints it.\n\n{}",
                    argv[0], describe_options()));
    }
    if (options.version) return DriverOutput("-", {}).write(formatted("tile {}\n", library_version));
    if (!options.inputs.empty() || !options.compiler_flags.empty())
      fail({}, "this program has its kernels built in, and takes no input file, -I or -D. See --help");
    if (options.output.empty()) throw Error(options.mistake);

    const DriverOutput output(options.output, {"/proc/self/exe"});
    state.request.emplace(options);
    if (!state.worker.emplace().is_child()) output.write(state.worker->await(options.verbose || options.dump_passes));
  });
  if (!state.worker || !state.worker->is_child()) _exit(exit_code);
}

TILE_API int finish_driver() {
  const DriverState& state = driver_state();
  return state.worker.value().answer([&] { return view_of_registered_kernels(state.request.value()); });
}

}  // namespace tile::detail
