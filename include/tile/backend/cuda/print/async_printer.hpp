// Each instruction that moves data or synchronises, as a call to a helper of inline PTX.
#pragma once

#include "tile/backend/cuda/print/scalar_printer.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail {

class CudaAsyncPrinter : public CudaScalarPrinter {
 protected:
  using CudaScalarPrinter::CudaScalarPrinter;

  virtual std::string tensor_map_name(const TensorMap& map) = 0;

  std::string tensor_map_type() {
    return define("tile_tensor_map", "struct alignas(64) tile_tensor_map { unsigned long long opaque[16]; };");
  }

  using Texts = std::vector<std::string>;

  std::string pointer(const Access& access) { return "&" + element(access); }
  /// 16-bit registers as the 32-bit words that instructions take.
  std::string words(const Access& access) { return "(unsigned*)" + pointer(access); }
  std::string address(const Access& access) {
    const std::string function = shared_address();
    return formatted("{}({})", function, pointer(access));
  }

  /// `pattern` with the numbers from `first`, `count` times over.
  static std::string numbered(const char* pattern, int64_t first, int64_t count) {
    std::string list;
    for (int64_t i = 0; i < count; ++i)
      list += (i == 0 ? "" : ", ") + formatted_list(pattern, {format_argument(first + i)});
    return list;
  }

  static std::string assembly(const std::string& ptx, const std::string& outputs = "", const std::string& inputs = "") {
    const char* gap = ptx.size() + outputs.size() + inputs.size() > 80 ? "\n    " : " ";
    return formatted(R"(asm volatile("{}"{}: {}{}: {} : "memory");)", ptx, gap, outputs, outputs.empty() ? "" : gap,
                     inputs);
  }

  void invoke(const std::string& name, const std::string& parameters, const std::string& body, const Texts& arguments) {
    line(formatted("{}({});", helper("void", name, parameters, body), join(arguments, ", ")));
  }

  void spell(const Move& move) {
    const int64_t bytes = move.count * bytes_of(move.source.buffer->type);
    const char* word = bytes == 16 ? "uint4" : bytes == 8 ? "uint2" : bytes == 4 ? "unsigned" : "unsigned short";
    const std::string target = pointer(move.target);
    line(formatted("*({0}*){1} = *(const {0}*){2};", word, target, pointer(move.source)));
  }

  void spell(const ConvertPair& pair) {
    const DType type = pair.target.buffer->type;
    if (bytes_of(type) == 1) {
      return invoke(
          formatted("tile_floats_to_{}", name_of(type)), "void* pair, float low, float high",
          formatted(
              R"(asm("cvt.rn.satfinite.{}x2.f32 %0, %2, %1;" : "=h"(*(unsigned short*)pair) : "f"(low), "f"(high));)",
              ptx_type(type)),
          {pointer(pair.target), text(pair.low), text(pair.high)});
    }
    const std::string body =
        gpu().deep_mma
            ? formatted(R"(asm("cvt.rn.{}x2.f32 %0, %2, %1;" : "=r"(*pair) : "f"(low), "f"(high));)", ptx_type(type))
            : formatted("*pair = {0}(low) | (unsigned){0}(high) << 16;", conversion(DType::Float, type));
    invoke(formatted("tile_floats_to_{}", name_of(type)), "unsigned* pair, float low, float high", body,
           {words(pair.target), text(pair.low), text(pair.high)});
  }

  /// The nibbles become the low bits of a power of two whose last place is 1, which is then taken away.
  void spell(const WidenPair& pair) {
    const DType type = pair.target.buffer->type;
    const auto twice = [&](int64_t value) { return convert(DType::Int64, type, to_bits(value)) * 0x10001U; };
    const int64_t power = type == DType::Half ? 1024 : 128;
    invoke(formatted("tile_nibbles_to_{}_less_{}", name_of(type), pair.offset), "unsigned* pair, unsigned word",
           formatted("asm(\"lop3.b32 %0, %0, 0xf000f, {:#x}, 0xea;\" : \"+r\"(word));\n"
                     R"(asm("fma.rn.{}x2 %0, %1, %2, %3;" : "=r"(*pair) : "r"(word), "r"({:#x}U), "r"({:#x}U));)",
                     twice(power), ptx_type(type), twice(1), twice(-power - pair.offset)),
           {words(pair.target), bare(pair.word)});
  }

  void spell(const AtomicAddVector& add) {
    invoke(formatted("tile_atomic_add_floatx{}", add.count), "float* p, const float* x",
           assembly(
               formatted("red.relaxed.gpu.global.add.v{}.f32 [%0], {{{}}};", add.count, numbered("%{}", 1, add.count)),
               "", R"("l"(p), )" + numbered("\"f\"(x[{}])", 0, add.count)),
           {pointer(add.target), pointer(add.source)});
  }

