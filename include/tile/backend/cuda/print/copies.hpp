// The PTX of the instructions that move data: vector moves, packed conversions, cp.async, TMA and stores to a cluster.
#pragma once

#include "tile/backend/cuda/print/inline_ptx.hpp"
#include "tile/backend/cuda/print/two_products.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail::ptx {

inline void spell(Printer& p, const Move& move) {
  const int64_t bytes = move.count * bytes_of(move.source.buffer->type);
  const char* word = bytes == 16 ? "uint4" : bytes == 8 ? "uint2" : bytes == 4 ? "unsigned" : "unsigned short";
  const std::string target = pointer(p, move.target);
  p.out.line(formatted("*({0}*){1} = *(const {0}*){2};", word, target, pointer(p, move.source)));
}

inline void spell(Printer& p, const ConvertPair& pair) {
  const DType type = pair.target.buffer->type;
  if (bytes_of(type) == 1) {
    return invoke(
        p, formatted("tile_floats_to_{}", name_of(type)), "void* pair, float low, float high",
        formatted(
            R"(asm("cvt.rn.satfinite.{}x2.f32 %0, %2, %1;" : "=h"(*(unsigned short*)pair) : "f"(low), "f"(high));)",
            ptx_type(type)),
        {pointer(p, pair.target), p.text(pair.low), p.text(pair.high)});
  }
  const std::string body =
      gpu(p).deep_mma
          ? formatted(R"(asm("cvt.rn.{}x2.f32 %0, %2, %1;" : "=r"(*pair) : "f"(low), "f"(high));)", ptx_type(type))
          : formatted("*pair = {0}(low) | (unsigned){0}(high) << 16;", p.conversion(DType::Float, type));
  invoke(p, formatted("tile_floats_to_{}", name_of(type)), "unsigned* pair, float low, float high", body,
         {words(p, pair.target), p.text(pair.low), p.text(pair.high)});
}

/// Of a word's two low bytes. The instruction gives halves, which reach bfloat16 through float.
inline std::string widen_float8s(Printer& p, DType type) {
  const char* ptx = type == DType::Half
                        ? "cvt.rn.f16x2.e4m3x2 %0, %1;"
                        : "{ .reg .b16 a, b; .reg .f32 x, y; cvt.rn.f16x2.e4m3x2 %0, %1; mov.b32 {a, b}, %0; "
                          "cvt.f32.f16 x, a; cvt.f32.f16 y, b; cvt.rn.bf16x2.f32 %0, y, x; }";
  return p.out.helper("unsigned", formatted("tile_e4m3x2_to_{}x2", name_of(type)), "unsigned word",
                      formatted("asm(\"{}\" : \"=r\"(word) : \"h\"((unsigned short)word));\nreturn word;", ptx));
}

