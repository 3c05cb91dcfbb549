// Checks a call's arguments against a kernel's parameters, finds the constants in them, and provides its Outputs.
#pragma once

#include <algorithm>
#include <cstring>
#include <new>

#include "tile/data/packed_order.hpp"
#include "tile/ir/argument_overlap.hpp"
#include "tile/ir/binding.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/ir/shape_sources.hpp"
#include "tile/ir/visit.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

/// The IR knows a PackedTensor only by its shape.
inline std::string packing_hint(const Buffer& tensor) {
  const Exprs& shape = tensor->shape;
  const int64_t group = std::max<int64_t>(4 / bytes_of(tensor->type), 1);
  if (shape.size() != 4 || !is_literal(shape[2], packed_lines) || !is_literal(shape[3], group)) return "";
  return formatted(
      ". A PackedTensor of [N, K] takes what pack_weights() gives: [ceildiv(N, {0}), ceildiv(K, {1}), {0}, {1}]",
      packed_lines, group);
}

inline void check_argument_kinds(const Function& function, const Arguments& arguments) {
  if (arguments.positional().size() != function.parameters.size()) {
    fail({}, "kernel `{}` takes {} arguments ({}), but the call passes {}", function.name, function.parameters.size(),
         join(function.parameters, ", ", [](const Parameter& p) { return p.name(); }), arguments.positional().size());
  }
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    const Buffer& tensor = function.parameters[i].tensor;
    const std::optional<View>& view = arguments.positional()[i].tensor;
    const auto refuse = [&](const auto& wanted, const auto& given) {
      fail({}, "kernel `{}`: argument `{}` must be {}, but is {}", function.name, function.parameters[i].name(), wanted,
           given);
    };
    if (!tensor && view) refuse("a scalar", "a tensor");
    if (!tensor || arguments.positional()[i].left_out) continue;
    if (!view) return refuse("a tensor", "a scalar");
    if (view->dtype() != declared_type(*tensor)) refuse(name_of(declared_type(*tensor)), name_of(view->dtype()));
    if (view->shape().size() != tensor->shape.size()) {
      refuse(formatted("of rank {}", tensor->shape.size()),
             formatted("of shape [{}]{}", join(view->shape(), ", "), packing_hint(tensor)));
    }
  }
}

TILE_API Bits exactly_as(const Function& function, const Variable& variable, DType type, Bits bits) {
  const Bits converted = convert(type, variable->type, bits);
  const bool kept =
      convert(variable->type, type, converted) == bits && to_double(variable->type, converted) == to_double(type, bits);
  if (!is_float(variable->type) && !kept) {
    // The variable may be wider than the type that the user declared.
    for (const Requirement& one : function.requirements) {
      if (one.bounds_type && uses(one.condition, variable))
        fail({}, "kernel `{}`: {}, not {}", function.name, one.reason, to_double(type, bits));
    }
    fail({}, "kernel `{}`: `{}` is of type {}, which cannot hold {}", function.name, variable->name,
         name_of(variable->type), to_double(type, bits));
  }
  return converted;
}

inline void check_keyword_names(const Function& function, const Arguments& arguments) {
  for (const Keyword& keyword : arguments.keywords()) {
    const std::string_view name = keyword.name;
    if (count_if(arguments.keywords(), [&](const Keyword& k) { return k.name == name; }) > 1) {
      fail({}, "kernel `{}`: the keyword `{}` is given twice. Keep one", function.name, name);
    }
    const auto& constants = function.constants;
    if (any_of(constants, [&](const Constant& c) { return c.variable->name == name; })) continue;
    fail({}, "kernel `{}` has no constant `{}`. The valid keywords are: {}", function.name, name,
         constants.empty() ? "none" : join(constants, ", ", [](const Constant& c) { return c.variable->name; }));
  }
}

inline std::optional<Bits> keyword_value(const Function& function, const Variable& variable,
                                         const Arguments& arguments) {
  for (const Keyword& keyword : arguments.keywords()) {
    if (variable->name == keyword.name) return exactly_as(function, variable, keyword.type, keyword.bits);
  }
  return std::nullopt;
}

