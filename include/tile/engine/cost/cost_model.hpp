// The estimated time of one specialisation on one machine, for any call.
#pragma once

#include "tile/engine/backends.hpp"
#include "tile/engine/cost/cpu_time.hpp"
#include "tile/engine/cost/gpu_time.hpp"
#include "tile/engine/cost/plan.hpp"
#include "tile/engine/cost/survey.hpp"

namespace tile::detail {

class CostModel {
 public:
  CostModel(Function specialized, const TargetMachine& machine) : function_(std::move(specialized)), machine_(machine) {
    const BackendEntry& backend = backend_for(machine.target);
    vector_bytes_ = backend.capabilities(machine.target, machine.target.pass_context()).vector_bytes;
    Optional<GpuCapabilities> gpu;
    if (backend.gpu_capabilities != nullptr) {
      gpu = backend.gpu_capabilities(machine.target, machine.target.pass_context());
      rates_ = rates_for(gpu->version);
      if (machine.processors > 0) resize(*rates_, static_cast<double>(machine.processors));
    }
    Map<Buffer, Expr> typical;
    for (const Parameter& parameter : function_.parameters) {
      if (parameter.typical.defined()) typical[parameter.tensor] = parameter.typical;
    }
    for (const Stmt& launch : function_.body)
      launches_.push_back(std::make_shared<LaunchSurvey>(*launch.as<Launch>(), gpu ? &*gpu : nullptr, typical));
    has_warpgroups_ =
        gpu && any_of(gpu->matrix_atoms, [](const MatrixAtom& atom) { return atom.scope == MmaScope::Warpgroup; });
  }

  /// Only the rates of a GPU with wgmma come from timings.
  bool is_fitted() const { return has_warpgroups_; }
  bool fits() const {
    return all_of(launches_, [](const auto& launch) { return launch->fits(); });
  }
  bool depends_on(const Variable& variable) const {
    return any_of(launches_, [&](const auto& launch) { return launch->depends_on(variable); });
  }

  /// `values` are in the order of a Call's.
  List<Workload> workloads(std::span<const Bits> values) const {
    const auto value_of = [&](const Variable& variable) {
      if (variable == function_.sm_count) return to_bits(static_cast<int64_t>(processors()));
      const size_t slot = slot_of(function_, variable);
      return slot < values.size() ? values[slot] : Bits{0};
    };
    List<Workload> all;
    for (const auto& launch : launches_) all.push_back(launch->at(value_of));
    return all;
  }

  /// The bound is that of the longest launch.
  TimeEstimate at(std::span<const Bits> values) const {
    TimeEstimate total;
    double longest = 0;
    for (const Workload& work : workloads(values)) {
      const TimeEstimate cost = rates_ ? time_on_gpu(work, *rates_) : time_on_cpu(work, vector_bytes_, processors());
      total.seconds += cost.seconds;
      if (cost.seconds > longest) longest = cost.seconds, total.bound = cost.bound;
    }
    return total;
  }

 private:
  static constexpr double usual_cores = 8;

  static void resize(GpuRates& rates, double multiprocessors) {
    rates.clustered_multiprocessors =
        std::ceil(rates.clustered_multiprocessors * multiprocessors / rates.multiprocessors);
    rates.multiprocessors = multiprocessors;
  }
  double processors() const {
    return rates_                    ? rates_->multiprocessors
           : machine_.processors > 0 ? static_cast<double>(machine_.processors)
                                     : usual_cores;
  }

  Function function_;
  TargetMachine machine_;
  int64_t vector_bytes_ = 0;
  Optional<GpuRates> rates_;
  bool has_warpgroups_ = false;
  List<std::shared_ptr<const LaunchSurvey>> launches_;
};

}  // namespace tile::detail