/// The integers become the low bits of a power of two whose last place is 1, which is then taken away. bfloat16 has
/// room for only seven. There the eighth goes into the exponent of what is taken away.
///
/// The bits of a float4_e2m1 go to the sign, the lowest of the exponent and the highest of the mantissa, which keeps
/// its subnormal one. A product then makes up for the exponent's larger bias.
inline void spell(Printer& p, const WidenPair& pair) {
  const DType type = pair.target.buffer->type;
  const auto twice = [&](double value) {
    return formatted("{:#x}U", convert(DType::Double, type, to_bits(value)) * 0x10001U);
  };
  const std::string fma_function = p.out.helper(
      "unsigned", formatted("tile_fma_{}x2", name_of(type)), "unsigned a, unsigned b, unsigned c",
      formatted("asm(\"fma.rn.{}x2 %0, %0, %1, %2;\" : \"+r\"(a) : \"r\"(b), \"r\"(c));\nreturn a;", ptx_type(type)));
  const std::string merge_function = and_or(p);
  const auto fma = [&](const std::string& a, const std::string& b, const std::string& c) {
    return formatted("{}({}, {}, {})", fma_function, a, b, c);
  };
  const double power = type == DType::Half ? 1024 : 128;
  const auto offset = static_cast<double>(pair.offset);
  const auto above_power = [&](Bits mask) {
    return formatted("{}(word, {:#x}U, {})", merge_function, mask * 0x10001U, twice(power));
  };
  if (const Optional<TwoProducts> cheaper = as_two_products(pair, power)) {
    return invoke(p, formatted("tile_nibbles_to_{}_times", name_of(type)),
                  "unsigned* pair, unsigned word, unsigned multiple, unsigned start, unsigned factor",
                  formatted("*pair = {};", fma(fma(above_power(15), "multiple", "start"), "factor", twice(-0.0))),
                  {words(p, pair.target), p.bare(pair.word), twice(cheaper->multiple),
                   twice(-(power + offset) * cheaper->multiple), twice(cheaper->factor)});
  }
  std::string x = fma(above_power((Bits{1} << pair.bits) - 1), twice(1), twice(-power - offset));
  // Flipping the top bits undoes the flip that made signed bytes unsigned, so that the compiler drops both.
  const bool flips = pair.bits == 8 && type == DType::BFloat16 && pair.offset == 128;
  if (pair.bits == 8 && type == DType::BFloat16) {
    x = flips ? fma(above_power(0x80), twice(-1), above_power(0x7f))
              : fma(above_power(0x7f), twice(1), fma(above_power(0x80), twice(1), twice(-256)));
  }
  const std::string spread = pair.bits == 8 && !pair.floats
                                 ? formatted("word = __byte_perm(word{}, 0, 0x4140);\n", flips ? " ^ 0x8080U" : "")
                                 : "";
  std::string name =
      formatted("tile_{}_to_{}_less_{}", pair.bits == 4 ? "nibbles" : "bytes", name_of(type), pair.offset);
  if (pair.floats && pair.bits == 8) {
    name = formatted("tile_float8s_to_{}", name_of(type));
    x = widen_float8s(p, type) + "(word)";
  } else if (pair.floats) {
    name = formatted("tile_float4s_to_{}", name_of(type));
    x = type == DType::Half ? fma("(word << 9 & 0x0e000e00U) | (word << 12 & 0x80008000U)", twice(0x1p14), twice(-0.0))
                            : fma("(word & 0x000f000fU) * 0x1040U & 0x81c081c0U", twice(0x1p126), twice(-0.0));
  }
  std::string parameters = "unsigned* pair, unsigned word";
  Texts arguments{words(p, pair.target), p.bare(pair.word)};
  if (pair.zero.defined()) {
    name += "_zero";
    parameters += ", unsigned zero";
    arguments.push_back(p.text(pair.zero));
    x = fma("zero", twice(-1), x);
  }
  for (const auto& [factor, label] : {std::pair{&pair.scale, "scale"}, std::pair{&pair.scale_rest, "rest"}}) {
    if (!factor->defined()) break;
    name += formatted("_{}", label);
    parameters += formatted(", unsigned {}", label);
    arguments.push_back(p.text(*factor));
  }
  const std::string addend = pair.scale_rest.defined() ? fma("x", "rest", twice(-0.0)) : twice(-0.0);
  invoke(p, name, parameters,
         formatted("{}const unsigned x = {};\n*pair = {};", spread, x,
                   pair.scale.defined() ? fma("x", "scale", addend) : "x"),
         arguments);
}

inline void spell(Printer& p, const AtomicAddVector& add) {
  if (const DType type = add.target.buffer->type; is_float16(type)) {
    const int64_t pairs = add.count / 2;
    const std::string ptx = pairs == 1
                                ? formatted("{}x2 [%0], %1", ptx_type(type))
                                : formatted("v{}.{}x2 [%0], {{{}}}", pairs, ptx_type(type), numbered("%{}", 1, pairs));
    return invoke(p, formatted("tile_atomic_add_{}x{}", name_of(type), add.count), "void* p, const unsigned* x",
                  assembly(formatted("red.relaxed.gpu.global.add.noftz.{};", ptx), "",
                           R"("l"(p), )" + numbered("\"r\"(x[{}])", 0, pairs)),
                  {pointer(p, add.target), words(p, add.source)});
  }
  invoke(
      p, formatted("tile_atomic_add_floatx{}", add.count), "float* p, const float* x",
      assembly(formatted("red.relaxed.gpu.global.add.v{}.f32 [%0], {{{}}};", add.count, numbered("%{}", 1, add.count)),
               "", R"("l"(p), )" + numbered("\"f\"(x[{}])", 0, add.count)),
      {pointer(p, add.target), pointer(p, add.source)});
}

