// A call on copies of the tensors that it writes, so that it can be made many times and its results compared.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/check/host_data.hpp"
#include "tile/ir/address_space.hpp"
#include "tile/runtime/cuda_driver.hpp"
#include "tile/runtime/device.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/list.hpp"

namespace tile::detail {

/// What one run left in a tensor, on the host.
struct Snapshot {
  std::string name;
  View view;  // its memory is `bytes`
  List<std::byte> bytes;
};
using Snapshots = List<Snapshot>;

/// Where the two differ by more than another order of sums explains, or "".
inline std::string difference_between(const Snapshots& expected, const Snapshots& actual) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const View& view = expected[i].view;
    if (i >= actual.size() || expected[i].bytes.size() != actual[i].bytes.size())
      return formatted("`{}` has another shape", expected[i].name);
    if (expected[i].bytes == actual[i].bytes) continue;
    const DType type = view.dtype();
    if (!is_float(type)) return formatted("`{}` differs", expected[i].name);
    const auto at = [&](const Snapshot& side, int64_t element) {
      return to_double(type, read_element(type, side.bytes.data(), element));
    };
    double squares = 0;
    for_each_element(view, [&](int64_t element) {
      const double value = at(expected[i], element);
      squares += std::isfinite(value) ? value * value : 0;
    });
    // Tiles of another size may round intermediate results to 16 bits at other points.
    const double tolerance = type == DType::Double  ? 1e-9
                             : type == DType::Float ? 1e-3
                                                    : 4 * reordering_tolerance(type);
    const double typical = std::sqrt(squares / static_cast<double>(view.size()));
    std::string found;
    for_each_element(view, [&](int64_t element) {
      const double wanted = at(expected[i], element);
      const double got = at(actual[i], element);
      const bool close = std::isfinite(wanted) && std::abs(got - wanted) <= tolerance * (std::abs(wanted) + typical);
      if (!close && got != wanted && !(std::isnan(got) && std::isnan(wanted)) && found.empty())
        found = formatted("element {} of `{}` is {} instead of {}", element, expected[i].name, got, wanted);
    });
    if (!found.empty()) return found;
  }
  return "";
}

class ScratchCall {
 public:
  /// Outputs and Workspaces that `arguments` leave out are allocated once.
  ScratchCall(const Function& function, const Arguments& arguments, Device device)
      : function_(function), device_(device), written_(written_parameters(function)) {
    refuse_stores_by_address(function, "tuning");
    completed_ = complete_call(function, arguments, [&](Provision, size_t bytes) {
      return Provided{allocate_on(device, bytes), device.ordinal};
    });
    bind_call(function, written_, completed_.arguments);
    device.is_cuda() ? expect_memory_on(device.ordinal, function, completed_.arguments)
                     : expect_host_memory(function, completed_.arguments);
    const BufferSet read = effects_of(function.body).read;
    const auto is_input = [&](size_t i) {
      const bool is_scratch =
          function.parameters[i].provision == Provision::Workspace && completed_.arguments.positional()[i].provided;
      return read.contains(function.parameters[i].tensor) && !is_scratch;
    };
    const List<Stretch> stretches = stretches_of(completed_.arguments);
    size_t next = 0;
    arguments_ = relocated(completed_.arguments, [&](std::span<std::byte> original) {
      const List<size_t>& tensors = stretches[next++].tensors;
      if (!any_of(tensors, [&](size_t i) { return written_[i]; })) return original.data();
      const size_t misalignment = reinterpret_cast<uintptr_t>(original.data()) % 16;
      std::byte* copy =
          static_cast<std::byte*>(memory_.emplace_back(allocate_on(device, original.size() + misalignment)).get()) +
          misalignment;
      copy_between(copy, device, original.data(), device, original.size());
      if (any_of(tensors, is_input)) updated_.push_back({copy, original});
      return copy;
    });
  }

  const Arguments& arguments() const { return arguments_; }

  /// Whether the kernel reads memory that it also writes.
  bool depends_on_earlier_calls() const { return !updated_.empty(); }

  /// Gives that memory the caller's values again; on a GPU, in the order of the call's stream.
  void restore() const {
    for (const auto& [copy, original] : updated_) {
      if (original.empty()) continue;
      if (device_.is_cuda()) {
        const CudaDriver& driver = CudaDriver::instance();
        const ContextGuard guard(driver.context_of(arguments_.stream().handle));
        driver.copy_async(copy, original.data(), original.size(), arguments_.stream().handle);
      } else {
        std::copy(original.begin(), original.end(), copy);
      }
    }
  }

  Snapshots results() const {
    Snapshots all;
    for (size_t i = 0; i < written_.size(); ++i) {
      if (!written_[i] || function_.parameters[i].provision == Provision::Workspace) continue;
      const View& view = arguments_.positional()[i].tensor.value();
      List<std::byte> bytes(static_cast<size_t>(view.span_bytes()));
      copy_between(bytes.data(), Device::host(), view.data(), device_, bytes.size());
      all.push_back({function_.parameters[i].name(), view, std::move(bytes)});
    }
    return all;
  }

 private:
  const Function& function_;
  Device device_;
  List<bool> written_;
  CompletedCall completed_;
  List<std::shared_ptr<void>> memory_;
  List<std::pair<std::byte*, std::span<std::byte>>> updated_;  // a copy, and its original
  Arguments arguments_;
};

}  // namespace tile::detail
