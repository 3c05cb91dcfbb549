// What `--emit torch` says of an export's kernels. It includes nothing of PyTorch's, so a change to a kernel does not
// compile those headers again.
#pragma once

#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "tile/ir/kinds.hpp"

namespace tile::detail::operators {

/// An extent or a stride.
struct Size {
  Op op;
  int64_t value;  // a Literal's, or a Variable's slot
  std::vector<Size> operands;
};
inline Size number(int64_t value) { return {Op::Literal, value, {}}; }
inline Size slot(int64_t place) { return {Op::Variable, place, {}}; }

enum class Role : uint8_t {
  Number,
  Input,
  Mutated,
  Result,
  ZeroedResult,
  Workspace,
  Null,  // a workspace whose shape only the launcher knows
};

/// One of a launcher's parameters.
struct Slot {
  const char* name;
  Role role;
  DType type;
  std::vector<Size> shape;
  std::vector<Size> strides;  // none for a contiguous tensor
};

struct Launcher {
  int32_t (*call)(const Bits* words) = nullptr;  // an address or a number for each slot, and then the stream
  const char* (*explain)(int32_t status) = nullptr;
};

template <class T>
T from_word(Bits word) {
  T value;
  std::memcpy(static_cast<void*>(&value), &word, sizeof value);
  return value;
}

template <auto launcher>
int32_t call([[maybe_unused]] const Bits* words) {
  return [&]<class... Parameters>(int32_t (*function)(Parameters...)) {
    return [&]<size_t... places>(std::index_sequence<places...>) {
      return function(from_word<Parameters>(words[places])...);
    }(std::index_sequence_for<Parameters...>());
  }(launcher);
}

struct Gradient {
  /// The value that a slot had, or the gradient of its result.
  struct Source {
    size_t slot;
    bool is_gradient;
  };

  const char* name = nullptr;  // of another operator, with its namespace
  std::vector<Source> arguments;
  std::vector<size_t> results;  // the slot whose gradient each is
};

struct Operator {
  const char* name;
  const char* schema;  // after the name
  std::vector<Slot> slots;
  std::vector<size_t> arguments;  // the slots that the caller passes; other numbers come from the inputs' shapes
  Launcher cpu;
  Launcher cuda;
  Gradient gradient;
};

/// The operators are PyTorch's for as long as this lives.
class Registration {
 public:
  Registration(const char* space, std::vector<Operator> all);

 private:
  std::vector<Operator> operators_;
  std::shared_ptr<void> library_;
};

}  // namespace tile::detail::operators