/// The parts of a copy instruction that an eviction hint adds. Its operand is number `operand`.
struct CacheHint {
  std::string name;
  std::string qualifier;
  std::string operand;
  std::string input;
};
inline CacheHint cache_hint(Printer& p, Eviction eviction, int64_t operand) {
  if (eviction == Eviction::Normal) return {};
  const std::string name = eviction == Eviction::First ? "evict_first" : "evict_last";
  const std::string policy =
      p.out.helper("unsigned long long", "tile_" + name, "",
                   formatted("unsigned long long policy;\nasm(\"createpolicy.fractional.L2::{}.b64 %0, 1.0;\" : "
                             "\"=l\"(policy));\nreturn policy;",
                             name));
  return {"_" + name, ".L2::cache_hint", formatted(", %{}", operand), formatted(", \"l\"({}())", policy)};
}

/// `offset` without its positive multiples of unrolled loops' counters. Those go to `steps`, in bytes.
inline Expr without_steps(const Expr& offset, const Set<Variable>& unrolled, int64_t bytes, Expr& steps) {
  const Exprs& args = offset->args;
  const bool scaled = offset->op == Op::Mul && is_literal(args[1]) && integer_of(args[1]) > 0;
  if (const Expr& counter = scaled ? args[0] : offset; unrolled.contains(counter->variable)) {
    steps = steps + cast_to(index_type, counter) * (scaled ? integer_of(args[1]) * bytes : bytes);
    return literal(offset->type, 0);
  }
  if (offset->op == Op::Add) {
    const Expr left = without_steps(args[0], unrolled, bytes, steps);
    const Expr right = without_steps(args[1], unrolled, bytes, steps);
    return is_literal(left, 0) ? right : left + right;
  }
  if (offset->op == Op::Sub) return with_args(offset, {without_steps(args[0], unrolled, bytes, steps), args[1]});
  const bool widens = offset->op == Op::Cast && offset->type == index_type && args[0]->type == DType::Int32;
  return widens ? with_args(offset, {without_steps(args[0], unrolled, bytes, steps)}) : offset;
}

/// What tells a thread's moves apart is constant once their loop is unrolled, and is added inside the PTX. NVRTC would
/// otherwise keep an address for each move in registers through the whole pipelined loop, and spill them.
inline void spell(Printer& p, const AsyncMove& move, const Set<Variable>& unrolled) {
  const int64_t element = bytes_of(move.source.buffer->type);
  const int64_t bytes = move.count * element;
  Expr target_step = 0;
  Expr source_step = 0;
  const Access target{move.target.buffer, {without_steps(move.target.indices[0], unrolled, element, target_step)}};
  const Access source{move.source.buffer, {without_steps(move.source.indices[0], unrolled, element, source_step)}};
  const std::string ptx = formatted(
      "{{ .reg .b32 to; .reg .b64 from; add.s32 to, %0, %1; add.s64 from, %2, %3; "
      "cp.async.{}.shared.global{} [to], [from], {}, %4; }}",
      bytes == 16 ? "cg" : "ca", bytes == 16 ? ".L2::128B" : "", bytes);
  invoke(p, formatted("tile_copy_async_{}", bytes),
         "unsigned target, int target_step, const void* source, long long source_step, bool inside",
         assembly(
             ptx, "",
             formatted(R"("r"(target), "r"(target_step), "l"(source), "l"(source_step), "r"(inside ? {} : 0))", bytes)),
         {address(p, target), p.bare(target_step), pointer(p, source), p.bare(source_step), p.text(move.inside)});
}
inline void spell(Printer& p, const AsyncCommit& /*commit*/) {
  invoke(p, "tile_async_commit", "", assembly("cp.async.commit_group;"), {});
}
inline void spell(Printer& p, const AsyncArrive& arrive) {
  invoke(p, "tile_async_arrive", "unsigned barrier",
         assembly("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];", "", R"("r"(barrier))"),
         {address(p, arrive.barrier)});
}
inline void spell(Printer& p, const AsyncWait& wait) {
  invoke(p, formatted("tile_async_wait_{}", wait.pending), "",
         assembly(formatted("cp.async.wait_group {};", wait.pending)), {});
}

inline void spell(Printer& p, const ProxyFence& /*fence*/) {
  invoke(p, "tile_fence_proxy", "", assembly("fence.proxy.async.shared::cta;"), {});
}

inline std::string tensor_map_type(Printer& p) {
  return p.out.define("tile_tensor_map", "struct alignas(64) tile_tensor_map { unsigned long long opaque[16]; };");
}

inline std::string tensor_map_name(const List<TensorMap>& maps, const TensorMap& map) {
  return formatted("tile_map_{}", find_item(maps, map) - maps.begin());
}

