// The arguments that are made up for a kernel when the caller gives only keywords.
#pragma once

#include "tile/check/host_data.hpp"
#include "tile/engine/module.hpp"
#include "tile/ir/address_space.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

/// Seeded random arguments for a kernel.
class RandomCall {
 public:
  RandomCall(const Function& traced, const Arguments& keywords) {
    Arguments constants = Arguments::of(step_limit(keywords.step_limit()));
    for (const Keyword& keyword : keywords.keywords()) {
      if (!take(traced, keyword)) constants.add(keyword);
    }
    function_ = specialized(traced, resolve_constants(traced, constants));
    if (!address_spaces_in(function_.body).empty())
      fail(function_.location, "`{}` uses tensor_at, and tile cannot make up addresses for it. Give its arguments",
           function_.name);
    choose_extents();
    data_.arguments() = constants;
    for (const Parameter& parameter : function_.parameters)
      parameter.tensor ? add_tensor(parameter.tensor) : add_scalar(parameter.scalar);
  }

  const Function& function() const { return function_; }
  const Arguments& arguments() const { return data_.arguments(); }

 private:
  bool take(const Function& traced, const Keyword& keyword) {
    List<Variable> run_time = traced.dynamic;
    for (const Parameter& parameter : traced.parameters) run_time.push_back(parameter.scalar);
    auto* found = find_if(run_time, [&](const Variable& v) { return v && v->name == keyword.name; });
    if (found != run_time.end()) values_[*found] = exactly_as(traced, *found, keyword.type, keyword.bits);
    return found != run_time.end();
  }

  int64_t value_of(const Expr& value) const {
    return as_integer(evaluate(
        value, [&](const Variable& variable) { return values_.contains(variable) ? values_.at(variable) : 0; }));
  }

  /// A tensor's first dynamic axis of several is small, like a batch. The others leave a ragged last tile.
  void choose_extents() {
    for (const Parameter& parameter : function_.parameters) {
      const Exprs shape = parameter.tensor ? parameter.tensor->shape : Exprs();
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis]->variable) values_.insert(shape[axis]->variable, axis == 0 && shape.size() > 2 ? 2 : 144);
      }
    }
    for (const Parameter& parameter : function_.parameters) {
      int64_t span = 1;
      for (size_t axis = parameter.tensor ? parameter.tensor->strides.size() : 0; axis-- > 0;) {
        const Expr& stride = parameter.tensor->strides[axis];
        if (stride->variable) values_.insert(stride->variable, span);
        span = std::max(span, value_of(stride) * value_of(parameter.tensor->shape[axis]));
      }
    }
  }

  /// Integers are small and not negative, since kernels often use them as indices or counts.
  double draw(DType type) {
    return is_float(type) ? random_.normal() : static_cast<double>(random_.between(0, type == DType::Bool ? 1 : 7));
  }

  void add_tensor(const Buffer& tensor) {
    Dims shape;
    Dims strides;
    for (const Expr& extent : tensor->shape) shape.push_back(value_of(extent));
    for (const Expr& stride : tensor->strides) strides.push_back(value_of(stride));
    data_.add_tensor(declared_type(*tensor), shape, strides, [&] { return draw(tensor->type); });
  }

  void add_scalar(const Variable& scalar) {
    double drawn = draw(scalar->type) + (is_integer(scalar->type) ? 1 : 0);
    if (scalar->type == held_as(DType::Int4)) drawn = std::min(drawn, 7.0);
    values_.insert(scalar, convert(DType::Double, scalar->type, to_bits(drawn)));
    const Bits bits = values_.at(scalar);
    if (is_float(scalar->type)) {
      data_.arguments().add(to_double(scalar->type, bits));
    } else {
      is_signed(scalar->type) ? data_.arguments().add(as_integer(bits)) : data_.arguments().add(bits);
    }
  }

  Function function_;
  Map<Variable, Bits> values_;
  Random random_{1};
  HostData data_;
};

}  // namespace tile::detail
