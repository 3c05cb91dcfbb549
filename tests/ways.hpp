// Every way to run a kernel, behind one function that takes host memory.
#pragma once

#include <tile/tile.hpp>

#include "tile/support/function_ref.hpp"

namespace tile::testing {

struct Way {
  enum Kind : uint8_t { Interpreter, Simulator, Compiled };
  Kind kind;
  Target target{};
  bool also_built = false;  // a simulated kernel must also get through NVRTC

  std::string name() const {
    return kind == Interpreter ? "the interpreter"
                               : (kind == Simulator ? "simulated " : "") + target.str() +
                                     (target.pass_context().allow_wgmma ? "" : " without wgmma");
  }
  bool is_c() const { return kind == Compiled && !target.is_cuda(); }
  bool is_gpu() const { return kind == Compiled && target.is_cuda(); }
};

/// The interpreter, C, and simulated sm_80, sm_90 and sm_120.
std::vector<Way> host_ways();
/// Simulated sm_75 and sm_90, each also built by NVRTC.
std::vector<Way> nvrtc_ways();
/// The GPU's own code; that without wgmma, which is what later GPUs run; and that for sm_80 and sm_75 where the GPU is
/// newer, loaded as PTX.
std::vector<Way> gpu_ways();

Outputs run_function(const Way& way, const detail::Function& specialized, const Arguments& arguments);

/// Building is the work of the C compiler, or of NVRTC and the driver.
enum class RunPhase : uint8_t { Lowering, Building, Running };
/// Told of each phase as it starts.
using PhaseWatcher = detail::FunctionRef<void(const Way&, RunPhase)>;

/// Like run_function for a call that leaves out no argument, but builds only the variant that the call needs.
void run_in_phases(const Way& way, const detail::Function& specialized, const Arguments& arguments, PhaseWatcher enter);

template <class... Args>
Outputs run(const Way& way, const PrimFunc& kernel, Args&&... args) {
  const Arguments arguments = Arguments::of(args...);
  return run_function(way, detail::ir_of(Module(kernel, arguments)), arguments);
}

}  // namespace tile::testing
