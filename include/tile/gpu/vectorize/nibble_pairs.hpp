// Two integers of 4 or 8 bits become two 16-bit floats by a few operations on one word, without a conversion
// instruction, and are scaled as a pair too. Written in the language, that is
//
//   (word >> shift & 15) - offset     or     a byte     and perhaps     less a zero point, times a narrow float or a
//   constant
//
// Two float4_e2m1 or float8_e4m3 go the same way.
#pragma once

#include <cmath>

#include "tile/arith/analyzer.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// (the low `bits` of `source`, XOR `flips`) - `offset`.
struct SmallInteger {
  Expr source;
  int64_t bits;
  Bits flips;
  int64_t offset;

  int64_t highest() const { return (int64_t{1} << bits) - 1 - offset; }

  static Optional<SmallInteger> of(Expr value) {
    const auto holds_bytes = [](DType type) { return (is_float(type) || is_signed(type)) && bits_of(type) >= 16; };
    const auto holds_nibbles = [&](DType type) { return is_integer(type) || holds_bytes(type); };
    value = without_casts(value, holds_bytes);
    double offset = 0;
    if (value->op == Op::Sub && holds_bytes(value->type) && is_literal(value->args[1])) {
      offset = to_double(value->type, value->args[1]->bits);
      value = without_casts(value->args[0], holds_bytes);
    }
    Expr field = without_casts(value, holds_nibbles);
    Bits flips = 0;
    if (field->op == Op::BitXor && is_literal(field->args[1])) {
      flips = field->args[1]->bits;
      field = without_casts(field->args[0], holds_nibbles);
    }
    if (is_masked(field, 15) && flips <= 15 && offset >= 0 && offset <= 15 && offset == std::floor(offset))
      return SmallInteger{field->args[0], 4, flips, static_cast<int64_t>(offset)};
    if (value->type == DType::Int8 && offset == 0) {
      // A signed 4-bit type is held in a byte.
      const Optional<SmallInteger> inner = value->op == Op::Cast ? of(value->args[0]) : std::nullopt;
      return inner && inner->bits == 4 ? *inner : SmallInteger{value, 8, 128, 128};
    }
    if ((value->type == DType::UInt8 || is_masked(value, 255)) && (offset == 0 || offset == 128))
      return SmallInteger{is_masked(value, 255) ? value->args[0] : value, 8, 0, static_cast<int64_t>(offset)};
    return std::nullopt;
  }

 private:
  static Expr without_casts(Expr value, FunctionRef<bool(DType)> is_exact) {
    while (value->op == Op::Cast && is_exact(value->type)) value = Expr(value->args[0]);
    return value;
  }
  static bool is_masked(const Expr& value, int64_t mask) {
    return value->op == Op::BitAnd && is_literal(value->args[1], mask);
  }
};

/// Builds words whose low half comes from lane 0, and whose high half from lane 1.
class LanePacker {
 public:
  LanePacker(Analyzer& analyzer, const Variable& lane) : analyzer_(analyzer), lane_(lane) {}

  static Expr constant(Bits bits) { return literal(DType::UInt32, bits); }
  static Expr twice(Bits bits) { return constant(bits * 0x10001U); }

  /// Of an integer's low 16 bits.
  Expr halves(const Expr& value) const {
    return binary(Op::BitOr, masked(in_lane(value, 0), 0xffff),
                  binary(Op::ShiftLeft, word(in_lane(value, 1)), constant(16)));
  }

  /// Of a value as the 16-bit float `type`, which holds it exactly.
  Expr halves_as(DType type, const Expr& value) const {
    if (value->type != DType::Float8E8M0) return halves(make_op(Op::BitCast, DType::UInt16, {cast_to(type, value)}));
    // It is a bfloat16's exponent. The top bit of the mantissa makes the smallest one and the NaN.
    const auto widened = [](const Expr& scale) {
      const Expr bits = word(make_op(Op::BitCast, DType::UInt8, {scale}));
      const Expr is_special = equal(masked(binary(Op::Add, bits, constant(1)), 0xfe), constant(0));
      return binary(Op::Add, binary(Op::Mul, bits, twice(0x80)), choose(is_special, twice(0x40), constant(0)));
    };
    const Expr low = widened(in_lane(value, 0));
    const Expr high = widened(in_lane(value, 1));
    return same(low, high) ? low : binary(Op::BitOr, masked(low, 0xffff), masked(high, 0xffff0000));
  }

  /// As WidenPair takes them. Other bits of the result may be anything.
  Expr fields(const SmallInteger& integer) const {
    const bool bytes = integer.bits == 8;
    const Expr both = bytes ? two_bytes(integer.source) : two_nibbles(integer.source);
    return integer.flips == 0
               ? both
               : binary(Op::BitXor, both, bytes ? constant(integer.flips * 0x101U) : twice(integer.flips));
  }

 private:
  static Expr word(const Expr& value) { return cast_to(DType::UInt32, value); }
  static Expr masked(const Expr& value, Bits mask) { return binary(Op::BitAnd, word(value), constant(mask)); }
  Expr in_lane(const Expr& value, int number) const { return analyzer_.simplify(substitute(value, {{lane_, number}})); }

  Expr two_nibbles(const Expr& source) const {
    if (lie_apart(source, 16)) return word(in_lane(source, 0));
    // The product has the byte at bit 0 and again at bit 12.
    return lie_apart(source, 4) ? binary(Op::Mul, masked(in_lane(source, 0), 0xff), constant(0x1001)) : halves(source);
  }

