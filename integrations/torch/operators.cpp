// Registers an export's kernels with PyTorch's dispatcher, and with autograd.
//
// PyTorch's stable ABI has neither autograd nor symbolic shapes, so this is built against its C++ headers.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "call.hpp"

namespace tile::detail::operators {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// A call on its way through the dispatcher. Its arguments are on top of the stack, and its results take their place.
struct Dispatch {
  const Operator& op;
  const c10::OperatorHandle& handle;
  c10::DispatchKeySet keys;
  torch::jit::Stack& stack;

  c10::ArrayRef<c10::IValue> arguments() const { return torch::jit::last(stack, op.arguments.size()); }
};

void compute(const Dispatch& dispatch) {
  auto results = Call(dispatch.op, dispatch.arguments()).run();
  torch::jit::drop(dispatch.stack, dispatch.op.arguments.size());
  for (at::Tensor& result : results) dispatch.stack.emplace_back(std::move(result));
}

/// Autograd then notices if it had saved one of those tensors.
void count_mutations(const Dispatch& dispatch) {
  for (size_t i = 0; i < dispatch.op.arguments.size(); ++i) {
    if (dispatch.op.slots[dispatch.op.arguments[i]].role == Role::Mutated)
      torch::autograd::impl::bump_version(dispatch.arguments()[i].toTensor());
  }
  const at::AutoDispatchBelowADInplaceOrView below;
  dispatch.handle.redispatchBoxed(dispatch.keys & c10::after_ADInplaceOrView_keyset, &dispatch.stack);
}

void skip_autograd(const Dispatch& dispatch) {
  const at::AutoDispatchBelowAutograd below;
  dispatch.handle.redispatchBoxed(dispatch.keys & c10::after_autograd_keyset, &dispatch.stack);
}

/// The place among the results of the one in that slot.
size_t result_number(const Operator& op, size_t place) {
  return std::count_if(op.slots.begin(), op.slots.begin() + static_cast<ptrdiff_t>(place), is_result);
}

/// The value of a slot that is not a result.
c10::IValue value_of(const Dispatch& dispatch, size_t place) {
  const std::vector<size_t>& passed = dispatch.op.arguments;
  const auto found = std::find(passed.begin(), passed.end(), place);
  if (found != passed.end()) return dispatch.arguments()[found - passed.begin()];
  return Call(dispatch.op, dispatch.arguments()).number(place);
}

struct TileOperator : torch::autograd::Function<TileOperator> {
  /// It saves the tensors that the gradient takes, and a tuple of the operator's address and the numbers.
  static variable_list forward(AutogradContext* context, at::TensorList /*inputs*/, const Dispatch& dispatch) {
    const Operator& op = dispatch.op;
    std::vector<c10::IValue> numbers{reinterpret_cast<int64_t>(&op)};
    variable_list tensors;
    tensors.reserve(op.gradient.arguments.size());
    for (const auto [place, is_gradient] : op.gradient.arguments) {
      const Slot& slot = op.slots[place];
      if (slot.role == Role::Number) {
        numbers.push_back(value_of(dispatch, place));
      } else if (!is_gradient) {
        tensors.push_back(is_result(slot) ? at::Tensor() : value_of(dispatch, place).toTensor());
      }
    }
    context->saved_data["numbers"] = c10::ivalue::Tuple::create(std::move(numbers));

    skip_autograd(dispatch);
    variable_list results(result_number(op, op.slots.size()));
    for (size_t i = results.size(); i-- > 0;) results[i] = torch::jit::pop(dispatch.stack).toTensor();
    if (op.gradient.name == nullptr) return results;

    c10::SmallVector<bool, 8> has_gradient(results.size(), false);
    auto saved = tensors.begin();
    for (const auto [place, is_gradient] : op.gradient.arguments) {
      if (is_gradient) has_gradient[result_number(op, place)] = true;
      if (is_gradient || op.slots[place].role == Role::Number) continue;
      if (is_result(op.slots[place])) *saved = results[result_number(op, place)];
      ++saved;
    }
    variable_list constant;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!has_gradient[i]) constant.push_back(results[i]);
    }
    if (!constant.empty()) context->mark_non_differentiable(constant);
    context->set_materialize_grads(results.size() - constant.size() > 1);
    context->save_for_backward(std::move(tensors));
    return results;
  }

  /// Gives a gradient for each input, and then none for the Dispatch.
  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const int64_t address = context->saved_data["numbers"].toTupleRef().elements()[0].toInt();
    const Operator& op = *reinterpret_cast<const Operator*>(address);  // NOLINT(performance-no-int-to-ptr)
    TORCH_CHECK(op.gradient.name != nullptr, op.name, " has no gradient. Name a kernel for it in GRADIENTS");
    const torch::jit::Stack computed = call_gradient(op, *context, incoming);
    variable_list outgoing;
    for (const size_t place : op.arguments) {
      if (!is_passed_tensor(op.slots[place])) continue;
      const auto found = std::find(op.gradient.results.begin(), op.gradient.results.end(), place);
      const bool is_known = found != op.gradient.results.end();
      TORCH_CHECK(is_known || !context->needs_input_grad(outgoing.size()), op.name, ": argument `",
                  op.slots[place].name, "` needs a gradient, which ", op.gradient.name,
                  " does not give. Add an Output for it, or detach it");
      outgoing.push_back(is_known && !computed.empty() ? computed[found - op.gradient.results.begin()].toTensor()
                                                       : at::Tensor());
    }
    outgoing.emplace_back();
    return outgoing;
  }

  /// Gives nothing if the incoming gradient is undefined, which stands for zeros.
  static torch::jit::Stack call_gradient(const Operator& op, AutogradContext& context, const variable_list& incoming) {
    const variable_list tensors = context.get_saved_variables();
    auto next_tensor = tensors.begin();
    const auto* next_number = context.saved_data["numbers"].toTupleRef().elements().begin() + 1;
    torch::jit::Stack stack;
    for (const auto [place, is_gradient] : op.gradient.arguments) {
      if (is_gradient && !incoming[result_number(op, place)].defined()) return {};
      stack.push_back(is_gradient                            ? incoming[result_number(op, place)]
                      : op.slots[place].role == Role::Number ? *next_number++
                                                             : *next_tensor++);
    }
    c10::Dispatcher::singleton().findSchemaOrThrow(op.gradient.name, "").callBoxed(stack);
    return stack;
  }
};

