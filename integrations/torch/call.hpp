// One call of an operator: its arguments checked, its results allocated, and its launcher run.
//
// Sizes are SymInts throughout, so the same code gives torch.compile its shapes.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>

#include <algorithm>

#include "operator_table.hpp"
#include "tile/data/convert.hpp"
#include "tile/data/torch_types.hpp"

namespace tile::detail::operators {

inline bool is_passed_tensor(const Slot& slot) { return slot.role == Role::Input || slot.role == Role::Mutated; }
inline bool is_result(const Slot& slot) { return slot.role == Role::Result || slot.role == Role::ZeroedResult; }

/// 4-bit integers come as bytes of two.
inline const TorchType& torch_type(DType type) {
  const DType held = is_nibble(type) && is_integer(type) ? DType::UInt8 : type;
  return *std::find_if(std::begin(torch_types), std::end(torch_types),
                       [&](const TorchType& row) { return row.type == held; });
}

/// It is looked up at run time, so that one build serves PyTorch with CUDA and without, and needs no toolkit.
inline void* current_cuda_stream(c10::DeviceIndex device) {
  using Getter = int32_t (*)(int32_t, void**);
  static const auto getter = reinterpret_cast<Getter>(
      dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "aoti_torch_get_current_cuda_stream"));
  void* stream = nullptr;
  TORCH_CHECK(getter != nullptr && getter(device, &stream) == 0, "PyTorch gave no current CUDA stream");
  return stream;
}

class Call {
 public:
  /// Throws, naming the argument, unless the arguments fit. They must outlive it.
  Call(const Operator& op, c10::ArrayRef<c10::IValue> arguments) : op_(op), values_(op.slots.size()) {
    for (size_t i = 0; i < arguments.size(); ++i) take(op.arguments[i], arguments[i]);
    for_inputs([&](size_t place) { learn_extents(place); });
    // A stride means nothing on an axis with no second element.
    for_inputs([&](size_t place) { learn_strides(place, 2); });
    for_inputs([&](size_t place) { learn_strides(place, 0); });
    for_inputs([&](size_t place) { check_shape(place); });
  }

  /// The value of an integer's slot.
  c10::SymInt number(size_t place) const { return *values_[place].number; }

  /// On the meta device this only gives the results' shapes.
  c10::SmallVector<at::Tensor, 4> run() {
    const at::Tensor& first = tensor(*first_);
    const c10::Device device = first.device();
    const bool is_meta = first.is_meta();
    const Launcher& launcher = device.is_cuda() ? op_.cuda : op_.cpu;
    TORCH_CHECK(is_meta || launcher.call != nullptr, op_.name, ": it has no code for ", device, ". Add `",
                device.is_cuda() ? "cuda" : "c", "` to its TARGETS");
    c10::OptionalDeviceGuard guard;
    if (!is_meta && device.is_cuda()) guard.reset_device(device);

    c10::SmallVector<at::Tensor, 4> results;
    for (size_t place = 0; place < values_.size(); ++place) {
      const Slot& slot = op_.slots[place];
      if (!is_result(slot) && (is_meta || slot.role != Role::Workspace)) continue;
      values_[place].own = allocate(place, device);
      if (is_result(slot)) results.push_back(values_[place].own);
    }
    if (!is_meta) launch(launcher, device);
    return results;
  }

 private:
  struct Value {
    const c10::IValue* given = nullptr;
    std::optional<c10::SymInt> number;
    size_t source = 0;  // the tensor that gave the number
    at::Tensor own;     // what this call allocated
  };

  template <class... Cause>
  [[noreturn]] void refuse(size_t place, const Cause&... cause) const {
    TORCH_CHECK(false, op_.name, ": argument `", op_.slots[place].name, "` ", cause...);
  }

  const at::Tensor& tensor(size_t place) const { return values_[place].given->toTensor(); }

  template <std::invocable<size_t> Visit>
  void for_inputs(const Visit& visit) const {
    for (const size_t place : op_.arguments) {
      if (is_passed_tensor(op_.slots[place])) visit(place);
    }
  }

