// Every way to run a kernel, behind one function that takes host memory.
#pragma once

#include <tile/tile.hpp>

namespace tile::testing {

struct Way {
  enum Kind : uint8_t { Interpreter, Simulator, Compiled };
  Kind kind;
  Target target{};
  bool also_built = false;  // a simulated kernel must also get through NVRTC

  std::string name() const {
    return kind == Interpreter ? "the interpreter" : (kind == Simulator ? "simulated " : "") + target.str();
  }
  bool is_c() const { return kind == Compiled && !target.is_cuda(); }
  bool is_gpu() const { return kind == Compiled && target.is_cuda(); }
};

/// The interpreter, C, and simulated sm_80 and sm_90.
std::vector<Way> host_ways();
/// Simulated sm_75 and sm_90, each also built by NVRTC.
std::vector<Way> nvrtc_ways();
/// The GPU's own code, and that for sm_80 and sm_75 where the GPU is newer, loaded as PTX.
std::vector<Way> gpu_ways();

Outputs run_function(const Way& way, const detail::Function& specialized, const Arguments& arguments);

template <class... Args>
Outputs run(const Way& way, const PrimFunc& kernel, Args&&... args) {
  const Arguments arguments = Arguments::of(args...);
  return run_function(way, detail::ir_of(Module(kernel, arguments)), arguments);
}

}  // namespace tile::testing
