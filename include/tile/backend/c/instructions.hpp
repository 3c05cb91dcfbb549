// The statements that only lowering for a CPU makes.
#pragma once

#include "tile/ir/region.hpp"

namespace tile::detail::cpu {

/// target = op(target, value), on a tile. Unlike a Store, several iterations of a Parallel loop may fold into one
/// element, in any order. It stands directly in the loop's body.
struct Fold {
  static constexpr const char* keyword = "fold";
  Op op;
  Access target;
  Expr value;

  void fields(Fields& f) {
    f.operation("op", op);
    f.access("target", target, Use::Update);
    f.value("value", value);
  }

  Store in_order() const { return {target, binary(op, load(target), value)}; }
};

/// sum += a * b on a mutable vector. These keep their order and their register, which a register tile has none to spare
/// for changing.
struct MultiplyAdd {
  static constexpr const char* keyword = "multiply_add";
  Access sum;
  Expr a;
  Expr b;

  void fields(Fields& f) {
    f.access("sum", sum, Use::Update);
    f.value("a", a);
    f.value("b", b);
  }
};

/// A vector of unsigned words, each a group of narrow elements, the first in the lowest bits. One part holds whole
/// groups side by side. Several hold one element of each group. Bytes in groups of two are widened to 16 bits.
struct PackWords {
  static constexpr const char* keyword = "pack_words";
  Variable result;
  Exprs parts;
  bool flips = false;  // the top bit of each byte

  void fields(Fields& f) {
    f.values("parts", parts);
    f.flag("flips", flips);
    f.binds("result", result);
  }
};

/// Like MultiplyAdd, but each lane adds the dot product of two words, by a row of `micro_kernels`.
struct DotAdd {
  static constexpr const char* keyword = "dot_add";
  std::string kernel;
  Access sum;
  Expr a;
  Expr b;

  void fields(Fields& f) {
    f.text("kernel", kernel);
    f.access("sum", sum, Use::Update);
    f.value("a", a);
    f.value("b", b);
  }
};

/// Loads or stores one of AMX's registers, as rows `pitch` elements apart. Without memory it clears the register.
struct AmxMove {
  static constexpr const char* keyword = "amx_move";
  int64_t number = 0;
  Access memory{};
  Expr pitch = 0;
  bool stores = false;
  bool streams = false;  // it will not be read again soon, so the first-level cache need not keep it

  void fields(Fields& f) {
    f.number("register", number);
    f.flag("stores", stores);
    f.optional_access("memory", memory, stores ? Use::Write : Use::Read);
    f.value("pitch", pitch);
    f.flag("streams", streams);
  }
};

/// sum += a * b on three of AMX's registers, by a row of `micro_kernels`.
struct AmxMultiply {
  static constexpr const char* keyword = "amx_multiply";
  std::string kernel;
  int64_t sum = 0;
  int64_t a = 0;
  int64_t b = 0;

  void fields(Fields& f) {
    f.text("kernel", kernel);
    f.number("sum", sum);
    f.number("a", a);
    f.number("b", b);
  }
};

/// Asks for an element's cache line, and has no other effect. The element may be outside its tensor.
struct Prefetch {
  static constexpr const char* keyword = "prefetch_line";
  Access element;
  bool is_urgent = false;  // it goes to the first-level cache, and otherwise to the second
  int64_t further = 0;     // bytes after the element's first, whose lines come too

  void fields(Fields& f) {
    f.access("element", element, Use::Read);
    f.flag("urgent", is_urgent);
    f.option("further", further, 0);
  }
};

/// A vector with the given scalars as its lanes.
struct VectorOf {
  static constexpr const char* keyword = "vector_of";
  Variable result;
  Exprs lanes;

  void fields(Fields& f) {
    f.values("lanes", lanes);
    f.binds("result", result);
  }
};

/// Lane i of the result is lane `pattern[i]`, a literal, of `first` followed by `second`. One lane gives a scalar.
struct Permute {
  static constexpr const char* keyword = "permute";
  Variable result;
  Expr first;
  Expr second;
  Exprs pattern;

  void fields(Fields& f) {
    f.value("first", first);
    f.value("second", second);
    f.values("pattern", pattern);
    f.binds("result", result);
  }
};

/// In each group of four lanes, the sums of the two pairs of `first` and then of those of `second`. Only x86 has it,
/// and the operands must fit 16 bits.
struct AddPairs {
  static constexpr const char* keyword = "add_pairs";
  Variable result;
  Expr first;
  Expr second;