inline Bits resolve_constant(const Function& function, const Constant& constant, const Arguments& arguments) {
  const Variable& variable = constant.variable;
  const std::optional<Bits> keyword = keyword_value(function, variable, arguments);
  const Optional<ShapeSource> source = agreed_source(function, variable, arguments);
  if (source && source->is_given(arguments)) {
    if (keyword && as_integer(*keyword) != source->value(arguments)) {
      fail({}, "kernel `{}`: the keyword `{} = {}` contradicts {}, which is {}. Leave the keyword out", function.name,
           variable->name, as_integer(*keyword), source->describe(function), source->value(arguments));
    }
    return to_bits(source->value(arguments));
  }
  if (keyword) return *keyword;
  if (constant.value.defined()) return constant.value->bits;
  fail(function.location,
       "Cannot find value for constexpr variable `{0}` of kernel `{1}`. Pass it as a keyword (`{0} = value`, or "
       "`--const {0}=value` on the command line){2}",
       variable->name, function.name,
       source ? formatted(", or pass the tensor `{}`", function.parameters[source->parameter].name()) : "");
}

inline CallValues placed_constant_values(const Function& function, const Arguments& placed) {
  if (!placed.positional().empty()) check_argument_kinds(function, placed);
  check_keyword_names(function, placed);
  CallValues values;
  for (const Constant& constant : function.constants) values.push_back(resolve_constant(function, constant, placed));
  return values;
}

TILE_API CallValues constant_values(const Function& function, const Arguments& arguments) {
  if (arguments.positional().empty() || arguments.positional().size() == function.parameters.size())
    return placed_constant_values(function, arguments);
  return placed_constant_values(function, with_every_place(function, arguments));
}

inline Dims shape_to_provide(const Function& function, const Buffer& tensor, const Arguments& placed) {
  Dims shape;
  for (const Expr& extent : tensor->shape) {
    shape.push_back(as_integer(evaluate(extent, [&](const Variable& variable) {
      const Optional<ShapeSource> source = agreed_source(function, variable, placed);
      if (source && source->is_given(placed)) return to_bits(source->value(placed));
      fail({}, "kernel `{}` cannot allocate `{}`, since no argument gives `{}`. Pass that tensor", function.name,
           tensor->name, variable->name);
    })));
  }
  return shape;
}

TILE_API CompletedCall complete_call(const Function& function, const Arguments& arguments, Provider provide) {
  if (arguments.positional().size() == function.parameters.size()) return {arguments};
  const Arguments placed = with_every_place(function, arguments);
  check_argument_kinds(function, placed);
  CompletedCall completed;
  List<Argument> all(placed.positional().begin(), placed.positional().end());
  for (size_t i = 0; i < all.size(); ++i) {
    if (!all[i].left_out) continue;
    const Parameter& parameter = function.parameters[i];
    const DType type = declared_type(*parameter.tensor);
    const Dims shape = shape_to_provide(function, parameter.tensor, placed);
    const View empty(static_cast<void*>(nullptr), type, shape);
    if (empty.size() > INT64_MAX / 8)
      fail({}, "kernel `{}`: `{}` is too large to allocate", function.name, parameter.name());
    const Provided provided = provide(parameter.provision, static_cast<size_t>(empty.span_bytes()));
    all[i] = {View(provided.memory.get(), type, shape)};
    all[i].provided = true;
    if (parameter.provision == Provision::Workspace) {
      completed.workspaces.push_back(provided.memory);
    } else {
      add_output(completed.outputs, parameter.name(), *all[i].tensor, provided.device, provided.memory);
    }
  }
  completed.arguments = arguments.with_positional(all);
  return completed;
}

TILE_API Provided provide_on_host(Provision provision, size_t bytes) {
  static constexpr std::align_val_t alignment{64};
  void* memory = std::memset(::operator new(bytes + 1, alignment), provision == Provision::Output ? 0 : 0xff, bytes);
  return {{memory, [](void* allocated) { ::operator delete(allocated, alignment); }}};
}

TILE_API List<bool> written_parameters(const Function& function) {
  BufferSet written;
  for_accesses(function.body, [&](const Access& access, Use use) {
    if (is_write(use)) written.insert(access.buffer);
  });
  List<bool> flags;
  flags.reserve(function.parameters.size());
  for (const Parameter& parameter : function.parameters) flags.push_back(written.contains(parameter.tensor));
  return flags;
}

