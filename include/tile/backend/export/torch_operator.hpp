// An exported kernel as PyTorch sees it: which values its caller passes, which it gets back, and how its gradient is
// called. integrations/torch/operator_table.hpp says what each part means when the operator runs.
#pragma once

#include "tile/analysis/covered_tensor.hpp"
#include "tile/backend/export/export_signature.hpp"
#include "tile/ir/shape_sources.hpp"

namespace tile::detail {

class TorchOperator {
 public:
  /// One of the launcher's parameters.
  struct Slot {
    Parameter parameter;
    bool is_written = false;
    bool is_keyword = false;  // a constant that picks the specialisation
    Expr fallback{};          // a keyword's default

    bool is_input() const { return parameter.tensor && parameter.provision == Provision::Caller; }
    bool is_result() const { return parameter.provision == Provision::Output; }
    const std::string& name() const { return parameter.name(); }
  };

  explicit TorchOperator(const ExportedKernel& exported) : kernel(exported) {
    const Function& declared = kernel.declared;
    for (size_t i = 0; i < declared.parameters.size(); ++i) {
      const Parameter& parameter = declared.parameters[i];
      slots.push_back({parameter, parameter.tensor && kernel.is_written(i)});
      if (slots.back().is_result()) results.push_back(i);
      if (parameter.provision == Provision::Caller) arguments.push_back(i);
      if (parameter.provision != Provision::Workspace && kernel.has_open_shape(parameter))
        refuse(formatted("the compiler would choose the shape of `{}`. Give its constants values", parameter.name()));
    }
    if (!any_of(slots, [](const Slot& slot) { return slot.is_input(); }))
      refuse("no tensor says which device it runs on. Declare a result as a Tensor, for the caller to pass");
    for (const Variable& variable : declared.dynamic) {
      if (variable != declared.sm_count) add_number({{.scalar = variable}});
    }
    for (const size_t place : selectors_of(kernel)) {
      const Constant& constant = declared.constants[place];
      const bool has_default = constant.value.defined() && any_of(kernel.specializations, [&](const auto& one) {
                                 return one.function.constants[place].value->bits == constant.value->bits;
                               });
      add_number({{.scalar = constant.variable}, false, true, has_default ? constant.value : Expr()});
    }
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    fail(kernel.declared.location, "kernel `{}` cannot be an operator: {}", kernel.declared.name, cause);
  }

  Optional<size_t> slot_named(const std::string& name) const {
    const Slot* found = find_if(slots, [&](const Slot& slot) { return slot.name() == name; });
    if (found == slots.end()) return std::nullopt;
    return static_cast<size_t>(found - slots.begin());
  }

  /// The slot of `X`, given `dX`, `d_X` or `grad_X`.
  Optional<size_t> slot_with_gradient(const std::string& name) const {
    for (const std::string_view prefix : {"d_", "d", "grad_"}) {
      if (!name.starts_with(prefix)) continue;
      if (Optional<size_t> slot = slot_named(name.substr(prefix.size()))) return slot;
    }
    return std::nullopt;
  }

  bool mutates() const {
    return any_of(slots, [](const Slot& slot) { return slot.is_input() && slot.is_written; });
  }

  bool needs_zeros(const Slot& slot) const {
    return slot.is_result() && !kernel.overwrites && !writes_every_element(kernel.declared, slot.parameter.tensor);
  }

  const ExportedKernel& kernel;
  List<Slot> slots;
  List<size_t> arguments;  // the slots that the caller passes, in the schema's order
  List<size_t> results;

 private:
  /// The caller passes it unless an input's shape gives it.
  void add_number(const Slot& slot) {
    bool is_given = false;
    for_shape_sources(kernel.declared, slot.parameter.scalar,
                      [&](ShapeSource source) { is_given = is_given || slots[source.parameter].is_input(); });
    if (!is_given) arguments.push_back(slots.size());
    slots.push_back(slot);
  }
};

/// How an operator's gradient is called. The two are matched by their parameters' names.
struct TorchGradient {
  struct Source {
    size_t slot;  // of the operator
    bool is_gradient;
  };
  List<Source> arguments;
  List<size_t> results;  // for each, the operator's slot whose gradient it is

  TorchGradient(const TorchOperator& forward, const TorchOperator& backward) {
    const auto refuse = [&](const std::string& cause) {
      fail(backward.kernel.declared.location, "kernel `{}` cannot be the gradient of `{}`: {}",
           backward.kernel.declared.name, forward.kernel.declared.name, cause);
    };
    if (forward.mutates() || backward.mutates()) refuse("both must write only what they declare as Outputs");
    for (const size_t place : backward.arguments) {
      const TorchOperator::Slot& wanted = backward.slots[place];
      const Optional<size_t> same = forward.slot_named(wanted.name());
      const Optional<size_t> slot = same ? same : forward.slot_with_gradient(wanted.name());
      const TorchOperator::Slot* found = slot ? &forward.slots[*slot] : nullptr;
      if (found == nullptr || found->parameter.provision == Provision::Workspace || (!same && !found->is_result()) ||
          !found->parameter.tensor != !wanted.parameter.tensor) {
        refuse(formatted("nothing there stands for its `{}`. Name that like a parameter, or as dY for the Output Y",
                         wanted.name()));
      }
      arguments.push_back({*slot, !same});
    }
    if (!any_of(arguments, [](const Source& source) { return source.is_gradient; }))
      refuse("it takes no gradient. Give it a tensor dY for the Output Y");
    for (const size_t place : backward.results) {
      const Optional<size_t> slot = forward.slot_with_gradient(backward.slots[place].name());
      if (!slot || !forward.slots[*slot].is_input() || find_item(results, *slot) != results.end())
        refuse(formatted("its Output `{}` must be named dX, for an input X of its own", backward.slots[place].name()));
      results.push_back(*slot);
    }
  }
};

}  // namespace tile::detail