inline void add_coordinates(Printer& p, const Access& corner, Texts& arguments) {
  for (const Expr& index : reversed(corner.indices)) arguments.push_back(p.text(cast_to(DType::Int32, index)));
}
/// From sm_120 a copy to `shared::cluster` is a call to the driver's software. NVRTC before 12.8 has only that form.
inline void spell(Printer& p, const TensorLoad& load, const List<TensorMap>& maps) {
  const int64_t rank = std::ssize(load.box);
  const bool shared = load.receivers.defined();
  const int64_t offsets = std::ssize(load.offsets);
  const CacheHint hint = cache_hint(p, load.eviction, 3 + rank + offsets + (shared ? 1 : 0));
  const auto if_im2col = [&](const std::string& text) { return load.walk.empty() ? "" : text; };
  Texts arguments{address(p, load.target), "&" + tensor_map_name(maps, load.map()), address(p, load.barrier)};
  add_coordinates(p, load.corner, arguments);
  for (const Expr& offset : reversed(load.offsets)) arguments.push_back(p.text(cast_to(DType::UInt16, offset)));
  if (shared) arguments.push_back(p.bare(load.receivers));
  const std::string ptx = formatted(
      "cp.async.bulk.tensor.{}d.shared::{}.global{}.mbarrier::complete_tx::bytes{}{} [%0], [%1, {{{}}}], "
      "[%2]{}{}{};",
      rank, shared || gpu(p).exclusive ? "cluster" : "cta", if_im2col(".im2col"), shared ? ".multicast::cluster" : "",
      hint.qualifier, numbered("%{}", 3, rank), if_im2col(", {" + numbered("%{}", 3 + rank, offsets) + "}"),
      shared ? formatted(", %{}", 3 + rank + offsets) : "", hint.operand);
  invoke(p, formatted("tile_tma_{}{}_{}d{}", shared ? "multicast" : "load", if_im2col("_im2col"), rank, hint.name),
         formatted("unsigned target, const {}* map, unsigned barrier, {}{}{}", tensor_map_type(p),
                   numbered("int x{}", 0, rank), if_im2col(", " + numbered("unsigned short offset{}", 0, offsets)),
                   shared ? ", unsigned short receivers" : ""),
         assembly(ptx, "",
                  R"("r"(target), "l"(map), "r"(barrier), )" + numbered("\"r\"(x{})", 0, rank) +
                      if_im2col(", " + numbered("\"h\"(offset{})", 0, offsets)) +
                      (shared ? R"(, "h"(receivers))" : "") + hint.input),
         arguments);
}
inline void spell(Printer& p, const TensorPrefetch& prefetch, const List<TensorMap>& maps) {
  const int64_t rank = std::ssize(prefetch.box);
  Texts arguments{"&" + tensor_map_name(maps, prefetch.map())};
  add_coordinates(p, prefetch.corner, arguments);
  invoke(
      p, formatted("tile_tma_prefetch_{}d", rank),
      formatted("const {}* map, {}", tensor_map_type(p), numbered("int x{}", 0, rank)),
      assembly(formatted("cp.async.bulk.prefetch.tensor.{}d.L2.global [%0, {{{}}}];", rank, numbered("%{}", 1, rank)),
               "", R"("l"(map), )" + numbered("\"r\"(x{})", 0, rank)),
      arguments);
}
/// There are several sources, so that the blocks do not all ask the same few slices of the cache. A copy that
/// is seldom made takes the first, whose address needs none of the producer's registers.
inline void spell(Printer& p, const BulkClear& clear) {
  constexpr int64_t sources = 8;
  const bool shared = clear.receivers.defined();
  p.out.define("tile_zeros", formatted("static __device__ __align__(128) unsigned char tile_zeros[{}][{}];", sources,
                                       BulkClear::most_bytes));
  Access start = clear.target;
  const Expr elements = literal(clear.count->type, to_bits(clear.elements));
  start.indices[0] = cast_to(clear.count->type, start.indices[0]) + elements - clear.count;
  Texts arguments{address(p, start), address(p, clear.barrier),
                  formatted("({}) * {}", p.bare(clear.count), bytes_of(clear.target.buffer->type))};
  if (shared) arguments.push_back(p.bare(clear.receivers));
  const std::string ptx = formatted(
      "cp.async.bulk.shared::{}.global.mbarrier::complete_tx::bytes{} [%0], [%1], %2, [%3]{};",
      shared || gpu(p).exclusive ? "cluster" : "cta", shared ? ".multicast::cluster" : "", shared ? ", %4" : "");
  invoke(
      p, formatted("tile_{}{}_zeros", shared ? "multicast" : "load", clear.seldom ? "_first" : ""),
      formatted("unsigned target, unsigned barrier, unsigned bytes{}", shared ? ", unsigned short receivers" : ""),
      assembly(
          ptx, "",
          formatted(
              R"("r"(target), "l"(__cvta_generic_to_global(tile_zeros[blockIdx.x % {}])), "r"(bytes), "r"(barrier){})",
              clear.seldom ? 1 : sources, shared ? R"(, "h"(receivers))" : "")),
      arguments);
}
inline void spell(Printer& p, const TensorStore& store, const List<TensorMap>& maps) {
  const int64_t rank = std::ssize(store.box);
  const CacheHint hint = cache_hint(p, store.eviction, 2 + rank);
  Texts arguments{address(p, store.source), "&" + tensor_map_name(maps, store.map())};
  add_coordinates(p, store.corner, arguments);
  const std::string ptx = formatted(
      "cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group{} [%1, {{{}}}], [%0]{};", store.adds ? ".reduce" : "",
      rank, store.adds ? ".add" : "", hint.qualifier, numbered("%{}", 2, rank), hint.operand);
  invoke(p, formatted("tile_tma_{}_{}d{}", store.adds ? "add" : "store", rank, hint.name),
         formatted("unsigned source, const {}* map, {}", tensor_map_type(p), numbered("int x{}", 0, rank)),
         assembly(ptx, "", R"("r"(source), "l"(map), )" + numbered("\"r\"(x{})", 0, rank) + hint.input), arguments);
}
inline void spell(Printer& p, const StoreCommit& /*commit*/) {
  invoke(p, "tile_store_commit", "", assembly("cp.async.bulk.commit_group;"), {});
}
inline void spell(Printer& p, const StoreWait& wait) {
  invoke(p, formatted("tile_store_wait_{}", wait.pending), "",
         assembly(formatted("cp.async.bulk.wait_group.read {};", wait.pending)), {});
}

