// Walking and rewriting the IR.
#pragma once

#include <algorithm>

#include "tile/ir/function.hpp"
#include "tile/support/function_ref.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

using ExprRewrite = FunctionRef<Expr(const Expr&)>;
using AccessRewrite = FunctionRef<Access(const Access&)>;
using Bindings = Map<Variable, Expr>;
using BufferSet = Set<Buffer>;

// One level.
TILE_API Expr with_args(const Expr& value, Exprs args);
TILE_API Expr map_args(const Expr& value, ExprRewrite rewrite);
TILE_API Stmt map_own_exprs(const Stmt& stmt, ExprRewrite rewrite);
TILE_API Stmt map_blocks(const Stmt& stmt, FunctionRef<Block(const Block&)> rewrite);
TILE_API bool has_blocks(const Stmt& stmt);
TILE_API void for_own_exprs(const Stmt& stmt, FunctionRef<void(const Expr&)> visit);
TILE_API void for_blocks(const Stmt& stmt, FunctionRef<void(const Block&)> visit);
/// The statement's accesses and the loads in its expressions, without those of nested statements.
TILE_API void for_own_accesses(const Stmt& stmt, FunctionRef<void(const Access&, Use)> visit);

// Every level, parents first.
TILE_API void walk(const Expr& value, FunctionRef<void(const Expr&)> visit);
TILE_API void walk(const Block& block, FunctionRef<void(const Stmt&)> visit);
TILE_API void for_accesses(const Block& block, FunctionRef<void(const Access&, Use)> visit);

/// Replaces each statement, children first. New statements without a location take that of the one they replace.
TILE_API Block rewrite(const Block& block, FunctionRef<Block(const Stmt&)> replace);
/// Gives `location` to every statement that has none.
TILE_API Block located(const Block& block, SourceLocation location);
/// Rewrites each whole expression of every statement.
TILE_API Block map_exprs(const Block& block, ExprRewrite rewrite);
/// Rewrites every access and load, inner ones first. A region whose rank grows gets points on the new first axes.
TILE_API Block map_accesses(const Block& block, AccessRewrite rewrite);
TILE_API Expr map_accesses(const Expr& value, AccessRewrite rewrite);
/// Puts `to` for `from` in accesses, with `prefix` before their indices.
TILE_API Block redirect(const Block& block, const Buffer& from, const Buffer& to, const Exprs& prefix = {});

/// Renames buffers, in their Allocates too.
using BufferMap = Map<Buffer, Buffer>;
TILE_API Block replace_buffers(const Block& block, const BufferMap& replacements);

TILE_API Expr substitute(const Expr& value, const Bindings& bindings);
TILE_API Exprs substitute(const Exprs& values, const Bindings& bindings);
TILE_API Block substitute(const Block& block, const Bindings& bindings);
TILE_API bool uses(const Expr& value, const Variable& variable);

template <StatementKind Kind>
bool contains(const Block& block) {
  bool found = false;
  walk(block, [&](const Stmt& stmt) { found = found || stmt.is<Kind>(); });
  return found;
}

/// The function with each launch's body replaced by `rewrite(launch)`.
TILE_API Function map_launches(Function function, FunctionRef<Block(const Launch&)> rewrite);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/ir/visit_impl.hpp"
#endif
