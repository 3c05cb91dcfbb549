// Running a pass on each role of a warp-specialised launch as on a block of its own.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// How many of the launch's blocks are to fit on a multiprocessor.
inline int64_t blocks_together(const Launch& launch) {
  return launch.min_blocks.defined() ? integer_of(launch.min_blocks) : 1;
}

/// A launch for each role, which also declares the tiles that the roles share.
inline Block split_by_role(const Block& launches, const GpuCapabilities& gpu) {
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
      part.registers = role->warps.registers != 0
                           ? role->warps.registers
                           : gpu.registers_at_launch(integer_of(whole.threads), blocks_together(whole));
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

/// Runs `pass` on each role as on a launch of its own, so that it needs no knowledge of roles.
inline Function per_role(Function function, const GpuCapabilities& gpu, FunctionRef<Function(Function)> pass) {
  const Block launches = function.body;
  function.body = split_by_role(launches, gpu);
  function = pass(std::move(function));
  function.body = join_roles(launches, function.body);
  return function;
}

/// The function with the body of each role, or of a launch that has none, replaced by `rewrite`'s. That may add notes.
inline Function map_roles(Function function, const GpuCapabilities& gpu,
                          FunctionRef<Block(const Launch&, List<Note>&)> rewrite) {
  List<Note> report = function.report;
  function = per_role(std::move(function), gpu, [&](Function parts) {
    return map_launches(std::move(parts), [&](const Launch& launch) { return rewrite(launch, report); });
  });
  function.report = std::move(report);
  return function;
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

}  // namespace tile::detail
