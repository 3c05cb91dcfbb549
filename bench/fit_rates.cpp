// Reads what `bench/run gpu --record FILE` wrote from the standard input, and prints the rates that suit it best.
#include <iostream>
#include <map>
#include <sstream>

#include "rate_fitting.hpp"
#include "tile/engine/cost/candidates.hpp"
#include "tile/tile.hpp"

namespace {
using namespace tile::detail;

/// `assignments` are NAME=VALUE, for dynamic extents and constants.
List<Workload> workloads_of(const std::string& kernel, const std::string& assignments) {
  const tile::PrimFunc found = tile::find_kernel(kernel);
  const Function& traced = function_of(found);
  std::vector<Bits> call(traced.parameters.size() + traced.dynamic.size());
  ConstantValues constants;
  for (const Constant& one : traced.constants) constants.push_back(one.value.defined() ? one.value->bits : 0);
  std::istringstream words(assignments);
  Bits value = 0;
  for (std::string name; std::getline(words >> std::ws, name, '=') >> value;) {
    for (size_t i = 0; i < constants.size(); ++i) {
      if (traced.constants[i].variable->name == name) constants[i] = value;
    }
    for (const Variable& extent : traced.dynamic) {
      if (extent->name == name) call[slot_of(traced, extent)] = value;
    }
  }
  return CostModel(specialize_constants(traced, constants), {"cuda -arch=sm_90"}).workloads(call);
}

}  // namespace

int main() try {
  std::map<std::pair<std::string, std::string>, fitting::Call> by_call;
  std::string kernel;
  std::string sizes;
  std::string constants;
  double microseconds = 0;
  while (std::getline(std::getline(std::cin >> kernel >> microseconds, sizes, '|'), constants))
    by_call[{kernel, sizes}].push_back({workloads_of(kernel, sizes + constants), microseconds * 1e-6});
  if (!std::cin.eof() || by_call.empty()) throw tile::Error("expected lines of KERNEL MICROSECONDS SIZES | CONSTANTS");
  std::vector<fitting::Call> calls;
  calls.reserve(by_call.size());
  for (const auto& entry : by_call) calls.push_back(entry.second);
  const GpuRates fitted = fitting::fit(calls, hopper_rates);
  fitting::print_errors("Before", calls, hopper_rates);
  fitting::print_errors("After", calls, fitted);
  for (const fitting::Rate& rate : fitting::fitted_rates) fmt::print(".{} = {:.4g},\n", rate.name, fitted.*rate.value);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
