// What the manual promises of each scalar operation: on which types and operands it is defined, and how exactly.
#pragma once

#include <cmath>
#include <limits>

#include "tile/data/convert.hpp"
#include "tile/ir/kinds.hpp"
#include "tile/support/list.hpp"

namespace tile::testing {

using detail::Op;

enum class OpKind : uint8_t {
  NotScalar,   // a leaf, or only for atomics or the compiler
  Conversion,  // between any types
  Choice,      // of any type
  Logic,       // of bool
  Arithmetic,  // of integers and floats
  Integer,
  Bytes,       // of int32_t and uint32_t
  ExactFloat,  // exact, or correctly rounded
  Inexact,     // within some units in the last place
};

/// It has no default, so that a new operation does not compile until it is listed here.
constexpr OpKind kind_of(Op op) {
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
  // clang-format off
  switch (op) {
    case Op::Literal: case Op::Variable: case Op::Load: case Op::Address: case Op::Stamp: case Op::Keep:
    case Op::Exchange: case Op::CompareExchange: case Op::Broadcast:
      return OpKind::NotScalar;
    case Op::Cast: case Op::BitCast: return OpKind::Conversion;
    case Op::Select: return OpKind::Choice;
    case Op::And: case Op::Or: case Op::Not: return OpKind::Logic;
    case Op::Add: case Op::Sub: case Op::Mul: case Op::Div: case Op::Min: case Op::Max: case Op::Neg: case Op::Abs:
    case Op::Equal: case Op::NotEqual: case Op::Less: case Op::LessEqual:
      return OpKind::Arithmetic;
    case Op::Mod: case Op::FloorDiv: case Op::FloorMod: case Op::CeilDiv: case Op::BitAnd: case Op::BitOr:
    case Op::BitXor: case Op::BitNot: case Op::ShiftLeft: case Op::ShiftRight: case Op::PopCount: case Op::LeadingZeros:
      return OpKind::Integer;
    case Op::Dot4: return OpKind::Bytes;
    case Op::Sqrt: case Op::Floor: case Op::Ceil: case Op::Round: case Op::Trunc: case Op::Rint: case Op::Fmod:
    case Op::CopySign:
      return OpKind::ExactFloat;
    case Op::Exp: case Op::Exp2: case Op::FastExp2: case Op::Log: case Op::Log2: case Op::Rsqrt: case Op::Tanh:
    case Op::Erf: case Op::Sin: case Op::Cos: case Op::Tan: case Op::Asin: case Op::Acos: case Op::Atan: case Op::Sinh:
    case Op::Cosh: case Op::Asinh: case Op::Acosh: case Op::Atanh: case Op::Expm1: case Op::Log1p: case Op::Log10:
    case Op::Cbrt: case Op::Erfc: case Op::FastLog2: case Op::FastTanh: case Op::FastReciprocal: case Op::Atan2:
    case Op::Hypot: case Op::Pow:
      return OpKind::Inexact;
  }
    // clang-format on
#pragma GCC diagnostic pop
  return OpKind::NotScalar;
}

/// The types that `op` computes in, or for a conversion, gives. Operands of other types are converted first.
detail::List<DType> types_of(Op op);

/// From best to worst.
enum class Certainty : uint8_t {
  Exact,      // the same bits everywhere, or a NaN
  OnlyAlone,  // an equal number if it is stored, but a sum may fuse with it, or it is a zero of either sign
  Undefined,
};

/// Of `op` on `a` and `b`, which have the type `from`, for a result of the type `to`.
Certainty certainty_of(Op op, DType to, DType from, detail::Bits a, detail::Bits b);

/// The least and the greatest result that an inexact function may give. Both are NaN where it must give NaN.
std::pair<detail::Bits, detail::Bits> bounds_of(Op op, DType type, detail::Bits a, detail::Bits b);

}  // namespace tile::testing
