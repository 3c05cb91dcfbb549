// The walks and rewrites of visit.hpp. All go through a statement's `fields`, and so serve every kind.
#pragma once

#include <algorithm>

#include "tile/ir/visit.hpp"

namespace tile::detail {

/// Hands a statement's fields to whichever callbacks are set.
struct FieldCallbacks final : Fields {
  const FunctionRef<void(Expr&)>* on_value = nullptr;
  const FunctionRef<void(Block&)>* on_block = nullptr;
  const FunctionRef<void(Access&, Use)>* on_access = nullptr;

  void value(const char* /*name*/, Expr& value) override {
    if (on_value != nullptr && value.defined()) (*on_value)(value);
  }
  void block(const char* /*name*/, Block& block) override {
    if (on_block != nullptr) (*on_block)(block);
  }
  void access(const char* name, Access& access, Use use) override {
    Fields::access(name, access, use);
    if (on_access != nullptr) (*on_access)(access, use);
  }
  void region(const char* name, Region& region, Use use) override {
    Fields::region(name, region, use);
    while (region.extents.size() < region.indices.size()) region.extents.insert(region.extents.begin(), Expr());
  }

  FieldCallbacks& values_to(const FunctionRef<void(Expr&)>& callback) { return on_value = &callback, *this; }
  FieldCallbacks& blocks_to(const FunctionRef<void(Block&)>& callback) { return on_block = &callback, *this; }
  FieldCallbacks& accesses_to(const FunctionRef<void(Access&, Use)>& callback) { return on_access = &callback, *this; }
};

TILE_API Expr with_args(const Expr& value, Exprs args) {
  const auto identical = [](const Expr& a, const Expr& b) { return a.get() == b.get(); };
  if (std::equal(args.begin(), args.end(), value->args.begin(), value->args.end(), identical)) return value;
  return Expr(
      ExprNode{value->op, value->type, std::move(args), value->bits, value->variable, value->buffer, value->lanes});
}

TILE_API Expr map_args(const Expr& value, ExprRewrite rewrite) {
  Exprs args;  // empty until one changes
  for (size_t i = 0; i < value->args.size(); ++i) {
    Expr arg = rewrite(value->args[i]);
    if (arg.get() == value->args[i].get()) continue;
    if (args.empty()) args = value->args;
    args[i] = std::move(arg);
  }
  return args.empty() ? value : with_args(value, std::move(args));
}

TILE_API Stmt map_own_exprs(const Stmt& stmt, ExprRewrite rewrite) {
  return stmt.edited(FieldCallbacks().values_to([&](Expr& value) { value = rewrite(value); }));
}

TILE_API Stmt map_blocks(const Stmt& stmt, FunctionRef<Block(const Block&)> rewrite) {
  return has_blocks(stmt) ? stmt.edited(FieldCallbacks().blocks_to([&](Block& block) { block = rewrite(block); }))
                          : stmt;
}

TILE_API bool has_blocks(const Stmt& stmt) {
  bool found = false;
  for_blocks(stmt, [&](const Block&) { found = true; });
  return found;
}

TILE_API void for_own_exprs(const Stmt& stmt, FunctionRef<void(const Expr&)> visit) {
  stmt.inspect(FieldCallbacks().values_to(visit));
}

TILE_API void for_blocks(const Stmt& stmt, FunctionRef<void(const Block&)> visit) {
  stmt.inspect(FieldCallbacks().blocks_to(visit));
}

TILE_API void for_own_accesses(const Stmt& stmt, FunctionRef<void(const Access&, Use)> visit) {
  const auto visit_loads = [&](const Expr& value) {
    if (!value->reads_memory) return;
    walk(value, [&](const Expr& node) {
      if (node->op == Op::Load) visit({node->buffer, node->args}, Use::Read);
    });
  };
  stmt.inspect(FieldCallbacks().values_to(visit_loads).accesses_to(visit));
}

TILE_API void walk(const Expr& value, FunctionRef<void(const Expr&)> visit) {
  visit(value);
  for (const Expr& arg : value->args) walk(arg, visit);
}

TILE_API void walk(const Block& block, FunctionRef<void(const Stmt&)> visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for_blocks(stmt, [&](const Block& inner) { walk(inner, visit); });
  }
}

TILE_API void for_accesses(const Block& block, FunctionRef<void(const Access&, Use)> visit) {
  walk(block, [&](const Stmt& stmt) { for_own_accesses(stmt, visit); });
}

