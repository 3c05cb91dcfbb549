// What the script's printer and parser agree on.
#pragma once

#include "tile/ir/function.hpp"

namespace tile::detail {

/// Raise it with any change that gives old text a new meaning, or makes it invalid, and migrate the old text on
/// reading. Tuning records are found by a digest of the traced script, so they must then be looked up by the old text
/// too.
inline constexpr int64_t script_version = 1;

inline constexpr const char* stage_words[] = {"traced", "specialized", "legalized", "optimized"};
inline constexpr const char* scope_words[] = {"tensor", "shared", "fragment", "local"};
inline constexpr const char* provision_words[] = {"caller", "output", "workspace"};

struct BufferFlag {
  const char* word;
  bool BufferNode::*member;
};
inline constexpr BufferFlag buffer_flags[] = {{"may_alias", &BufferNode::may_alias},
                                              {"nibbles", &BufferNode::nibbles},
                                              {"reducer", &BufferNode::reducer},
                                              {"addressed", &BufferNode::addressed}};

/// The type that a script leaves unsaid, for an operation on `args`.
inline DType usual_type(Op op, const Exprs& args) {
  if (op == Op::Address) return DType::UInt32;
  return is_comparison(op) ? DType::Bool : args[op == Op::Select ? 1 : 0]->type;
}

}  // namespace tile::detail
