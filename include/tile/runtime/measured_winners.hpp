// What this machine adds to the cost model: its number of processors, and the winners that autotune() has recorded for
// a kernel's own candidates.
#pragma once

#include <thread>

#include "tile/data/convert.hpp"
#include "tile/engine/variant_plan.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/runtime/cache_folder.hpp"
#include "tile/runtime/cpu_threads.hpp"
#include "tile/runtime/cuda_context.hpp"
#include "tile/runtime/device.hpp"
#include "tile/runtime/tuning_records.hpp"
#include "tile/support/numbers.hpp"
#include "tile/support/sha256.hpp"

namespace tile::detail {

/// A target that names its architecture may be for another machine, so it gets that architecture's usual size.
inline TargetMachine machine_for(const Target& target) {
  if (target.has_explicit_architecture()) return {target};
  TargetMachine machine{with_detected_architecture(target)};
  if (target.is_cuda()) {
    const ContextGuard guard(CudaDriver::instance().context_of(nullptr));
    machine.processors = KnownContext::current().multiprocessors();
  } else {
    machine.processors = cpu_threads() != 0 ? cpu_threads() : std::thread::hardware_concurrency();
  }
  return machine;
}

/// As tuning records name it: the GPU that runs `stream`, or the host's processor.
inline std::string device_name(const Target& target, Stream stream) {
  if (target.is_cuda()) {
    const CudaDriver& driver = CudaDriver::instance();
    const ContextGuard guard(driver.context_of(stream.handle));
    const KnownContext context = KnownContext::current();
    char name[256]{};
    driver.device_name(name, sizeof name - 1, context.device);
    const int share = context.multiprocessors();
    if (share == driver.attribute(cu::multiprocessor_count, context.device)) return name;
    return formatted("{}, {} multiprocessors", static_cast<const char*>(name), share);
  }
  const OpenFile info("/proc/cpuinfo", O_RDONLY);
  const std::string text = info.is_open() ? info.contents() : "";
  const size_t line = text.find("model name");
  const size_t start = line != std::string::npos ? text.find(": ", line) : line;
  const std::string model =
      start != std::string::npos ? text.substr(start + 2, text.find('\n', start) - start - 2) : "a processor";
  return formatted("{}, {} threads", model,
                   cpu_threads() != 0
                       ? std::to_string(cpu_threads())
                       : environment_or("OMP_NUM_THREADS", std::to_string(std::thread::hardware_concurrency())));
}

/// TILE_TUNING_RECORDS, or else the file in the cache folder.
inline std::optional<TuningRecords> default_records() {
  if (const std::string named = environment_or("TILE_TUNING_RECORDS", ""); !named.empty()) return TuningRecords(named);
  const std::optional<std::filesystem::path> folder = cache_folder();
  return folder ? std::optional(TuningRecords(*folder / "tuning-1.txt")) : std::nullopt;
}

/// The digest of records whose space is the kernel's own candidates. Their `shapes` are as spelled_call gives them.
inline std::string digest_of_candidates(const Function& traced, const OpenConstants& given, const Target& target) {
  return sha256(formatted("{}\n{}\n{}\n{}", to_script(traced), target.str(), join(given.values, " "),
                          join(given.open, " ")))
      .substr(0, 32);
}

/// As in "M=128 count=3".
inline std::string spelled_call(const Function& traced, const CallValues& call) {
  List<std::string> parts;
  for (size_t slot = 0; slot < call.size(); ++slot) {
    const Variable& variable = variable_in(traced, slot);
    if (variable && variable != traced.sm_count && is_integer(variable->type))
      parts.push_back(formatted("{}={}", variable->name, as_integer(call[slot])));
  }
  return join(parts, " ");
}

/// The value after `name=` in such a list, as `type`.
inline Optional<Bits> value_named(std::string_view list, const std::string& name, DType type) {
  for (const std::string_view part : split_text(list, " ")) {
    if (!part.starts_with(name + "=")) continue;
    int64_t integer = 0;
    double real = 0;
    const char* first = part.data() + name.size() + 1;
    const char* last = part.data() + part.size();
    if (is_float(type) && read_number(first, last, real).ptr == last)
      return convert(DType::Double, type, to_bits(real));
    if (!is_float(type) && read_number(first, last, integer).ptr == last) return to_bits(integer);
  }
  return std::nullopt;
}

/// In the order of the file. A record that is not understood is passed over.
inline List<MeasuredWinner> measured_winners(const Function& traced, const OpenConstants& given,
                                             const TargetMachine& machine) {
  const std::optional<TuningRecords> records = default_records();
  List<MeasuredWinner> winners;
  if (!records) return winners;
  const auto add = [&](const std::string& shapes, const std::string& constants) {
    MeasuredWinner winner{{}, given.defaults()};
    bool understood = true;
    const auto read = [&](const std::string& list, const Variable& variable) {
      const Optional<Bits> value = value_named(list, variable->name, variable->type);
      understood = understood && value.has_value();
      return value.value_or(0);
    };
    for (size_t slot = 0; slot < traced.parameters.size() + traced.dynamic.size(); ++slot) {
      const Variable& variable = variable_in(traced, slot);
      winner.call.push_back(
          variable && variable != traced.sm_count && is_integer(variable->type) ? read(shapes, variable) : 0);
    }
    for (size_t i = 0; i < given.open.size(); ++i) {
      if (given.open[i] != 0) winner.constants[i] = read(constants, traced.constants[i].variable);
    }
    if (understood) winners.push_back(std::move(winner));
  };
  records->for_each(digest_of_candidates(traced, given, machine.target), device_name(machine.target, {}), add);
  return winners;
}

}  // namespace tile::detail
