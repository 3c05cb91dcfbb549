// What the options say of each kernel of an export: its constants, its gradient, and whether it overwrites its outputs.
#pragma once

#include <vector>

#include "tile/backend/export/export_signature.hpp"
#include "tile/driver/request.hpp"
#include "tile/engine/module.hpp"
#include "tile/engine/variant_plan.hpp"

namespace tile::detail {

class ExportChoices {
 public:
  ExportChoices(const DriverRequest& request, const std::vector<PrimFunc>& chosen) : request_(request) {
    for (const PrimFunc& kernel : chosen) kernels_.push_back({function_of(kernel)});
    name_symbols();
    for (const std::string& name : request.options.overwrites)
      kernels_[place_of(name, "--overwrites")].overwrites = true;
    for (const auto& [name, gradient] : request.gradients) {
      const size_t place = place_of(gradient, "--gradient");
      ExportedKernel& kernel = kernels_[place_of(name, "--gradient")];
      if (kernel.gradient || forward_of(place) != nullptr)
        fail({}, "--gradient {}={}: one of them is paired already", printable(name), printable(gradient));
      kernel.gradient = place;
    }
    for (const ConstantChoice& choice : request.choices) check_names(choice);
    for (size_t place = 0; place < kernels_.size(); ++place) specialize_all(kernels_[place], combinations_for(place));
  }

  const List<ExportedKernel>& kernels() const { return kernels_; }

 private:
  static bool has_constant(const ExportedKernel& kernel, const std::string& name) {
    return any_of(kernel.declared.constants, [&](const Constant& constant) { return constant.variable->name == name; });
  }

  size_t place_of(const std::string& name, const char* option) const {
    const auto* found = find_if(kernels_, [&](const ExportedKernel& kernel) { return kernel.declared.name == name; });
    if (found == kernels_.end()) {
      fail({}, "{}: no exported kernel is named `{}`. They are {}", option, printable(name),
           join(kernels_, ", ", [](const ExportedKernel& kernel) { return printable(kernel.declared.name); }));
    }
    return static_cast<size_t>(found - kernels_.begin());
  }

  const ExportedKernel* forward_of(size_t gradient) const {
    const auto* found =
        find_if(kernels_, [&](const ExportedKernel& one) { return one.gradient && *one.gradient == gradient; });
    return found == kernels_.end() ? nullptr : found;
  }

  void name_symbols() {
    for (ExportedKernel& kernel : kernels_) {
      const std::string& name = kernel.declared.name;
      const auto holders = [&](const std::string& symbol, const auto& spell) {
        return count_if(kernels_, [&](const ExportedKernel& other) { return spell(other.declared.name) == symbol; });
      };
      if (holders(exported_identifier(name), exported_identifier) > 1)
        fail({}, "two kernels would both be `{}` in C. Rename one, or choose with --kernel", exported_identifier(name));
      kernel.has_short_name =
          holders(to_identifier(name), to_identifier) == 1 && holders(to_identifier(name), exported_identifier) == 0;
    }
  }

  /// The kernel of `softmax.N=64`, or nothing for a setting of all. A constant's own name may have a dot, too.
  std::string scope_of(const ConstantChoice& choice) const {
    const std::string& name = choice.at(0).at(0).name;
    const size_t dot = name.rfind('.');
    const auto has_it = [&](const ExportedKernel& kernel) { return has_constant(kernel, name); };
    return dot == std::string::npos || any_of(kernels_, has_it) ? "" : name.substr(0, dot);
  }

  static ConstantSettings without_scope(ConstantSettings settings, const std::string& scope) {
    for (ConstantSetting& setting : settings) {
      if (!scope.empty() && setting.name.starts_with(scope + ".")) setting.name.erase(0, scope.size() + 1);
    }
    return settings;
  }

  void check_names(const ConstantChoice& choice) const {
    const std::string scope = scope_of(choice);
    for (const ConstantSetting& setting : without_scope(choice.at(0), scope)) {
      const auto has_it = [&](const ExportedKernel& kernel) { return has_constant(kernel, setting.name); };
      if (scope.empty() && !any_of(kernels_, has_it))
        fail({}, "--const {}: no exported kernel has such a constant", printable(setting.name));
      if (!scope.empty() && !has_it(kernels_[place_of(scope, "--const")]))
        fail({}, "--const: kernel `{}` has no constant `{}`", printable(scope), printable(setting.name));
    }
  }

  /// A kernel's own settings come before those of the kernel whose gradient it is, and those before the common ones.
  List<ConstantSettings> combinations_for(size_t place) const {
    constexpr size_t most = 1024;
    const ExportedKernel& kernel = kernels_[place];
    List<std::string> scopes{kernel.declared.name};
    if (const ExportedKernel* forward = forward_of(place)) scopes.push_back(forward->declared.name);
    scopes.emplace_back();
    List<ConstantSettings> combinations(1);
    for (const std::string& scope : scopes) {
      const ConstantSettings settled = combinations[0];
      const auto is_open = [&](const ConstantSetting& setting) {
        return has_constant(kernel, setting.name) &&
               !any_of(settled, [&](const ConstantSetting& earlier) { return earlier.name == setting.name; });
      };
      for (const ConstantChoice& choice : request_.choices) {
        if (scope_of(choice) != scope || !any_of(without_scope(choice[0], scope), is_open)) continue;
        if (combinations.size() * choice.size() > most)
          fail({}, "the values of --const make more than {} combinations. Give fewer", most);
        List<ConstantSettings> longer;
        for (const ConstantSettings& alternative : choice) {
          for (ConstantSettings combination : combinations) {
            for (const ConstantSetting& setting : without_scope(alternative, scope)) {
              if (is_open(setting)) combination.push_back(setting);
            }
            longer.push_back(std::move(combination));
          }
        }
        combinations = std::move(longer);
      }
    }
    return combinations;
  }

  static void specialize_all(ExportedKernel& kernel, const List<ConstantSettings>& combinations) {
    List<List<Bits>> seen;
    for (const ConstantSettings& settings : combinations) {
      Arguments keywords;
      for (const ConstantSetting& setting : settings) keywords.add(setting.keyword());
      const OpenConstants given = open_constants(kernel.declared, keywords);
      const List<Bits> values = given.defaults();
      if (find_item(seen, values) != seen.end()) continue;
      seen.push_back(values);
      kernel.specializations.push_back({specialized(kernel.declared, values)});
      for (size_t i = 0; i < given.open.size(); ++i) {
        if (given.open[i] != 0) kernel.specializations.back().open.push_back(i);
      }
    }
  }

  const DriverRequest& request_;
  List<ExportedKernel> kernels_;
};

}  // namespace tile::detail
