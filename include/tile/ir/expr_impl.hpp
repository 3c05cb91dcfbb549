// Builds expressions, with their hashes and sizes, and compares them.
#pragma once

#include "tile/data/convert.hpp"
#include "tile/ir/expr.hpp"
#include "tile/support/integer.hpp"

namespace tile::detail {

inline bool same(const ExprNode& a, const ExprNode& b) {
  if (a.identity != b.identity || a.op != b.op || a.type != b.type || a.bits != b.bits || a.variable != b.variable ||
      a.buffer != b.buffer || a.lanes != b.lanes || a.args.size() != b.args.size()) {
    return false;
  }
  for (size_t i = 0; i < a.args.size(); ++i) {
    if (!same(a.args[i], b.args[i])) return false;
  }
  return true;
}

/// Index arithmetic repeats a few small values over and over. With one node for each, the IR of a long kernel stays in
/// the processor's cache.
class RecentNodes {
 public:
  static NodePtr<ExprNode> node_like(ExprNode&& node) {
    if (node.size > largest_shared_expr || node.reads_memory || destroyed) return make_node(std::move(node));
    static thread_local RecentNodes recent;
    NodePtr<ExprNode>& known = recent.nodes_[node.identity % recent.nodes_.size()];
    if (!known || !same(*known, node)) known = make_node(std::move(node));
    return known;
  }

 private:
  static constexpr size_t capacity = 1024;

  ~RecentNodes() { destroyed = true; }

  static inline thread_local bool destroyed = false;  // a static object's destructor may still compile a kernel
  List<NodePtr<ExprNode>> nodes_{capacity};
};

TILE_API Expr::Expr(ExprNode node) {
  constexpr int size_limit = 1 << 24;
  node.hash = hash_combine(hash_combine(static_cast<uint64_t>(node.op), static_cast<uint64_t>(node.type)), node.bits);
  node.identity = hash_combine(
      node.hash, reinterpret_cast<uintptr_t>(node.variable.get()) ^ reinterpret_cast<uintptr_t>(node.buffer.get()));
  if (node.variable) node.hash = hash_combine(node.hash, hash_text(node.variable->name.c_str()));
  if (node.buffer) node.hash = hash_combine(node.hash, hash_text(node.buffer->name.c_str()));
  node.size = 1;
  node.depth = 1;
  node.reads_memory = node.op == Op::Load;
  for (const Expr& arg : node.args) {
    node.hash = hash_combine(node.hash, arg->hash);
    node.identity = hash_combine(node.identity, arg->identity);
    if (node.size < size_limit) node.size += arg->size < size_limit ? arg->size : size_limit;
    if (node.depth <= arg->depth) node.depth = arg->depth + 1;
    node.reads_memory = node.reads_memory || arg->reads_memory;
  }
  node_ = RecentNodes::node_like(std::move(node));
}

TILE_API Expr::Expr(const Variable& variable)
    : Expr(ExprNode{.op = Op::Variable, .type = variable->type, .variable = variable, .lanes = variable->lanes}) {}

TILE_API Expr::Expr(int64_t value) : Expr(literal(index_type, to_bits(value))) {}

TILE_API Variable make_variable(std::string_view name, DType type, int lanes) {
  return make_node(VariableNode{std::string(name), type, lanes});
}

TILE_API Buffer make_buffer(BufferNode node) { return make_node(std::move(node)); }

TILE_API Expr literal(DType type, Bits bits) { return Expr(ExprNode{.type = type, .bits = bits}); }

TILE_API Expr make_op(Op op, DType type, Exprs args) {
  const int lanes = args.back()->lanes;
  return Expr(ExprNode{.op = op, .type = type, .args = std::move(args), .lanes = lanes});
}

TILE_API Expr load(const Buffer& buffer, Exprs indices) {
  return Expr(ExprNode{
      .op = Op::Load, .type = buffer->type, .args = std::move(indices), .buffer = buffer, .lanes = buffer->lanes});
}

TILE_API Expr cast_to(DType type, const Expr& value) {
  if (value->type == type) return value;
  if (is_literal(value)) return literal(type, convert(value->type, type, value->bits));
  // Narrow floats convert only to and from float, which is all that the printers need to know.
  const bool through_float = is_narrow_float(type) || is_narrow_float(value->type);
  return make_op(Op::Cast, type, {through_float && type != DType::Float ? cast_to(DType::Float, value) : value});
}

TILE_API bool same(const Expr& a, const Expr& b) {
  return a.get() == b.get() || (a.defined() && b.defined() && same(*a.get(), *b.get()));
}

}  // namespace tile::detail
