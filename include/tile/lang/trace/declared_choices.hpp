// What a kernel tells the cost model: the candidates for its constants, and the typical values of its tensors.
#pragma once

#include <span>

#include "tile/data/keyword.hpp"
#include "tile/ir/build.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// A candidate may name a constant before the body first uses it, so names are looked up when the trace ends.
class DeclaredChoices {
 public:
  void add_candidate(std::span<const Keyword> keywords, bool starts_choice, SourceLocation where) {
    if (starts_choice) choices_.push_back({{}, where});
    List<Setting>& candidate = choices_.back().candidates.emplace_back();
    for (const Keyword& keyword : keywords) candidate.push_back({keyword.name, keyword.type, keyword.bits});
  }
  void set_typical_value(const Buffer& tensor, const Expr& value) { typical_[tensor] = value; }

  /// A constant with no default takes its first candidate for one.
  void add_to(Function& function) const {
    for (Parameter& parameter : function.parameters) {
      if (typical_.contains(parameter.tensor)) parameter.typical = typical_.at(parameter.tensor);
    }
    Map<std::string, const Declared*> owners;
    for (const Declared& declared : choices_) {
      // A function that chooses its constants may be called twice.
      const auto is_same = [&](const Declared& other) { return other.candidates == declared.candidates; };
      if (find_if(choices_, is_same) != &declared) continue;
      Choice& choice = function.choices.emplace_back();
      for (const List<Setting>& settings : declared.candidates) {
        Candidate& candidate = choice.emplace_back();
        for (const Setting& setting : settings) {
          owners.insert(setting.name, &declared);
          if (owners.at(setting.name) != &declared ||
              count_if(settings, [&](const Setting& other) { return other.name == setting.name; }) > 1)
            fail(declared.where, "`{}` is chosen twice. Name it in one choice, once in each candidate", setting.name);
          candidate.push_back(resolved(function, setting, declared.where));
        }
      }
    }
  }

 private:
  struct Setting {
    std::string name;
    DType type;
    Bits bits;

    bool operator==(const Setting&) const = default;
  };
  struct Declared {
    List<List<Setting>> candidates;
    SourceLocation where;
  };

  static Constant resolved(Function& function, const Setting& setting, SourceLocation where) {
    auto* constant = find_if(function.constants, [&](const Constant& c) { return c.variable->name == setting.name; });
    if (constant == function.constants.end())
      fail(where, "`{}` uses no constant `{}`. Take it out of the candidates", function.name, setting.name);
    for (const Parameter& parameter : function.parameters) {
      if (!parameter.tensor || parameter.provision == Provision::Workspace) continue;
      const auto is_shaped = [&](const Expr& extent) { return uses(extent, constant->variable); };
      if (any_of(parameter.tensor->shape, is_shaped) || any_of(parameter.tensor->strides, is_shaped)) {
        fail(where, "`{}` shapes `{}`, so the caller must choose it. Take it out of the candidates", setting.name,
             parameter.name());
      }
    }
    const DType type = constant->variable->type;
    const Bits bits = convert(setting.type, type, setting.bits);
    if (!is_float(type) && to_double(type, bits) != to_double(setting.type, setting.bits)) {
      fail(where, "`{}` is of type {}, which cannot hold {}", setting.name, name_of(type),
           to_double(setting.type, setting.bits));
    }
    if (!constant->value.defined()) constant->value = literal(type, bits);
    return {constant->variable, literal(type, bits)};
  }

  List<Declared> choices_;
  Map<Buffer, Expr> typical_;
};

}  // namespace tile::detail
