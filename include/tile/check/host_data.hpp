// Host tensors whose types are known only at run time: made at random, copied and compared.
#pragma once

#include <algorithm>
#include <cmath>
#include <deque>

#include "tile/check/stretches.hpp"
#include "tile/ir/argument_overlap.hpp"
#include "tile/ir/binding.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/region.hpp"
#include "tile/support/random.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

/// The same call on other memory. `move` gives the new address of each stretch that one or more tensors cover.
inline Arguments relocated(const Arguments& original, FunctionRef<std::byte*(std::span<std::byte>)> move) {
  List<std::pair<std::byte*, std::byte*>> moves;  // from, to
  for (const Stretch& stretch : stretches_of(original))
    moves.emplace_back(stretch.first, move({stretch.first, stretch.end}));
  return original.with_tensors([&](const View& view) {
    auto* first = static_cast<std::byte*>(view.data());
    const auto* found = &moves.back();
    while (found->first > first) --found;
    std::byte* data = found->second + (first - found->first);
    return view.writable() ? View(data, view.dtype(), view.shape(), view.strides())
                           : View(static_cast<const void*>(data), view.dtype(), view.shape(), view.strides());
  });
}

/// The arguments of a call, with the memory that they point to.
class HostData {
 public:
  HostData() = default;
  HostData(const HostData&) = delete;
  HostData(HostData&&) = default;
  HostData& operator=(HostData&&) = default;

  /// A copy that keeps the tensors' alignments and how they overlap.
  explicit HostData(const Arguments& original) {
    arguments_ = relocated(original, [&](std::span<std::byte> range) {
      std::byte* copy = allocate(std::ssize(range), reinterpret_cast<int64_t>(range.data()) % 16);
      std::copy(range.begin(), range.end(), copy);
      return copy;
    });
  }

  /// Adds a tensor of `value()`s that starts `misalignment` elements past a multiple of 16 bytes.
  void add_tensor(DType type, const Dims& shape, const Dims& strides, FunctionRef<double()> value,
                  int64_t misalignment = 0) {
    const int64_t bytes = View(static_cast<void*>(nullptr), type, shape, strides).span_bytes();
    const View view(allocate(bytes, misalignment * bytes_of(type)), type, shape, strides);
    for_each_element(view, [&](int64_t element) {
      write_element(type, view.data(), element, convert(DType::Double, type, to_bits(value())));
    });
    arguments_.add(view);
  }

  Arguments& arguments() { return arguments_; }
  const Arguments& arguments() const { return arguments_; }

 private:
  std::byte* allocate(int64_t bytes, int64_t misalignment) {
    static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= 16);
    return memory_.emplace_back(static_cast<size_t>(bytes + misalignment + 1)).data() + misalignment;
  }

  std::deque<List<std::byte>> memory_;
  Arguments arguments_;
};

inline List<double> values_of(const View& view) {
  List<double> values;
  for_each_element(view, [&](int64_t element) {
    values.push_back(to_double(view.dtype(), read_element(view.dtype(), view.data(), element)));
  });
  return values;
}

/// Sums may run in another order, and that may move a later rounding by one step.
inline double reordering_tolerance(DType type) {
  if (is_narrow_float(type)) return std::ldexp(2.0, -static_cast<int>(format_of(type).mantissa_bits));
  return type == DType::Double ? 1e-12 : 1e-4;
}

/// Describes the first element in which `actual` differs from `expected`; "" if there is none. Floats may differ by
/// `tolerance(type)` times the sum of the element's size and the tensor's root mean square. NaNs are all equal.
inline std::string first_difference(const Function& function, const Arguments& expected, const Arguments& actual,
                                    FunctionRef<double(DType)> tolerance) {
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    if (!function.parameters[i].tensor || function.parameters[i].provision == Provision::Workspace) continue;
    const View& view = expected.positional()[i].tensor.value();
    const List<double> wanted = values_of(view);
    const List<double> got = values_of(actual.positional()[i].tensor.value());
    double squares = 0;
    for (const double value : wanted)
      squares += std::isfinite(value) ? value * value / static_cast<double>(wanted.size()) : 0;
    // A double does not hold every 64-bit integer, so integers are compared as they are.
    List<Bits> integers[2];
    for (size_t side = 0; side < 2 && !is_float(view.dtype()); ++side) {
      const View& own = (side == 0 ? expected : actual).positional()[i].tensor.value();
      for_each_element(own, [&](int64_t at) { integers[side].push_back(read_element(own.dtype(), own.data(), at)); });
    }
    for (size_t j = 0; j < wanted.size(); ++j) {
      const bool close =
          std::isfinite(wanted[j]) &&
          std::abs(got[j] - wanted[j]) <= tolerance(view.dtype()) * (std::abs(wanted[j]) + std::sqrt(squares));
      if (is_float(view.dtype()) ? got[j] == wanted[j] || close || (std::isnan(got[j]) && std::isnan(wanted[j]))
                                 : integers[0][j] == integers[1][j])
        continue;
      List<int64_t> place(view.shape().size());
      for (auto [axis, rest] = std::pair{place.size(), static_cast<int64_t>(j)}; axis-- > 0; rest /= view.shape()[axis])
        place[axis] = rest % view.shape()[axis];
      return formatted("{}({}) is {} instead of {}", function.parameters[i].name(), join(place, ", "), got[j],
                       wanted[j]);
    }
  }
  return "";
}

}  // namespace tile::detail
