// Where in a call's tensors a constant or a dynamic extent finds its value.
#pragma once

#include "tile/data/arguments.hpp"
#include "tile/ir/function.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail {

/// An extent or stride of a tensor parameter that is one variable alone, and so gives it its value.
struct ShapeSource {
  size_t parameter;
  size_t axis;
  bool is_stride;

  int64_t value(const Arguments& arguments) const {
    const View& view = *arguments.positional()[parameter].tensor;
    return (is_stride ? view.strides() : view.shape())[axis];
  }
  bool is_given(const Arguments& arguments) const {
    return !arguments.positional().empty() && arguments.positional()[parameter].tensor;
  }
  /// A stride means nothing on an axis with no second element.
  bool is_binding(const Arguments& arguments) const {
    if (!is_given(arguments)) return false;
    return !is_stride || arguments.positional()[parameter].tensor->shape()[axis] > 1;
  }
  std::string describe(const Function& function) const {
    return formatted("{} {} of `{}`", is_stride ? "stride" : "extent", axis, function.parameters[parameter].name());
  }
};

inline void for_shape_sources(const Function& function, const Variable& variable,
                              FunctionRef<void(ShapeSource)> visit) {
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    const Buffer& tensor = function.parameters[i].tensor;
    for (size_t axis = 0; tensor && axis < tensor->shape.size(); ++axis) {
      if (tensor->shape[axis]->variable == variable) visit({i, axis, false});
      if (!tensor->strides.empty() && tensor->strides[axis]->variable == variable) visit({i, axis, true});
    }
  }
}

/// The first source of `variable`, after checking that the others agree with it.
inline Optional<ShapeSource> agreed_source(const Function& function, const Variable& variable,
                                           const Arguments& arguments) {
  Optional<ShapeSource> first;
  for_shape_sources(function, variable, [&](ShapeSource source) {
    const auto weight = [&](const ShapeSource& one) {
      return std::pair(one.is_binding(arguments), one.is_given(arguments));
    };
    if (!first || weight(source) > weight(*first)) first = source;
    if (!source.is_binding(arguments) || source.value(arguments) == first->value(arguments)) return;
    fail({}, "kernel `{}`: {} says that `{}` is {}, but {} says {}. Pass tensors that agree", function.name,
         first->describe(function), variable->name, first->value(arguments), source.describe(function),
         source.value(arguments));
  });
  return first;
}

/// `arguments` with a mark in the place of each Output and Workspace that they leave out. A call leaves out all of a
/// kind or none, and where the counts allow either, the Workspaces.
inline Arguments with_every_place(const Function& function, const Arguments& arguments) {
  for (const auto& [outputs, workspaces] : {std::pair{false, true}, {true, true}, {true, false}}) {
    List<Argument> places;
    size_t taken = 0;
    for (const Parameter& parameter : function.parameters) {
      const bool left_out = parameter.provision == Provision::Output
                                ? outputs
                                : parameter.provision == Provision::Workspace && workspaces;
      places.push_back(left_out || taken >= arguments.positional().size() ? Argument{.tensor = {}, .left_out = true}
                                                                          : arguments.positional()[taken]);
      taken += left_out ? 0 : 1;
    }
    if (taken == arguments.positional().size()) return arguments.with_positional(places);
  }
  return arguments;
}

}  // namespace tile::detail
