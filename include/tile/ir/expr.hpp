// Expressions: immutable, shared and free of effects. A variable or buffer is identified by its node; names are hints.
#pragma once

#include <string>
#include <string_view>

#include "tile/ir/kinds.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/config.hpp"
#include "tile/support/map.hpp"
#include "tile/support/node_ptr.hpp"
#include "tile/support/optional.hpp"
#include "tile/support/source_location.hpp"

namespace tile::detail {

struct VariableNode {
  std::string name;
  DType type = index_type;
  int lanes = 1;
};
using Variable = NodePtr<VariableNode>;

struct BufferNode;
using Buffer = NodePtr<BufferNode>;

struct ExprNode;

class Expr {
 public:
  Expr() = default;
  TILE_API explicit Expr(ExprNode node);
  TILE_API Expr(const Variable& variable);
  /// An index literal.
  TILE_API Expr(int64_t value);
  Expr(int value) : Expr(int64_t{value}) {}

  bool defined() const { return node_ != nullptr; }
  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode* get() const { return node_.get(); }

 private:
  NodePtr<ExprNode> node_;
};
using Exprs = List<Expr>;

/// Equal expressions up to this size may or may not be one node, so no result may depend on their addresses.
inline constexpr int largest_shared_expr = 12;

struct ExprNode {
  Op op = Op::Literal;
  DType type = index_type;
  Exprs args{};
  Bits bits = 0;  // a Literal's value or a Stamp's number
  Variable variable{};
  Buffer buffer{};
  int lanes = 1;  // a Load of several lanes reads neighbouring elements

  // Derived by Expr's constructor.
  uint64_t hash = 0;      // from names, so that an order by it is the same on every run
  uint64_t identity = 0;  // from addresses, so that a table tells apart the many variables of one name
  int size = 1;           // nodes when written as a tree; saturates
  int depth = 1;
  bool reads_memory = false;
};

/// A tensor or an on-chip tile. A mutable scalar is a Local of rank 0.
struct BufferNode {
  std::string name;
  DType type = DType::Float;
  Scope scope = Scope::Global;
  Exprs shape{};
  Exprs strides{};  // in elements; only for a strided tensor
  SourceLocation location{};
  bool may_alias = false;
  int lanes = 1;           // a mutable scalar may be a vector
  bool nibbles = false;    // its elements have 4 bits, and read as `type`; or once that is lowered, each holds two
  bool reducer = false;    // scaling may distribute over its partial sums
  bool addressed = false;  // it is an address space, and no parameter
};

/// The element type as the kernel spells it.
inline DType declared_type(const BufferNode& buffer) {
  return !buffer.nibbles || is_float(buffer.type) ? buffer.type : is_signed(buffer.type) ? DType::Int4 : DType::UInt4;
}

TILE_API Variable make_variable(std::string_view name, DType type = index_type, int lanes = 1);
TILE_API Buffer make_buffer(BufferNode node);
TILE_API Expr literal(DType type, Bits bits);
TILE_API Expr make_op(Op op, DType type, Exprs args);
TILE_API Expr load(const Buffer& buffer, Exprs indices);
/// `value` itself if it has the type already. Literals are converted at once.
TILE_API Expr cast_to(DType type, const Expr& value);
/// Structural equality.
TILE_API bool same(const Expr& a, const Expr& b);

/// For tables whose keys are expressions.
struct ByStructure {
  static size_t hash(const Expr& value) { return value->identity; }
  static bool equal(const Expr& a, const Expr& b) { return same(a, b); }
};

inline bool is_literal(const Expr& value) { return value->op == Op::Literal; }
inline bool is_literal(const Expr& value, int64_t integer) {
  return is_literal(value) && !is_float(value->type) && as_integer(value->bits) == integer;
}

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/ir/expr_impl.hpp"
#endif