/// What to tell the caller of a tensor that should have been contiguous.
inline std::string remedy_for_strides(const Buffer& tensor, const View& view) {
  const size_t rank = view.shape().size();
  if (rank < 2 || view.strides()[0] != 1) return "is not contiguous. Declare the parameter as a StridedTensor";
  std::string strides = "1";
  for (size_t axis = 1; axis < rank; ++axis) strides += formatted(", {}_stride{}", tensor->name, axis);
  return formatted(
      "is not contiguous and row-major, but column-major. Declare the parameter as a StridedTensor with Strides<{}>, "
      "of Dyn strides, or pass its transpose",
      strides);
}

inline void check_tensor(const Function& function, const Call& call, const Buffer& tensor, const View& view,
                         bool written) {
  const auto refuse = [&](const std::string& cause) {
    fail({}, "kernel `{}`: argument `{}` {}", function.name, tensor->name, cause);
  };
  for (size_t axis = 0; axis < tensor->shape.size(); ++axis) {
    const int64_t extent = evaluate_in(function, call, tensor->shape[axis]);
    if (view.shape()[axis] != extent) {
      refuse(formatted("has extent {} on axis {}, but the kernel needs {}{}", view.shape()[axis], axis, extent,
                       packing_hint(tensor)));
    }
    if (tensor->strides.empty()) continue;
    const int64_t stride = view.strides()[axis];
    if (stride < 0)
      refuse(formatted("has a negative stride on axis {}. Reverse the index in the kernel instead", axis));
    if (extent <= 1 || view.size() == 0) continue;
    const int64_t needed = evaluate_in(function, call, tensor->strides[axis]);
    if (stride != needed) refuse(formatted("has stride {} on axis {}, but the kernel needs {}", stride, axis, needed));
    if (written && stride == 0)
      refuse(formatted("is written, but its stride 0 on axis {} makes elements coincide", axis));
  }
  if (tensor->strides.empty() && !is_contiguous(view)) refuse(remedy_for_strides(tensor, view));
  if (view.size() == 0) return;
  if (view.data() == nullptr) refuse("is a null pointer");
  double span = 0;
  for (size_t axis = 0; axis < tensor->shape.size(); ++axis)
    span += static_cast<double>(view.shape()[axis] - 1) * static_cast<double>(view.strides()[axis]);
  if (span > static_cast<double>(span_limit)) refuse("spans more than 2^56 elements. Check its extents and strides");
  if (reinterpret_cast<Bits>(view.data()) % to_bits(bytes_of(tensor->type)) != 0)
    refuse("is not aligned to its element size");
  if (written && !view.writable()) refuse("is written by the kernel, but points to const. Pass writable memory");
}

TILE_API Call bind_call(const Function& function, const List<bool>& written, const Arguments& arguments) {
  check_argument_kinds(function, arguments);
  check_keyword_names(function, arguments);
  for (const Constant& constant : function.constants) {
    if (keyword_value(function, constant.variable, arguments).value_or(constant.value->bits) == constant.value->bits)
      continue;
    fail({}, "kernel `{}` was compiled with {} = {}. Compile it again for another value, or use jit()", function.name,
         constant.variable->name, to_script(constant.value));
  }

  Call call;
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    const Argument& argument = arguments.positional()[i];
    call.values.push_back(
        argument.tensor ? reinterpret_cast<Bits>(argument.tensor->data())
                        : exactly_as(function, function.parameters[i].scalar, argument.scalar_type, argument.scalar));
  }
  for (const Variable& variable : function.dynamic) {
    call.values.push_back(to_bits(variable == function.sm_count
                                      ? checked_sm_count
                                      : agreed_source(function, variable, arguments).value().value(arguments)));
    if (as_integer(call.values.back()) > dynamic_limit)
      fail({}, "kernel `{}`: `{}` is above 2^48. Check the tensors' extents and strides", function.name,
           variable->name);
  }
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    const std::optional<View>& view = arguments.positional()[i].tensor;
    if (view) check_tensor(function, call, function.parameters[i].tensor, *view, written[i]);
  }
  check_no_overlap(function, written, arguments, OverlapCheck::Quick);
  for (const Requirement& requirement : function.requirements) {
    if (evaluate_in(function, call, requirement.condition) != 0) continue;
    if (!requirement.reason.empty()) fail(requirement.location, "{}", requirement.reason);
    fail(requirement.location, "this call of `{}` breaks require({})", function.name, to_script(requirement.condition));
  }
  return call;
}

