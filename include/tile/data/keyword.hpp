// A call's named argument, which gives one of the kernel's constants its value.
#pragma once

#include "tile/data/dtype.hpp"

namespace tile {

/// A value for a constant, as made by `BM = 64` or `set<"BM">(64)`. The name must outlive the call it is passed to.
struct [[nodiscard]] Keyword {
  template <ElementType T>
  constexpr Keyword(const char* constant, T value) : name(constant), type(dtype_of<T>), bits(detail::to_bits(value)) {}

  const char* name;
  DType type;
  detail::Bits bits;
};

}  // namespace tile
