// The enumerations that the language shares with the IR.
#pragma once

#include "tile/data/dtype.hpp"

namespace tile::detail {

inline constexpr DType index_type = DType::Int64;
/// The warp as the language knows it, in shuffles, votes and layouts. Lowering takes the real one from its back end.
inline constexpr int64_t warp_lanes = 32;

/// The most that a GPU's thread loads or stores at once. The fast variant takes tensors to be aligned to it.
inline constexpr int64_t widest_access_bytes = 16;
inline constexpr int64_t register_bytes = 4;

/// The order is that of `op_table`. Select, And and Or evaluate only the operands they need.
enum class Op : uint8_t {
  Literal,
  Variable,
  Load,
  Address,  // an element's byte address in the block's shared memory
  Stamp,    // only while tracing: marks where a value was read
  Cast,
  BitCast,
  Select,
  Add,
  Sub,
  Mul,
  Div,
  Mod,
  FloorDiv,
  FloorMod,
  CeilDiv,
  Min,
  Max,
  Neg,
  Abs,
  And,
  Or,
  Not,
  BitAnd,
  BitOr,
  BitXor,
  BitNot,
  ShiftLeft,
  ShiftRight,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Exp,
  Exp2,
  FastExp2,
  Log,
  Log2,
  Sqrt,
  Rsqrt,
  Tanh,
  Erf,
  Sin,
  Cos,
  Floor,
  Ceil,
  Round,
  Trunc,
  Rint,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Expm1,
  Log1p,
  Log10,
  Cbrt,
  Erfc,
  FastLog2,
  FastTanh,
  FastReciprocal,
  Atan2,
  Fmod,
  Hypot,
  CopySign,
  Pow,
  PopCount,
  LeadingZeros,
  Dot4,             // the sum of the products of the four bytes of each operand
  Keep,             // the first operand, which makes an Atomic a load
  Exchange,         // the second, which makes it a store
  CompareExchange,  // the same where the first has the bits that the Atomic expects
  Broadcast,        // one scalar in every lane
};

constexpr bool is_comparison(Op op) { return op >= Op::Equal && op <= Op::LessEqual; }
constexpr bool is_division(Op op) { return op >= Op::Div && op <= Op::CeilDiv; }
constexpr bool needs_integers(Op op) {
  return (is_division(op) && op != Op::Div) || (op >= Op::BitAnd && op <= Op::ShiftRight) ||
         (op >= Op::PopCount && op <= Op::Dot4);
}
constexpr bool is_math_function(Op op) { return op >= Op::Exp && op <= Op::Pow; }
/// Operands after the first may go unevaluated.
constexpr bool is_lazy(Op op) { return op == Op::Select || op == Op::And || op == Op::Or; }

enum class Scope : uint8_t { Global, Shared, Fragment, Local };

/// The iterations of a Persistent loop are independent, like blocks.
enum class LoopKind : uint8_t { Serial, Unrolled, Pipelined, Persistent };

enum class LayoutKind : uint8_t { Swizzled, Padded, Offsets, Owners };

/// The runtime provides an Output or a Workspace that the caller leaves out.
enum class Provision : uint8_t { Caller, Output, Workspace };

/// How long the L2 cache should keep what a copy moves.
enum class Eviction : uint8_t { Normal, First, Last };

/// What a role does at one place in a warp-specialised schedule.
enum class StepKind : uint8_t { Run, Acquire, Commit, Wait, Release };

/// What a function of the user's does along the lines of a tile.
enum class Combining : uint8_t { Reduce, Scan, ReversedScan };

/// How warps share the accumulator.
enum class WarpSplit : uint8_t { Automatic, Rows, Columns };

}  // namespace tile::detail
