// Calling a scalar function that the user wrote in CUDA or C from a kernel.
#pragma once

#include <utility>

#include "tile/lang/value.hpp"

namespace tile {

template <class Signature>
struct DeviceFunction;

/// A function without effects that the user writes in the target's own language. `cuda` and `c` are source that defines
/// `name`, and `host` is what the interpreter and the simulator call. A way to run that lacks its one is an error.
template <class Result, class... Parameters>
struct DeviceFunction<Result(Parameters...)> {
  static_assert(std::is_arithmetic_v<Result> && (std::is_arithmetic_v<Parameters> && ...),
                "tile: a DeviceFunction takes and gives C's number types. Pass a narrow float as float");

  const char* name;
  const char* cuda = "";
  const char* c = "";
  Result (*host)(Parameters...) = nullptr;

  Value<Result> operator()(const std::conditional_t<true, detail::Located, Parameters>&... arguments) const {
    SourceLocation where;
    ((where = arguments.location), ...);
    const detail::ForeignFunction erased{name, cuda, c, reinterpret_cast<void (*)()>(host), &call_host};
    return Value<Result>(detail::recorder().call(
        erased, dtype_of<Result>, {detail::recorder().cast(dtype_of<Parameters>, arguments.value)...}, where));
  }

 private:
  static detail::Bits call_host(void (*erased)(), [[maybe_unused]] const detail::Bits* arguments) {
    return [&]<size_t... i>(std::index_sequence<i...>) {
      return detail::to_bits(
          reinterpret_cast<Result (*)(Parameters...)>(erased)(detail::from_bits<Parameters>(arguments[i])...));
    }(std::index_sequence_for<Parameters...>());
  }
};

}  // namespace tile