TILE_API Block rewrite(const Block& block, FunctionRef<Block(const Stmt&)> replace) {
  Block result;
  for (const Stmt& stmt : block) {
    const Stmt rebuilt = map_blocks(stmt, [&](const Block& inner) { return rewrite(inner, replace); });
    for (Stmt& made : located(replace(rebuilt), stmt.location())) result.push_back(std::move(made));
  }
  return result;
}

TILE_API Block located(const Block& block, SourceLocation location) {
  if (location.file == nullptr) return block;
  Block result;
  result.reserve(block.size());
  for (const Stmt& stmt : block) {
    const auto locate = [&](const Block& inner) { return located(inner, location); };
    result.push_back(stmt.location().file != nullptr ? stmt : map_blocks(stmt, locate).at(location));
  }
  return result;
}

TILE_API Block map_exprs(const Block& block, ExprRewrite rewrite) {
  Block result;
  result.reserve(block.size());
  for (const Stmt& stmt : block) {
    result.push_back(stmt.edited(
        FieldCallbacks().values_to([&](Expr& value) { value = rewrite(value); }).blocks_to([&](Block& inner) {
          inner = map_exprs(inner, rewrite);
        })));
  }
  return result;
}

TILE_API Expr map_accesses(const Expr& value, AccessRewrite rewrite) {
  Expr rebuilt = map_args(value, [&](const Expr& arg) { return map_accesses(arg, rewrite); });
  if (!rebuilt->buffer) return rebuilt;
  Access access = rewrite({rebuilt->buffer, rebuilt->args});
  return Expr(ExprNode{value->op, value->type, std::move(access.indices), 0, {}, access.buffer, value->lanes});
}

TILE_API Block map_accesses(const Block& block, AccessRewrite rewrite) {
  Block result;
  result.reserve(block.size());
  for (const Stmt& stmt : block) {
    result.push_back(stmt.edited(FieldCallbacks()
                                     .values_to([&](Expr& value) { value = map_accesses(value, rewrite); })
                                     .accesses_to([&](Access& access, Use) { access = rewrite(access); })
                                     .blocks_to([&](Block& inner) { inner = map_accesses(inner, rewrite); })));
  }
  return result;
}

TILE_API Block redirect(const Block& block, const Buffer& from, const Buffer& to, const Exprs& prefix) {
  return map_accesses(block, [&](const Access& access) {
    if (access.buffer != from) return access;
    Access moved{to, prefix};
    moved.indices.insert(moved.indices.end(), access.indices.begin(), access.indices.end());
    return moved;
  });
}

TILE_API Block replace_buffers(const Block& block, const BufferMap& replacements) {
  const auto replaced = [&](const Buffer& buffer) {
    const auto* found = replacements.find(buffer);
    return found != nullptr ? *found : buffer;
  };
  const Block accessed = map_accesses(block, [&](const Access& access) {
    return Access{replaced(access.buffer), access.indices};
  });
  return rewrite(accessed, [&](const Stmt& stmt) -> Block {
    if (!stmt.is<Allocate>()) return {stmt};
    Allocate allocate = *stmt.as<Allocate>();
    allocate.buffer = replaced(allocate.buffer);
    return {allocate};
  });
}

TILE_API Expr substitute(const Expr& value, const Bindings& bindings) {
  if (value->op != Op::Variable) return map_args(value, [&](const Expr& arg) { return substitute(arg, bindings); });
  const auto* found = bindings.find(value->variable);
  return found != nullptr ? *found : value;
}

TILE_API Exprs substitute(const Exprs& values, const Bindings& bindings) {
  Exprs result;
  result.reserve(values.size());
  for (const Expr& value : values) result.push_back(value.defined() ? substitute(value, bindings) : value);
  return result;
}

TILE_API Block substitute(const Block& block, const Bindings& bindings) {
  return map_exprs(block, [&](const Expr& value) { return substitute(value, bindings); });
}

TILE_API bool uses(const Expr& value, const Variable& variable) {
  return value->variable == variable || any_of(value->args, [&](const Expr& arg) { return uses(arg, variable); });
}

TILE_API Function map_launches(Function function, FunctionRef<Block(const Launch&)> rewrite) {
  for (Stmt& stmt : function.body) {
    Launch launch = *stmt.as<Launch>();
    launch.body = located(rewrite(launch), stmt.location());
    stmt = Stmt(std::move(launch), stmt.location());
  }
  return function;
}

}  // namespace tile::detail