[[noreturn]] inline void refuse_foreign_device(const Function& function, size_t parameter) {
  fail({}, "kernel `{}`: argument `{}` is a DLTensor on a device that is neither the host nor CUDA's. Copy it to one",
       function.name, function.parameters[parameter].name());
}

TILE_API void expect_host_memory(const Function& function, const Arguments& arguments) {
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    const std::optional<View>& view = arguments.positional()[i].tensor;
    if (!view || device_of(*view) == unknown_device) continue;
    if (device_of(*view) == foreign_device) refuse_foreign_device(function, i);
    fail({},
         "kernel `{}`: argument `{}` is on a GPU, but this call runs on the host. Pass its to_host(), or another copy "
         "on the host",
         function.name, function.parameters[i].name());
  }
}

TILE_API void expect_memory_on(int ordinal, const Function& function, const Arguments& arguments) {
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    const std::optional<View>& view = arguments.positional()[i].tensor;
    if (!view || device_of(*view) == unknown_device || device_of(*view) == ordinal) continue;
    if (device_of(*view) == foreign_device) refuse_foreign_device(function, i);
    fail({},
         "kernel `{0}`: argument `{1}` is on GPU {2}, but this call runs on GPU {3}. Pass a stream of GPU {2}, or a "
         "copy "
         "on GPU {3}. With peer access, pass a plain View",
         function.name, function.parameters[i].name(), device_of(*view), ordinal);
  }
}

TILE_API Call bind_checked_call(const Function& function, const Arguments& arguments) {
  const List<bool> written = written_parameters(function);
  Call call = bind_call(function, written, arguments);
  expect_host_memory(function, arguments);
  check_no_overlap(function, written, arguments, OverlapCheck::Exhaustive);
  return call;
}

TILE_API size_t place_in_call(const Function& function, const Variable& variable) {
  for (size_t i = 0; i < function.dynamic.size(); ++i) {
    if (function.dynamic[i] == variable) return function.parameters.size() + i;
  }
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    if (function.parameters[i].scalar == variable) return i;
  }
  internal_error("the host evaluates only parameters and dynamic extents, and not `{}`", variable->name);
}

TILE_API int64_t evaluate_in(const Function& function, const Call& call, const Expr& value) {
  if (is_literal(value)) return as_integer(value->bits);
  const auto lookup = [&](const Variable& variable) { return call.values[place_in_call(function, variable)]; };
  return as_integer(value->op == Op::Variable ? lookup(value->variable) : evaluate(value, lookup));
}

TILE_API List<size_t> aligned_parameters(const Function& lowered) {
  if (!lowered.aligned_tensors) return {};
  Map<Buffer, int64_t> wide;  // all accesses, less those that are known to move one element
  walk(lowered.body, [&](const Stmt& stmt) {
    for_own_accesses(stmt, [&](const Access& access, Use use) { wide[access.buffer] += use == Use::Name ? 0 : 1; });
    if (const auto* store = stmt.as<Store>(); store != nullptr && store->value->lanes == 1)
      --wide[store->target.buffer];
    if (const auto* atomic = stmt.as<Atomic>(); atomic != nullptr && atomic->value->lanes == 1)
      --wide[atomic->target.buffer];
    for_own_exprs(stmt, [&](const Expr& value) {
      walk(value, [&](const Expr& node) {
        if (node->op == Op::Load && node->lanes == 1) --wide[node->buffer];
        if (node->op == Op::Address) ++wide[node->buffer];
      });
    });
  });
  List<size_t> places;
  for (size_t i = 0; i < lowered.parameters.size(); ++i)
    if (lowered.parameters[i].tensor && wide[lowered.parameters[i].tensor] != 0) places.push_back(i);
  return places;
}

TILE_API bool can_run(const Function& lowered, const List<size_t>& aligned, const Call& call) {
  return all_of(aligned, [&](size_t place) { return call.values[place] % widest_access_bytes == 0; }) &&
         all_of(lowered.assumptions,
                [&](const Expr& assumption) { return evaluate_in(lowered, call, assumption) != 0; });
}

TILE_API size_t parameter_index(const Function& function, const Buffer& tensor) {
  const auto& parameters = function.parameters;
  const auto* found = find_if(parameters, [&](const Parameter& p) { return p.tensor == tensor; });
  ensure(found != parameters.end(), "a tensor is a parameter");
  return static_cast<size_t>(found - parameters.begin());
}

}  // namespace tile::detail
