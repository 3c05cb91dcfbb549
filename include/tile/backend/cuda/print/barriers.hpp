// The PTX of the instructions that synchronise: mbarriers, the barriers of warps, blocks, clusters and grids, and what
// warp specialisation needs.
#pragma once

#include "tile/backend/cuda/print/inline_ptx.hpp"
#include "tile/backend/print/statements.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail::ptx {

inline void spell(Printer& p, const MbarrierInit& init) {
  invoke(p, "tile_mbarrier_init", "unsigned barrier, int arrivals",
         assembly("mbarrier.init.shared::cta.b64 [%0], %1;", "", R"("r"(barrier), "r"(arrivals))"),
         {address(p, init.barrier), std::to_string(init.arrivals)});
}

inline void spell(Printer& p, const MbarrierExpect& expect) {
  invoke(p, expect.arrives ? "tile_mbarrier_arrive_expect" : "tile_mbarrier_expect", "unsigned barrier, int bytes",
         assembly(expect.arrives ? "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                                 : "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;",
                  "", R"("r"(barrier), "r"(bytes))"),
         {address(p, expect.barrier), std::to_string(expect.bytes)});
}
inline void spell(Printer& p, const MbarrierArrive& arrive) {
  if (!arrive.rank.defined()) {
    return invoke(p, "tile_mbarrier_arrive", "unsigned barrier",
                  assembly("mbarrier.arrive.shared::cta.b64 _, [%0];", "", R"("r"(barrier))"),
                  {address(p, arrive.barrier)});
  }
  invoke(p, "tile_mbarrier_arrive_in", "unsigned barrier, int rank",
         assembly("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 "
                  "_, [remote]; }",
                  "", R"("r"(barrier), "r"(rank))"),
         {address(p, arrive.barrier), p.bare(arrive.rank)});
}
inline void spell(Printer& p, const MbarrierComplete& complete) {
  if (!complete.receivers.defined()) {
    return invoke(
        p, "tile_mbarrier_complete", "unsigned barrier, int bytes",
        assembly("mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%0], %1;", "", R"("r"(barrier), "r"(bytes))"),
        {address(p, complete.barrier), p.bare(complete.bytes)});
  }
  invoke(p, "tile_mbarrier_complete_in", "unsigned barrier, int bytes, int receivers",
         "for (; receivers != 0; receivers &= receivers - 1)\n  " +
             assembly("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %2; "
                      "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [remote], %1; }",
                      "", R"("r"(barrier), "r"(bytes), "r"(__ffs(receivers) - 1))"),
         {address(p, complete.barrier), p.bare(complete.bytes), p.bare(complete.receivers)});
}
inline void spell(Printer& p, const MbarrierWait& wait) {
  invoke(
      p, "tile_mbarrier_wait", "unsigned barrier, int parity",
      assembly("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }",
               "", R"("r"(barrier), "r"(parity))"),
      {address(p, wait.barrier), p.bare(wait.parity)});
}

inline void spell(Printer& p, const OneLane& elected) {
  p.out.open(formatted("if ({}())",
                       p.out.helper("bool", "tile_elect", "",
                                    "int elected;\n" +
                                        assembly("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }",
                                                 R"("=r"(elected))") +
                                        "\nreturn elected;")));
  print_block(p, elected.body);
  p.out.close();
}
inline void spell(Printer& p, const WarpBarrier& /*barrier*/) { p.out.line("__syncwarp();"); }
inline void spell(Printer& p, const Barrier& barrier) {
  if (barrier.id == 0) return p.out.line("__syncthreads();");
  invoke(p, formatted("tile_barrier_{}_of_{}", barrier.id, barrier.threads), "",
         assembly(formatted("bar.sync {}, {};", barrier.id, barrier.threads)), {});
}
inline void spell(Printer& p, const TakeTurn& turn) {
  constexpr int first_id = 9;  // after those of the roles
  invoke(p, turn.passes ? "tile_pass_turn" : "tile_take_turn", "int id",
         assembly(turn.passes ? "bar.arrive %0, 256;" : "bar.sync %0, 256;", "", R"("r"(id))"),
         {turn.passes ? formatted("{} + (tile_warp / 4 + 1) % {}", first_id, turn.groups)
                      : formatted("{} + tile_warp / 4", first_id)});
}
inline void spell(Printer& p, const ClusterBarrier& barrier) {
  if (barrier.orders_memory)
    return invoke(p, "tile_sync_cluster", "", assembly("barrier.cluster.arrive; barrier.cluster.wait;"), {});
  invoke(p, "tile_cluster_barrier", "",
         assembly("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;"), {});
}
/// The driver gives a cooperative launch a counter, whose top bit flips when the blocks have added 2^31 between them.
inline void spell(Printer& p, const GridBarrier& /*barrier*/) {
  invoke(p, "tile_sync_grid", "",
         "__syncthreads();\nif (threadIdx.x == 0) {\n  unsigned long long workspace;\n"
         "  asm(\"{ .reg .b32 low, high; mov.b32 low, %%envreg2; mov.b32 high, %%envreg1; mov.b64 %0, {low, high}; }\" "
         ": \"=l\"(workspace));\n"
         "  unsigned* const arrived = (unsigned*)workspace + 1;\n  __threadfence();\n"
         "  const unsigned before = atomicAdd(arrived, blockIdx.x == 0 ? 0x80000001U - gridDim.x : 1U);\n"
         "  while ((*(volatile unsigned*)arrived ^ before) < 0x80000000U) {}\n  __threadfence();\n}\n__syncthreads();",
         {});
}
inline void spell(Printer& p, const SetRegisters& set) {
  const char* direction = set.grows ? "inc" : "dec";
  // It only changes speed, so the source also builds for sm_120 without the `a`.
  invoke(p, formatted("tile_registers_{}_{}", direction, set.count), "",
         formatted("#if defined(__CUDA_ARCH_SPECIFIC__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)\n{}\n#endif",
                   assembly(formatted("setmaxnreg.{}.sync.aligned.u32 {};", direction, set.count))),
         {});
}
inline void spell(Printer& p, const AdmitNextLaunch& /*admit*/) {
  invoke(p, "tile_admit_next_launch", "", assembly("griddepcontrol.launch_dependents;"), {});
}
inline void spell(Printer& p, const AwaitPreviousLaunch& wait) {
  if (!wait.holds_next) spell(p, AdmitNextLaunch{});
  invoke(p, "tile_await_previous_launch", "", assembly("griddepcontrol.wait;"), {});
}

}  // namespace tile::detail::ptx