  void take(size_t place, const c10::IValue& argument) {
    const Slot& slot = op_.slots[place];
    values_[place].given = &argument;
    if (slot.role == Role::Number) {
      if (is_integer(slot.type)) values_[place].number = argument.toSymInt();
      return;
    }
    const at::Tensor& given = argument.toTensor();
    if (!given.defined()) refuse(place, "is undefined");
    if (static_cast<int>(given.scalar_type()) != torch_type(slot.type).code)
      refuse(place, "must be torch.", torch_type(slot.type).name, ", but is ", given.scalar_type());
    if (std::cmp_not_equal(given.dim(), slot.shape.size()))
      refuse(place, "must have ", slot.shape.size(), " dimensions, but has the shape ", given.sym_sizes());
    if (!first_) first_ = place;
    if (const c10::Device device = tensor(*first_).device(); given.device() != device)
      refuse(place, "is on ", given.device(), ", but `", op_.slots[*first_].name, "` is on ", device);
  }

  // The kernel counts 4-bit elements, and PyTorch their pairs along the last axis.
  bool is_paired(size_t place, size_t axis) const {
    return is_nibble(op_.slots[place].type) && axis + 1 == op_.slots[place].shape.size();
  }
  c10::SymInt extent(size_t place, size_t axis) const {
    const c10::SymInt size = tensor(place).sym_size(static_cast<int64_t>(axis));
    return is_paired(place, axis) ? size * 2 : size;
  }
  c10::SymInt stride(size_t place, size_t axis) const {
    const c10::SymInt step = tensor(place).sym_stride(static_cast<int64_t>(axis));
    return is_nibble(op_.slots[place].type) && !is_paired(place, axis) ? step * 2 : step;
  }

  Value* if_unknown(const Size& size) {
    return size.op == Op::Variable && !values_[size.value].number ? &values_[size.value] : nullptr;
  }

  void learn_extents(size_t place) {
    for (size_t axis = 0; axis < op_.slots[place].shape.size(); ++axis) {
      if (Value* unknown = if_unknown(op_.slots[place].shape[axis]))
        unknown->number = extent(place, axis), unknown->source = place;
    }
  }

  void learn_strides(size_t place, int64_t least_extent) {
    for (size_t axis = 0; axis < op_.slots[place].strides.size(); ++axis) {
      Value* unknown = if_unknown(op_.slots[place].strides[axis]);
      if (unknown != nullptr && TORCH_GUARD_OR_TRUE(extent(place, axis).sym_ge(least_extent)))
        unknown->number = stride(place, axis), unknown->source = place;
    }
  }

