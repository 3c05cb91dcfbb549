// The C target beside OpenBLAS, memcpy and PyTorch.
#include "cpu.hpp"

namespace bench {

void cpu() {
  const tile::Target target = cpu_target();
  for (const auto part : {cpu_matmul, cpu_bandwidth, cpu_beside_pytorch}) {
    try {
      part(target);
    } catch (const Unavailable& missing) {
      fmt::print("skipped: {}\n", missing.what());
    }
  }
  tile::set_cpu_threads(0);
}

}  // namespace bench