bool mutates(const Operator& op) {
  return std::any_of(op.slots.begin(), op.slots.end(), [](const Slot& slot) { return slot.role == Role::Mutated; });
}

void differentiate(const Dispatch& dispatch) {
  const Operator& op = dispatch.op;
  bool is_tracked = false;
  for (const c10::IValue& argument : dispatch.arguments()) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    TORCH_CHECK(!argument.toTensor()._fw_grad(0).defined(), op.name, " has no forward-mode gradient");
    is_tracked = is_tracked || argument.toTensor().requires_grad();
  }
  if (!is_tracked || !c10::GradMode::is_enabled()) return skip_autograd(dispatch);
  TORCH_CHECK(!mutates(op), op.name,
              " writes an argument, which autograd cannot follow. Call it under torch.no_grad(), or declare an Output");
  variable_list inputs;
  for (const c10::IValue& argument : dispatch.arguments()) {
    if (argument.isTensor()) inputs.push_back(argument.toTensor());
  }
  for (at::Tensor& result : TileOperator::apply(at::TensorList(inputs), dispatch))
    dispatch.stack.emplace_back(std::move(result));
}

/// One of the steps above, as a kernel of the dispatcher's.
class Step final : public c10::OperatorKernel {
 public:
  Step(const Operator& op, void (*step)(const Dispatch&)) : op_(op), step_(step) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    step_({op_, handle, keys, *stack});
  }

 private:
  const Operator& op_;
  void (*step_)(const Dispatch&);
};

}  // namespace

Registration::Registration(const char* space, std::vector<Operator> all) : operators_(std::move(all)) {
  const auto library =
      std::make_shared<torch::Library>(torch::Library::FRAGMENT, space, std::nullopt, __FILE__, __LINE__);
  for (const Operator& op : operators_) {
    const auto add = [&](c10::DispatchKey key, void (*step)(const Dispatch&)) {
      library->impl(op.name,
                    torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Step>(op, step))));
    };
    library->def((std::string(op.name) + op.schema).c_str(), {at::Tag::pt2_compliant_tag});
    for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA, c10::DispatchKey::Meta}) add(key, compute);
    if (mutates(op)) add(c10::DispatchKey::ADInplaceOrView, count_mutations);
    add(c10::DispatchKey::Autograd, differentiate);
  }
  library_ = library;
}

}  // namespace tile::detail::operators