  void check_shape(size_t place) const {
    const std::vector<Size>& shape = op_.slots[place].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const c10::SymInt needed = evaluate(shape[axis]);
      if (extent(place, axis).sym_eq(needed).expect_true(__FILE__, __LINE__)) continue;
      const Value* named = shape[axis].op == Op::Variable ? &values_[shape[axis].value] : nullptr;
      refuse(place, "has extent ", extent(place, axis), " on axis ", axis, ", but the kernel needs ", needed,
             named != nullptr && named->given == nullptr
                 ? c10::str(", since `", op_.slots[named->source].name, "` has that for ",
                            op_.slots[shape[axis].value].name)
                 : "");
    }
  }

  c10::SymInt evaluate(const Size& size) const {
    if (size.op == Op::Literal) return size.value;
    if (size.op == Op::Variable) return *values_[size.value].number;
    const c10::SymInt a = evaluate(size.operands[0]);
    const c10::SymInt b = evaluate(size.operands[1]);
    switch (size.op) {
      case Op::Add: return a + b;
      case Op::Sub: return a - b;
      case Op::Mul: return a * b;
      case Op::Min: return a.min(b);
      case Op::Max: return a.max(b);
      default: break;
    }
    TORCH_CHECK(b != 0, op_.name, ": a shape divides by zero");
    // SymInt rounds a number's quotient towards zero and a symbol's down, so it is given only what is not negative.
    const bool is_negative = (a < 0) != (b < 0);
    const c10::SymInt dividend = a < 0 ? -a : a;
    const c10::SymInt divisor = b < 0 ? -b : b;
    const bool rounds_away =
        size.op == Op::CeilDiv ? !is_negative : size.op != Op::Div && size.op != Op::Mod && is_negative;
    const c10::SymInt magnitude = (rounds_away ? dividend + divisor - 1 : dividend) / divisor;
    const c10::SymInt quotient = is_negative ? -magnitude : magnitude;
    return size.op == Op::Mod || size.op == Op::FloorMod ? a - quotient * b : quotient;
  }

  at::Tensor allocate(size_t place, c10::Device device) const {
    const Slot& slot = op_.slots[place];
    c10::SymDimVector shape;
    for (const Size& size : slot.shape) {
      shape.push_back(evaluate(size));
      if (!shape.back().sym_ge(0).expect_true(__FILE__, __LINE__)) refuse(place, "would have a negative extent");
    }
    if (is_nibble(slot.type)) {
      if (shape.empty() || shape.back() % 2 != 0) refuse(place, "would end in half a byte. Give it even rows");
      shape.back() /= 2;
    }
    const auto type = static_cast<c10::ScalarType>(torch_type(slot.type).code);
    return at::empty_symint(shape, at::TensorOptions(type).device(device));
  }

  Bits number_for(size_t place) const {
    const DType type = op_.slots[place].type;
    const Value& value = values_[place];
    if (is_float(type)) return convert(DType::Double, type, to_bits(value.given->toDouble()));
    if (type == DType::Bool) return to_bits(value.given->toBool());
    const int64_t integer = value.number->guard_int(__FILE__, __LINE__);
    if (wrap(type, to_bits(integer)) != to_bits(integer) || (integer < 0 && is_unsigned(type)))
      refuse(place, "is of type ", name_of(type), ", which cannot hold ", integer);
    return to_bits(integer);
  }

  /// An input that is only read is copied if the kernel needs it contiguous, as by PyTorch's own operators.
  const at::Tensor& as_laid_out(size_t place) {
    const Slot& slot = op_.slots[place];
    const at::Tensor& given = tensor(place);
    if (slot.strides.empty() && !given.is_contiguous()) {
      if (slot.role == Role::Mutated) refuse(place, "is written, but is not contiguous. Declare it as a StridedTensor");
      return values_[place].own = given.contiguous();
    }
    for (size_t axis = 0; axis < slot.strides.size() && given.numel() > 0; ++axis) {
      if (is_paired(place, axis) && stride(place, axis) != 1)
        refuse(place, "has pairs of 4-bit elements across its rows");
      if (const c10::SymInt needed = evaluate(slot.strides[axis]);
          extent(place, axis) > 1 && stride(place, axis) != needed)
        refuse(place, "has stride ", stride(place, axis), " on axis ", axis, ", but the kernel needs ", needed);
    }
    return given;
  }

  Bits word_for(size_t place) {
    const auto address = [](const void* data) { return reinterpret_cast<Bits>(data); };
    const at::Tensor& own = values_[place].own;
    switch (op_.slots[place].role) {
      case Role::Number: return number_for(place);
      case Role::Input: return address(as_laid_out(place).const_data_ptr());
      case Role::Mutated: return address(as_laid_out(place).mutable_data_ptr());
      case Role::Null: return 0;
      // As bytes, since PyTorch cannot fill every type that it can hold.
      case Role::ZeroedResult: (own.element_size() == 1 ? own.view(at::kByte) : own).zero_(); break;
      default: break;
    }
    return address(own.mutable_data_ptr());
  }

  void launch(const Launcher& launcher, c10::Device device) {
    c10::SmallVector<Bits, 32> words;
    for (size_t place = 0; place < values_.size(); ++place) words.push_back(word_for(place));
    if (device.is_cuda()) words.push_back(reinterpret_cast<Bits>(current_cuda_stream(device.index())));
    const int32_t status = launcher.call(words.data());
    TORCH_CHECK(status == 0, op_.name, ": ", launcher.explain(status));
  }

  const Operator& op_;
  c10::SmallVector<Value, 16> values_;
  std::optional<size_t> first_;  // the tensor whose device the call runs on
};

}  // namespace tile::detail::operators