inline void spell(Printer& p, const Timestamp& stamp) {
  invoke(p, "tile_timestamp", "void* target, int event, bool when",
         assembly("{ .reg .pred on; .reg .b32 now; setp.ne.b32 on, %2, 0; mov.u32 now, %%clock; "
                  "@on st.global.v2.b32 [%0], {now, %1}; }",
                  "", R"("l"(target), "r"(event), "r"((int)when))"),
         {pointer(p, stamp.target), std::to_string(stamp.event), p.text(stamp.when)});
}

inline void spell(Printer& p, const ClusterMove& move) {
  std::string values;
  std::string operands;
  for (int64_t word = 0; word < move.count; ++word) {
    values += formatted("{}%{}", word > 0 ? ", " : "", word + 3);
    operands += formatted(R"(, "r"(words[{}]))", word);
  }
  invoke(p, formatted("tile_send_{}_words", move.count),
         "unsigned target, const unsigned* words, unsigned barrier, int rank",
         assembly("{ .reg .b32 to, on; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 on, %1, %2; "
                  "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" +
                      (move.count > 1 ? formatted(".v{}.b32 [to], {{{}}}", move.count, values) : ".b32 [to], %3") +
                      ", [on]; }",
                  "", R"("r"(target), "r"(barrier), "r"(rank))" + operands),
         {address(p, move.target), words(p, move.source), address(p, move.barrier), p.bare(move.rank)});
}

inline void spell(Printer& p, const ClusterStore& store) {
  const std::string type = p.type_name(store.target.buffer->type);
  if (store.barrier.buffer) {
    return invoke(
        p, formatted("tile_send_{}", name_of(store.target.buffer->type)),
        formatted("unsigned target, {} x, unsigned barrier, int rank", type),
        assembly("{ .reg .b32 to, on; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 on, %2, %3; "
                 "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [on]; }",
                 "", R"("r"(target), "r"(*(unsigned*)&x), "r"(barrier), "r"(rank))"),
        {address(p, store.target), p.bare(store.value), address(p, store.barrier), p.bare(store.rank)});
  }
  invoke(p, formatted("tile_store_{}_in", name_of(store.target.buffer->type)),
         formatted("{0}* p, {0} x, int rank", type),
         formatted("asm(\"mapa.u64 %0, %0, %1;\" : \"+l\"(p) : \"r\"(rank));\n*(volatile {}*)p = x;", type),
         {pointer(p, store.target), p.bare(store.value), p.bare(store.rank)});
}

}  // namespace tile::detail::ptx
