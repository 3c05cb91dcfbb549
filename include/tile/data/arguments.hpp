// The arguments of a call with their C++ types erased, so that every way to run takes and checks them alike.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tile/data/held_tensors.hpp"
#include "tile/data/keyword.hpp"
#include "tile/data/view.hpp"
#include "tile/support/small_vector.hpp"

namespace tile {

struct Stream {
  void* handle = nullptr;
};

/// The CUDA stream that a call runs on: a cudaStream_t or CUstream.
inline Stream stream(void* handle) { return {handle}; }

struct StepLimit {
  int64_t steps = 0;
};

/// How many statements a block of interpret() or simulate() may run inside While loops before it counts as endless.
inline StepLimit step_limit(int64_t steps) { return {steps}; }

namespace detail {

inline constexpr int64_t default_step_limit = 20'000'000;

/// A call with no more parameters than this, and no more keywords, allocates nothing.
inline constexpr size_t usual_parameters = 24;

struct Argument {
  std::optional<View> tensor;
  DType scalar_type = DType::Bool;
  Bits scalar = 0;
  bool left_out = false;  // an Output or Workspace that the runtime will provide
  bool provided = false;  // and once it has
};

}  // namespace detail

/// A call's arguments. Calls build one themselves; fill one with add() where the list is only known at run time.
class Arguments {
 public:
  template <class... Args>
  static Arguments of(Args&&... args) {
    Arguments all;
    (all.add(args), ...);
    return all;
  }

  template <class T>
  Arguments& add(T&& argument) {
    using Plain = std::remove_cvref_t<T>;
    if constexpr (std::same_as<Plain, Arguments>) {
      for (const auto& item : argument.positional_) positional_.push_back(item);
      for (const auto& item : argument.keywords_) keywords_.push_back(item);
      if (argument.stream_.handle != nullptr) stream_ = argument.stream_;
      if (argument.step_limit_ != detail::default_step_limit) step_limit_ = argument.step_limit_;
    } else if constexpr (std::same_as<Plain, StepLimit>) {
      step_limit_ = argument.steps;
    } else if constexpr (std::same_as<Plain, Keyword>) {
      keywords_.push_back(argument);
    } else if constexpr (std::convertible_to<Plain, Stream>) {
      stream_ = argument;
    } else if constexpr (ElementType<Plain>) {
      positional_.push_back({std::nullopt, dtype_of<Plain>, detail::to_bits(argument)});
    } else if constexpr (detail::HeldTensor<std::remove_reference_t<T>>) {
      positional_.push_back(detail::Argument{detail::view_of_held(argument, positional_.size())});
    } else {
      static_assert(sizeof(Plain) == 0,
                    "tile: an argument must be a View, an Array, a DLTensor, an at::Tensor, an mdspan, a matrix in "
                    "memory, a contiguous range, a scalar, a keyword or stream(s). Wrap a pointer as "
                    "View{pointer, {extents...}}");
    }
    return *this;
  }

  /// The same call with `replace(view)` for each tensor.
  template <std::invocable<const View&> Replace>
  Arguments with_tensors(const Replace& replace) const {
    Arguments changed = *this;
    for (detail::Argument& argument : changed.positional_) {
      if (argument.tensor) argument.tensor = replace(*argument.tensor);
    }
    return changed;
  }

  /// The same keywords and options, with other tensors and scalars.
  Arguments with_positional(std::span<const detail::Argument> positional) const {
    Arguments changed = *this;
    changed.positional_.clear();
    for (const detail::Argument& argument : positional) changed.positional_.push_back(argument);
    return changed;
  }

  std::span<const detail::Argument> positional() const { return {positional_.data(), positional_.size()}; }
  std::span<const Keyword> keywords() const { return {keywords_.data(), keywords_.size()}; }
  Stream stream() const { return stream_; }
  int64_t step_limit() const { return step_limit_; }

 private:
  detail::SmallVector<detail::Argument, detail::usual_parameters> positional_;
  detail::SmallVector<Keyword, detail::usual_parameters> keywords_;
  Stream stream_;
  int64_t step_limit_ = detail::default_step_limit;
};

}  // namespace tile