  Expr two_bytes(const Expr& source) const {
    if (lie_apart(source, 8)) return word(in_lane(source, 0));
    return binary(Op::BitOr, masked(in_lane(source, 0), 0xff),
                  binary(Op::ShiftLeft, masked(in_lane(source, 1), 0xff), constant(8)));
  }

  /// Whether both lanes shift one word, the second by `distance` more.
  bool lie_apart(const Expr& source, int64_t distance) const {
    if (source->op != Op::ShiftRight || bits_of(source->type) < 32) return false;
    Expr shift = source->args[1];
    while (shift->op == Op::Cast && is_integer(shift->args[0]->type)) shift = Expr(shift->args[0]);
    return shift->type == index_type && same(in_lane(source->args[0], 0), in_lane(source->args[0], 1)) &&
           analyzer_.range(in_lane(shift, 0)).within({0, 31 - distance}) &&
           analyzer_.proves(equal(in_lane(shift, 0) + distance, in_lane(shift, 1)));
  }

  Analyzer& analyzer_;
  const Variable& lane_;
};

/// Gives `pair` a constant factor as the sum of two 16-bit floats, if that rounds every integer's product as float
/// does.
inline bool scale_by_constant(WidenPair& pair, float factor) {
  const DType type = pair.target.buffer->type;
  const auto narrow = [&](float wide) { return convert(DType::Float, type, to_bits(wide)); };
  const float high = to_float(type, narrow(factor));
  const float low = to_float(type, narrow(factor - high));
  for (int64_t field = 0; field < int64_t{1} << pair.bits; ++field) {
    const auto x = static_cast<float>(field - pair.offset);
    const double sum = double{x} * high + (high == factor ? -0.0 : to_double(type, narrow(x * low)));
    const auto single = static_cast<float>(sum);
    if (!std::isfinite(single) || single != sum || narrow(single) != narrow(x * factor)) return false;
  }
  pair.scale = LanePacker::twice(narrow(high));
  if (high != factor) pair.scale_rest = LanePacker::twice(narrow(low));
  return true;
}

/// What `value` was before it became a float, if the 16-bit `type` holds every such value.
inline Expr narrow_source(DType type, const Expr& value) {
  if (value->op != Op::Cast) return {};
  const DType from = value->args[0]->type;
  const bool fits = from == type || is_float8(from) || (from == DType::Float8E8M0 && type == DType::BFloat16);
  return fits ? value->args[0] : Expr();
}

/// Lanes 0 and 1 of a small number, less any zero point, as 16-bit floats of that type.
inline Optional<WidenPair> as_unscaled_pair(const LanePacker& packer, const Access& target, DType type,
                                            const Expr& integer, bool has_float8) {
  const Expr source = integer->op == Op::Cast ? integer->args[0] : integer;
  const bool floats = source->op == Op::BitCast && source->type == DType::Float4E2M1;
  if (source->type == DType::Float8E4M3 && has_float8) {
    WidenPair pair{target, packer.fields({make_op(Op::BitCast, DType::UInt8, {source}), 8, 0, 0}), 0, 8};
    pair.floats = true;
    return pair;
  }
  const Expr& difference = source->type == DType::Int32 && integer->type == DType::Float ? source : integer;
  const bool subtracts = difference->op == Op::Sub && !is_literal(difference->args[1]) &&
                         (difference->type == DType::Float || difference->type == DType::Int32);
  const Optional<SmallInteger> zero = subtracts ? SmallInteger::of(difference->args[1]) : std::nullopt;
  const Optional<SmallInteger> found = SmallInteger::of(floats ? source->args[0]
                                                        : zero ? difference->args[0]
                                                               : integer);
  if (!found || (floats && (found->bits != 4 || found->offset != 0))) return std::nullopt;
  // Either type holds every integer up to 256.
  if (zero && std::max(found->highest() + zero->offset, zero->highest() + found->offset) > 256) return std::nullopt;
  WidenPair pair{target, packer.fields(*found), found->offset, found->bits};
  pair.floats = floats;
  if (zero) pair.zero = packer.halves_as(type, cast_to(DType::Float, difference->args[1]));
  return pair;
}

/// Lanes 0 and 1 of a 16-bit `value`, if it has that form.
inline Optional<WidenPair> as_nibble_pair(Analyzer& analyzer, const Access& target, const Expr& value,
                                          const Variable& lane, bool has_float8) {
  if (!is_float16(value->type) || value->op != Op::Cast) return std::nullopt;
  const LanePacker packer(analyzer, lane);
  const auto widened = [&](const Expr& integer) {
    return as_unscaled_pair(packer, target, value->type, integer, has_float8);
  };
  const Expr& wide = value->args[0];
  if (wide->op != Op::Mul || wide->type != DType::Float) return widened(wide);
  for (const size_t side : {0, 1}) {
    Optional<WidenPair> pair = widened(wide->args[side]);
    const Expr& factor = wide->args[1 - side];
    if (pair && is_literal(factor) && !pair->floats && !pair->zero.defined() &&
        scale_by_constant(*pair, as_float(factor->bits)))
      return pair;
    // This product is exact in a float, so a 16-bit multiplication rounds it alike.
    if (const Expr narrow = narrow_source(value->type, factor); pair && narrow.defined()) {
      pair->scale = packer.halves_as(value->type, narrow);
      return pair;
    }
  }
  return std::nullopt;
}

}  // namespace tile::detail