  /// The parts of a copy instruction that an eviction hint adds. Its operand is number `operand`.
  struct CacheHint {
    std::string name;
    std::string qualifier;
    std::string operand;
    std::string input;
  };
  CacheHint cache_hint(Eviction eviction, int64_t operand) {
    if (eviction == Eviction::Normal) return {};
    const std::string name = eviction == Eviction::First ? "evict_first" : "evict_last";
    const std::string policy =
        helper("unsigned long long", "tile_" + name, "",
               formatted("unsigned long long policy;\nasm(\"createpolicy.fractional.L2::{}.b64 %0, 1.0;\" : "
                         "\"=l\"(policy));\nreturn policy;",
                         name));
    return {"_" + name, ".L2::cache_hint", formatted(", %{}", operand), formatted(", \"l\"({}())", policy)};
  }

  void spell(const AsyncMove& move) {
    const int64_t bytes = move.count * bytes_of(move.source.buffer->type);
    const std::string ptx = formatted("cp.async.{}.shared.global{} [%0], [%1], {}, %2;", bytes == 16 ? "cg" : "ca",
                                      bytes == 16 ? ".L2::128B" : "", bytes);
    invoke(formatted("tile_copy_async_{}", bytes), "unsigned target, const void* source, bool inside",
           assembly(ptx, "", formatted(R"("r"(target), "l"(source), "r"(inside ? {} : 0))", bytes)),
           {address(move.target), pointer(move.source), text(move.inside)});
  }
  void spell(const AsyncCommit& /*commit*/) { invoke("tile_async_commit", "", assembly("cp.async.commit_group;"), {}); }
  void spell(const AsyncWait& wait) {
    invoke(formatted("tile_async_wait_{}", wait.pending), "",
           assembly(formatted("cp.async.wait_group {};", wait.pending)), {});
  }

  void spell(const ProxyFence& /*fence*/) {
    invoke("tile_fence_proxy", "", assembly("fence.proxy.async.shared::cta;"), {});
  }

  void spell(const MbarrierInit& init) {
    invoke("tile_mbarrier_init", "unsigned barrier, int arrivals",
           assembly("mbarrier.init.shared::cta.b64 [%0], %1;", "", R"("r"(barrier), "r"(arrivals))"),
           {address(init.barrier), std::to_string(init.arrivals)});
  }

  void spell(const MbarrierExpect& expect) {
    invoke(expect.arrives ? "tile_mbarrier_arrive_expect" : "tile_mbarrier_expect", "unsigned barrier, int bytes",
           assembly(expect.arrives ? "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                                   : "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;",
                    "", R"("r"(barrier), "r"(bytes))"),
           {address(expect.barrier), std::to_string(expect.bytes)});
  }
  void spell(const MbarrierArrive& arrive) {
    if (!arrive.rank.defined()) {
      return invoke("tile_mbarrier_arrive", "unsigned barrier",
                    assembly("mbarrier.arrive.shared::cta.b64 _, [%0];", "", R"("r"(barrier))"),
                    {address(arrive.barrier)});
    }
    invoke("tile_mbarrier_arrive_in", "unsigned barrier, int rank",
           assembly("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 "
                    "_, [remote]; }",
                    "", R"("r"(barrier), "r"(rank))"),
           {address(arrive.barrier), bare(arrive.rank)});
  }
  void spell(const MbarrierWait& wait) {
    invoke("tile_mbarrier_wait", "unsigned barrier, int parity",
           assembly(
               "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }",
               "", R"("r"(barrier), "r"(parity))"),
           {address(wait.barrier), bare(wait.parity)});
  }

  void add_coordinates(const Access& corner, Texts& arguments) {
    for (const Expr& index : reversed(corner.indices)) arguments.push_back(text(cast_to(DType::Int32, index)));
  }
  /// From sm_120 a copy to `shared::cluster` is a call to the driver's software. NVRTC before 12.8 has only that form.
  void spell(const TensorLoad& load) {
    const int64_t rank = std::ssize(load.box);
    const bool shared = load.receivers.defined();
    const CacheHint hint = cache_hint(load.eviction, 3 + rank + (shared ? 1 : 0));
    Texts arguments{address(load.target), "&" + tensor_map_name(load.map()), address(load.barrier)};
    add_coordinates(load.corner, arguments);
    if (shared) arguments.push_back(bare(load.receivers));
    const std::string ptx = formatted(
        "cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes{}{} [%0], [%1, {{{}}}], "
        "[%2]{}{};",
        rank, shared || gpu().exclusive ? "cluster" : "cta", shared ? ".multicast::cluster" : "", hint.qualifier,
        numbered("%{}", 3, rank), shared ? formatted(", %{}", 3 + rank) : "", hint.operand);
    invoke(formatted("tile_tma_{}_{}d{}", shared ? "multicast" : "load", rank, hint.name),
           formatted("unsigned target, const {}* map, unsigned barrier, {}{}", tensor_map_type(),
                     numbered("int x{}", 0, rank), shared ? ", unsigned short receivers" : ""),
           assembly(ptx, "",
                    R"("r"(target), "l"(map), "r"(barrier), )" + numbered("\"r\"(x{})", 0, rank) +
                        (shared ? R"(, "h"(receivers))" : "") + hint.input),
           arguments);
  }
  void spell(const TensorStore& store) {
    const int64_t rank = std::ssize(store.box);
    const CacheHint hint = cache_hint(store.eviction, 2 + rank);
    Texts arguments{address(store.source), "&" + tensor_map_name(store.map())};
    add_coordinates(store.corner, arguments);
    const std::string ptx =
        formatted("cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group{} [%1, {{{}}}], [%0]{};",
                  store.adds ? ".reduce" : "", rank, store.adds ? ".add" : "", hint.qualifier, numbered("%{}", 2, rank),
                  hint.operand);
    invoke(formatted("tile_tma_{}_{}d{}", store.adds ? "add" : "store", rank, hint.name),
           formatted("unsigned source, const {}* map, {}", tensor_map_type(), numbered("int x{}", 0, rank)),
           assembly(ptx, "", R"("r"(source), "l"(map), )" + numbered("\"r\"(x{})", 0, rank) + hint.input), arguments);
  }
  void spell(const StoreCommit& /*commit*/) {
    invoke("tile_store_commit", "", assembly("cp.async.bulk.commit_group;"), {});
  }
  void spell(const StoreWait& wait) {
    invoke(formatted("tile_store_wait_{}", wait.pending), "",
           assembly(formatted("cp.async.bulk.wait_group.read {};", wait.pending)), {});
  }

