// Running passes on each role as on a block of its own, and turning roles into branches.
#pragma once

#include "tile/backend/cuda/abilities.hpp"
#include "tile/backend/cuda/warp_schedule.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// A launch for each role, which also declares the tiles that the roles share.
inline Block split_by_role(const Block& launches) {
  Block parts;
  for (const Stmt& stmt : launches) {
    const Launch& whole = *stmt.as<Launch>();
    const size_t before = parts.size();
    Block shared;
    for (const Stmt& inner : whole.body) {
      if (inner.is<Allocate>()) shared.push_back(inner);
      const auto* role = inner.as<Role>();
      if (role == nullptr) continue;
      Launch part = whole;
      part.thread = role->thread;
      part.threads = role->threads;
      part.registers =
          role->warps.registers != 0 ? role->warps.registers : registers_at_launch(integer_of(whole.threads), 1);
      part.body = shared;
      append(part.body, role->body);
      parts.emplace_back(std::move(part), stmt.location());
    }
    if (parts.size() == before) parts.push_back(stmt);
  }
  return parts;
}

inline Block join_roles(Block launches, const Block& parts) {
  const auto* part = parts.begin();
  for (Stmt& stmt : launches) {
    Launch whole = *stmt.as<Launch>();
    const auto* first = part;
    BufferSet shared;
    for (Stmt& inner : whole.body) {
      if (const auto* tile = inner.as<Allocate>()) shared.insert(tile->buffer);
      if (!inner.is<Role>()) continue;
      Role role = *inner.as<Role>();
      role.body = (part++)->as<Launch>()->body;
      role.body.erase_if(
          [&](const Stmt& own) { return own.is<Allocate>() && shared.contains(own.as<Allocate>()->buffer); });
      inner = Stmt(std::move(role), inner.location());
    }
    stmt = part == first ? *part++ : Stmt(std::move(whole), stmt.location());
  }
  return launches;
}

/// The pass, for a function whose launches may have roles.
template <class Pass>
  requires std::is_function_v<Pass>
auto per_role(Pass* pass) {
  return [pass](Function function, const auto&... options) {
    const Block launches = function.body;
    function.body = split_by_role(launches);
    function = pass(std::move(function), options...);
    function.body = join_roles(launches, function.body);
    return function;
  };
}

/// `last` before each way out of the block.
inline Block ending_with(const Block& body, const Block& last) {
  Block block = rewrite(body, [&](const Stmt& stmt) {
    Block before = stmt.is<ExitBlock>() ? last : Block();
    before.push_back(stmt);
    return before;
  });
  append(block, last);
  return block;
}

inline Block role_as_threads(const Role& role, const Launch& launch, int64_t barrier) {
  const int64_t first = role.warps.first_warp * warp_size;
  const int64_t even =
      registers_at_launch(integer_of(launch.threads), launch.min_blocks.defined() ? integer_of(launch.min_blocks) : 1);
  const Block body =
      rewrite(substitute(role.body, {{role.thread, role.threads == 1 ? Expr(0) : launch.thread - first}}),
              [&](const Stmt& stmt) -> Block {
                if (!stmt.is<Barrier>()) return {stmt};
                return role.threads == 1 ? Block() : Block{Barrier{barrier, first, role.threads}};
              });
  Block block;
  if (role.warps.registers != 0) block.emplace_back(SetRegisters{role.warps.registers, role.warps.registers >= even});
  append(block, role.threads == 1 ? only_if(less(launch.thread, first + warp_size), {OneLane{body}}) : body);
  return block;
}

/// Each role becomes a branch on the thread's number, with its register budget and a named barrier.
inline Function lower_roles(Function function) {
  return map_launches(std::move(function), [](const Launch& launch) {
    const auto is_role = [](const Stmt& stmt) { return stmt.is<Role>(); };
    const auto* first = find_if(launch.body, is_role);
    const auto* end = std::find_if_not(first, launch.body.end(), is_role);
    Block roles(first, end);
    sort_stably(roles, [](const Stmt& a, const Stmt& b) {
      return a.as<Role>()->warps.first_warp > b.as<Role>()->warps.first_warp;
    });
    Block chain;
    int64_t next_warp = integer_of(launch.threads) / warp_size;
    int64_t barrier = 0;
    for (const Stmt& stmt : roles) {
      const Role& role = *stmt.as<Role>();
      const auto below = [&](int64_t warp) { return less(launch.thread, warp * warp_size); };
      if (role.warps.end_warp < next_warp && !chain.empty()) chain = {Branch{below(next_warp), {}, chain}};
      chain = located({Branch{below(role.warps.end_warp), role_as_threads(role, launch, ++barrier), chain}},
                      stmt.location());
      next_warp = role.warps.first_warp;
    }
    Block body(launch.body.begin(), first);
    append(body, roles.empty() || next_warp == 0
                     ? chain
                     : located({Branch{less(launch.thread, next_warp * warp_size), {}, chain}}, roles[0].location()));
    body.insert(body.end(), end, launch.body.end());
    return body;
  });
}

/// A dependent launch sets its barriers up while the previous one ends, and waits for that before all else.
inline Function await_previous_launches(Function function) {
  for (Stmt& stmt : function.body) {
    Launch launch = *stmt.as<Launch>();
    if (!launch.dependent) continue;
    launch.dependent = Abilities(function).dependent_launch && !contains<GridBarrier>(launch.body);
    const auto* role = find_if(launch.body, [](const Stmt& one) { return one.is<Role>(); });
    if (launch.dependent)
      launch.body.insert(role != launch.body.end() ? role : launch.body.begin(),
                         {AwaitPreviousLaunch{}, stmt.location()});
    stmt = Stmt(std::move(launch), stmt.location());
  }
  return function;
}

}  // namespace tile::detail
