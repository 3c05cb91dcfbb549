// A cheaper spelling of a WidenPair whose scale is a constant of more bits than its type has.
#pragma once

#include "tile/data/convert.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail::ptx {

/// x * multiple * factor. The first product is exact, and costs nothing, since it joins the subtraction that gives x.
struct TwoProducts {
  double multiple;
  double factor;
};

/// The first that gives the instruction's own result for all 16 fields. `power` is what the fields are first added to.
inline Optional<TwoProducts> as_two_products(const WidenPair& pair, double power) {
  if (pair.bits != 4 || !pair.scale_rest.defined() || !is_literal(pair.scale) || !is_literal(pair.scale_rest) ||
      pair.scale->bits % 0x10001U != 0 || pair.scale_rest->bits % 0x10001U != 0)
    return std::nullopt;
  const DType type = pair.target.buffer->type;
  const auto narrow = [&](double value) { return convert(DType::Double, type, to_bits(value)); };
  const auto rounded = [&](double value) { return to_double(type, narrow(value)); };
  const double high = to_double(type, pair.scale->bits & 0xffffU);
  const double low = to_double(type, pair.scale_rest->bits & 0xffffU);
  const auto offset = static_cast<double>(pair.offset);
  for (int odd = 1; odd < 32; odd += 2) {
    const double multiple = odd;
    const double factor = rounded((high + low) / multiple);
    bool agrees = rounded((power + offset) * multiple) == (power + offset) * multiple;
    for (int field = 0; field < 16; ++field) {
      const double x = field - offset;
      agrees = agrees && rounded(x * multiple) == x * multiple &&
               narrow(x * multiple * factor) == narrow(x * high + rounded(x * low));
    }
    if (agrees) return TwoProducts{multiple, factor};
  }
  return std::nullopt;
}

}  // namespace tile::detail::ptx