  void fields(Fields& f) {
    f.value("first", first);
    f.value("second", second);
    f.binds("result", result);
  }
};

/// Whether any lane of a vector of bools is true.
struct AnyLane {
  static constexpr const char* keyword = "any_lane";
  Variable result;
  Expr mask;

  void fields(Fields& f) {
    f.value("mask", mask);
    f.binds("result", result);
  }
};

/// Reads neighbouring elements in the lanes of `mask`. The others give zero, and may be outside the buffer.
struct MaskedLoad {
  static constexpr const char* keyword = "masked_load";
  Variable result;
  Access source;
  Expr mask;

  void fields(Fields& f) {
    f.access("source", source, Use::Read);
    f.value("mask", mask);
    f.binds("result", result);
  }
};

/// A vector filled with copies of the bits of `count` neighbouring elements.
struct RepeatedLoad {
  static constexpr const char* keyword = "repeated_load";
  Variable result;
  Access source;
  int64_t count = 0;

  void fields(Fields& f) {
    f.access("source", source, Use::Read);
    f.number("count", count);
    f.binds("result", result);
  }
};

/// Writes neighbouring elements in the lanes of `mask`. The others may be outside the buffer.
struct MaskedStore {
  static constexpr const char* keyword = "masked_store";
  Access target;
  Expr value;
  Expr mask;

  void fields(Fields& f) {
    f.value("value", value);
    f.access("target", target, Use::Write);
    f.value("mask", mask);
  }
};

/// A vector store that bypasses the caches. Other threads see it once the launch has ended.
struct StreamStore {
  static constexpr const char* keyword = "stream_store";
  Access target;
  Expr value;

  void fields(Fields& f) {
    f.value("value", value);
    f.access("target", target, Use::Write);
  }
};

/// The tile starts a launch as zeros, and then keeps its contents from each block of a thread to that thread's next.
struct KeepTile {
  static constexpr const char* keyword = "keep_tile";
  Access tile;

  void fields(Fields& f) { f.access("tile", tile, Use::Update); }
};

/// No value stays in a vector register across this. A C compiler would keep there the constants of the code around a
/// register tile, and spill its sums instead.
struct FreeRegisters {
  static constexpr const char* keyword = "free_registers";
  void fields(Fields& /*f*/) {}
};

/// The block runs once for each `part` below `parts`, a count of up to `most` that the launch chooses for its threads.
/// It stands directly in the launch's body.
struct BlockPart {
  static constexpr const char* keyword = "block_part";
  Variable part;
  Variable parts;
  Expr most;

  void fields(Fields& f) {
    f.value("most", most);
    f.binds("part", part);
    f.binds("parts", parts);
  }
};

using CStatements =
    KindList<KeepTile, FreeRegisters, BlockPart, Fold, MultiplyAdd, PackWords, DotAdd, AmxMove, AmxMultiply, Prefetch,
             VectorOf, Permute, AddPairs, AnyLane, MaskedLoad, RepeatedLoad, MaskedStore, StreamStore>;

inline Expr vector_load(const Access& start, int lanes) {
  return Expr(ExprNode{
      .op = Op::Load, .type = start.buffer->type, .args = start.indices, .buffer = start.buffer, .lanes = lanes});
}

inline Expr broadcast(const Expr& value, int lanes) {
  return lanes == 1 ? value : Expr(ExprNode{.op = Op::Broadcast, .type = value->type, .args = {value}, .lanes = lanes});
}

/// Declares a mutable scalar or vector at the end of `block`.
inline Access add_register(Block& block, std::string name, DType type, int lanes) {
  const Buffer buffer = make_buffer({.name = std::move(name), .type = type, .scope = Scope::Local, .lanes = lanes});
  block.emplace_back(Allocate{buffer});
  return {buffer};
}

/// A Permute at the end of `block`, with `source(lane)` as its pattern.
template <std::invocable<int> Source>
Expr add_permute(Block& block, const Expr& first, const Expr& second, int lanes, const Source& source) {
  Permute permute{make_variable("mixed", first->type, lanes), first, second, {}};
  for (int lane = 0; lane < lanes; ++lane) permute.pattern.emplace_back(static_cast<int64_t>(source(lane)));
  block.emplace_back(permute);
  return permute.result;
}

}  // namespace tile::detail::cpu