  void spell(const OneLane& elected) {
    open(formatted(
        "if ({}())",
        helper("bool", "tile_elect", "",
               "int elected;\n" +
                   assembly("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }", R"("=r"(elected))") +
                   "\nreturn elected;")));
    print(elected.body);
    close();
  }
  void spell(const WarpBarrier& /*barrier*/) { line("__syncwarp();"); }
  void spell(const Barrier& barrier) {
    if (barrier.id == 0) return line("__syncthreads();");
    invoke(formatted("tile_barrier_{}_of_{}", barrier.id, barrier.threads), "",
           assembly(formatted("bar.sync {}, {};", barrier.id, barrier.threads)), {});
  }
  void spell(const TakeTurn& turn) {
    constexpr int first_id = 9;  // after those of the roles
    invoke(turn.passes ? "tile_pass_turn" : "tile_take_turn", "int id",
           assembly(turn.passes ? "bar.arrive %0, 256;" : "bar.sync %0, 256;", "", R"("r"(id))"),
           {turn.passes ? formatted("{} + (tile_warp / 4 + 1) % {}", first_id, turn.groups)
                        : formatted("{} + tile_warp / 4", first_id)});
  }
  void spell(const ClusterStore& store) {
    const std::string type = type_name(store.target.buffer->type);
    if (store.barrier.buffer) {
      return invoke(
          formatted("tile_send_{}", name_of(store.target.buffer->type)),
          formatted("unsigned target, {} x, unsigned barrier, int rank", type),
          assembly("{ .reg .b32 to, on; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 on, %2, %3; "
                   "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [on]; }",
                   "", R"("r"(target), "r"(*(unsigned*)&x), "r"(barrier), "r"(rank))"),
          {address(store.target), bare(store.value), address(store.barrier), bare(store.rank)});
    }
    invoke(formatted("tile_store_{}_in", name_of(store.target.buffer->type)),
           formatted("{0}* p, {0} x, int rank", type),
           formatted("asm(\"mapa.u64 %0, %0, %1;\" : \"+l\"(p) : \"r\"(rank));\n*(volatile {}*)p = x;", type),
           {pointer(store.target), bare(store.value), bare(store.rank)});
  }
  void spell(const ClusterBarrier& barrier) {
    if (barrier.orders_memory)
      return invoke("tile_sync_cluster", "", assembly("barrier.cluster.arrive; barrier.cluster.wait;"), {});
    invoke("tile_cluster_barrier", "",
           assembly("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;"), {});
  }
  /// The driver gives a cooperative launch a counter, whose top bit flips when the blocks have added 2^31 between them.
  void spell(const GridBarrier& /*barrier*/) {
    invoke(
        "tile_sync_grid", "",
        "__syncthreads();\nif (threadIdx.x == 0) {\n  unsigned long long workspace;\n"
        "  asm(\"{ .reg .b32 low, high; mov.b32 low, %%envreg2; mov.b32 high, %%envreg1; mov.b64 %0, {low, high}; }\" "
        ": \"=l\"(workspace));\n"
        "  unsigned* const arrived = (unsigned*)workspace + 1;\n  __threadfence();\n"
        "  const unsigned before = atomicAdd(arrived, blockIdx.x == 0 ? 0x80000001U - gridDim.x : 1U);\n"
        "  while ((*(volatile unsigned*)arrived ^ before) < 0x80000000U) {}\n  __threadfence();\n}\n__syncthreads();",
        {});
  }
  void spell(const SetRegisters& set) {
    const char* direction = set.grows ? "inc" : "dec";
    invoke(formatted("tile_registers_{}_{}", direction, set.count), "",
           assembly(formatted("setmaxnreg.{}.sync.aligned.u32 {};", direction, set.count)), {});
  }
  void spell(const AwaitPreviousLaunch& /*wait*/) {
    invoke("tile_await_previous_launch", "", assembly("griddepcontrol.launch_dependents; griddepcontrol.wait;"), {});
  }
};

}  // namespace tile::detail
