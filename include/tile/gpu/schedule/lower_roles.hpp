// The last step of warp specialisation: roles become ordinary control flow.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/schedule.hpp"

namespace tile::detail {

inline Block role_as_threads(const Role& role, const Launch& launch, const GpuCapabilities& gpu, int64_t barrier) {
  const int64_t first = role.warps.first_warp * gpu.warp_width;
  const int64_t even = gpu.registers_at_launch(integer_of(launch.threads),
                                               launch.min_blocks.defined() ? integer_of(launch.min_blocks) : 1);
  const Block body =
      rewrite(substitute(role.body, {{role.thread, role.threads == 1 ? Expr(0) : launch.thread - first}}),
              [&](const Stmt& stmt) -> Block {
                if (!stmt.is<Barrier>()) return {stmt};
                return role.threads == 1 ? Block() : Block{Barrier{barrier, first, role.threads}};
              });
  Block block;
  if (role.warps.registers != 0) block.emplace_back(SetRegisters{role.warps.registers, role.warps.registers >= even});
  append(block, role.threads == 1 ? only_if(less(launch.thread, first + gpu.warp_width), {OneLane{body}}) : body);
  return block;
}

/// Each role becomes a branch on the thread's number, with its register budget and a named barrier.
///
///   role warps 0 to 3: a; barrier()     becomes     if thread < 128: set_registers(...); a; barrier(id, 128 threads)
///   role warps 4 to 7: b                            else: set_registers(...); b
template <GpuBackend Gpu>
struct LowerRoles {
  static constexpr Contract contract{.name = "lower_roles", .needs = Form::Synchronized, .gives = Form::NoRoles};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    return map_launches(std::move(function), [&](const Launch& launch) {
      const auto is_role = [](const Stmt& stmt) { return stmt.is<Role>(); };
      const auto* first = find_if(launch.body, is_role);
      const auto* end = std::find_if_not(first, launch.body.end(), is_role);
      Block roles(first, end);
      sort_stably(roles, [](const Stmt& a, const Stmt& b) {
        return a.as<Role>()->warps.first_warp > b.as<Role>()->warps.first_warp;
      });
      Block chain;
      int64_t next_warp = integer_of(launch.threads) / gpu.warp_width;
      int64_t barrier = 0;
      for (const Stmt& stmt : roles) {
        const Role& role = *stmt.as<Role>();
        const auto below = [&](int64_t warp) { return less(launch.thread, warp * gpu.warp_width); };
        if (role.warps.end_warp < next_warp && !chain.empty()) chain = Block{Branch{below(next_warp), {}, chain}};
        chain = located({Branch{below(role.warps.end_warp), role_as_threads(role, launch, gpu, ++barrier), chain}},
                        stmt.location());
        next_warp = role.warps.first_warp;
      }
      Block body(launch.body.begin(), first);
      append(body,
             roles.empty() || next_warp == 0
                 ? chain
                 : located({Branch{less(launch.thread, next_warp * gpu.warp_width), {}, chain}}, roles[0].location()));
      body.insert(body.end(), end, launch.body.end());
      return body;
    });
  }
};

}  // namespace tile::detail
