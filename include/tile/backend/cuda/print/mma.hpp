// The PTX of the tensor cores' instructions: mma.sync, wgmma with its fences and waits, ldmatrix and stmatrix. Types
// and shapes come from the rows of backend/cuda/atoms.hpp.
#pragma once

#include "tile/backend/cuda/print/inline_ptx.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail::ptx {

/// What the two MMA instructions spell alike.
struct MmaTypes {
  MmaTypes(const Access& a, const Access& b)
      : row(mma_operand(a.buffer->type)), operands(formatted("{}.{}", row.ptx, mma_operand(b.buffer->type).ptx)) {}

  bool floats() const { return row.sum == DType::Float; }
  bool doubles() const { return row.sum == DType::Double; }
  const char* sum() const { return floats() ? "f32" : doubles() ? "f64" : "s32"; }
  const char* parameter() const { return floats() ? "float* d" : doubles() ? "double* d" : "int* d"; }
  std::string outputs(int64_t count, int64_t first = 0) const {
    return numbered(floats() ? R"("+f"(d[{}]))" : doubles() ? R"("+d"(d[{}]))" : R"("+r"(d[{}]))", first, count);
  }

  const MmaOperand& row;
  std::string operands;
};

inline void spell(Printer& p, const MoveMatrices& move) {
  const char* instruction = move.stores ? "stmatrix" : "ldmatrix";
  const std::string name =
      formatted("{}.sync.aligned.m8n8.x{}{}.shared.b16", instruction, move.count, move.transposed ? ".trans" : "");
  const std::string list = numbered("%{}", 0, move.count);
  const std::string body = move.stores ? assembly(formatted("{} [%{}], {{{}}};", name, move.count, list), "",
                                                  numbered("\"r\"(r[{}])", 0, move.count) + ", \"r\"(row)")
                                       : assembly(formatted("{} {{{}}}, [%{}];", name, list, move.count),
                                                  numbered("\"=r\"(r[{}])", 0, move.count), "\"r\"(row)");
  invoke(p, formatted("tile_{}_x{}{}", instruction, move.count, move.transposed ? "_trans" : ""),
         "unsigned* r, unsigned row", body, {words(p, move.registers), address(p, move.row)});
}

/// Volatile, since the whole warp must run it even if only some lanes use their sums.
inline void spell(Printer& p, const WarpMma& mma) {
  const MmaTypes types(mma.a, mma.b);
  const MmaOperand& row = types.row;
  const bool whole = row.in_one == nullptr || gpu(p).*row.in_one;
  const int64_t steps = whole ? 1 : row.depth / row.part_depth;
  const int64_t halves = whole ? 1 : mma_piece.rows / row.part_rows;
  const int64_t sums = 4 / halves;
  const int64_t a_words = sums / steps;
  const int64_t b_words = 2 / steps;
  Texts body;
  for (int64_t part = 0; part < steps * halves; ++part) {
    body.push_back(
        formatted("asm volatile(\"mma.sync.aligned.m{9}n8k{0}.row.col.{8}.{1}.{8} {{{2}}}, {{{3}}}, {{{4}}}, "
                  "{{{2}}};\"\n    : {5}\n    "
                  ": {6}, {7});",
                  row.depth / steps, types.operands, numbered("%{}", 0, sums), numbered("%{}", sums, a_words),
                  numbered("%{}", sums + a_words, b_words), types.outputs(sums, part % halves * sums),
                  numbered(types.doubles() ? R"("d"(a[{}]))" : R"("r"(a[{}]))", part * a_words, a_words),
                  numbered(types.doubles() ? R"("d"(b[{}]))" : R"("r"(b[{}]))", part / halves, b_words), types.sum(),
                  mma_piece.rows / halves));
  }
  const auto operand = [&](const Access& held) { return types.doubles() ? pointer(p, held) : words(p, held); };
  invoke(p, "tile_mma_" + to_identifier(types.operands),
         formatted("{0}, const {1}* a, const {1}* b", types.parameter(), types.doubles() ? "double" : "unsigned"),
         join(body, "\n"), {pointer(p, mma.accumulator), operand(mma.a), operand(mma.b)});
}

/// The C++ compiler does not know that wgmma uses registers after it returns, so uses must not cross this point.
///
/// With `renames`, sums also move to registers of a new name, at no cost. ptxas 13.0 otherwise takes an expression on
/// an accumulator to be the same before and after a wgmma.
inline void pin_registers(Printer& p, const List<Access>& operands, bool renames = false) {
  for (const Access& operand : operands) {
    const Buffer& array = operand.buffer;
    if (array->scope != Scope::Local) continue;
    const bool floats = array->type == DType::Float;
    const bool moves = renames && bytes_of(array->type) == 4;
    const int64_t count = integer_of(array->shape[0]) * bytes_of(array->type) / 4;
    const char kind = floats ? 'f' : 'r';
    const std::string pin = moves ? formatted(R"("mov.b32 %0, %1;" : "={0}"(r[i]) : "{0}"(r[i]))", kind)
                                  : formatted(R"("" : "+{0}"(r[i]) :)", kind);
    invoke(p, formatted("tile_{}_{}_{}", moves ? "take" : "pin", count, floats ? "floats" : "words"),
           floats ? "float* r" : "unsigned* r",
           formatted("#pragma unroll\nfor (int i = 0; i < {}; ++i) asm volatile({} : \"memory\");", count, pin),
           {floats ? p.out.name(array) : "(unsigned*)" + p.out.name(array)});
  }
}

inline void spell(Printer& p, const KeepPacked& keep) { pin_registers(p, keep.registers); }
inline void spell(Printer& p, const WarpgroupFence& fence) {
  if (fence.refreshes) {
    const Buffer& array = fence.registers.back().buffer;
    const int64_t count = integer_of(array->shape[0]) * bytes_of(array->type) / 4;
    // ptxas sees through a move, but keeps this permutation, which changes nothing.
    invoke(p, formatted("tile_refresh_{}_words", count), "unsigned* r",
           formatted("#pragma unroll\nfor (int i = 0; i < {}; ++i) asm volatile(\"prmt.b32 %0, %0, 0, 0x3210;\" : "
                     "\"+r\"(r[i]));",
                     count),
           {"(unsigned*)" + p.out.name(array)});
  }
  pin_registers(p, fence.registers);
  invoke(p, "tile_wgmma_fence", "", assembly("wgmma.fence.sync.aligned;"), {});
}
inline void spell(Printer& p, const WarpgroupCommit& /*commit*/) {
  invoke(p, "tile_wgmma_commit", "", assembly("wgmma.commit_group.sync.aligned;"), {});
}
/// ptxas moves a wait ahead of all arithmetic that it does not depend on. So it is made to follow a test of the
/// results, whose only effect would be on a profiler's counter.
inline void spell(Printer& p, const WarpgroupWait& wait) {
  if (const Buffer& results = wait.after.buffer; results && integer_of(results->shape[0]) <= 8) {
    Texts terms;
    for (int64_t i = 0; i < integer_of(results->shape[0]); ++i) terms.push_back(p.element({results, {i}}));
    invoke(p, "tile_compute_first", "float x",
           assembly("{ .reg .pred p; setp.eq.f32 p, %0, 0fFEDCBA98; @p pmevent 0; }", "", R"("f"(x))"),
           {join(terms, " + ")});
  }
  invoke(p, formatted("tile_wgmma_wait_{}", wait.pending), "",
         assembly(formatted("wgmma.wait_group.sync.aligned {};", wait.pending)), {});
  pin_registers(p, wait.operands, true);
}

inline void spell(Printer& p, const WarpgroupMma& mma) {
  const MmaTypes types(mma.a, mma.b);
  const bool described = mma.a_descriptor.defined();
  const int64_t sums = mma.columns / 2;
  const int64_t b = sums + (described ? 1 : 4);
  const std::string a = described ? formatted("%{}", sums) : "{" + numbered("%{}", sums, 4) + "}";
  std::string options = types.floats() ? ", 1, 1" : "";
  if (types.row.depth == 16)
    options += (described ? formatted(", {:d}", mma.a_mn_major) : "") + formatted(", {:d}", mma.b_mn_major);
  const std::string ptx = formatted(
      "{{ .reg .pred add; setp.ne.b32 add, %{}, 0; wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{} {{{}}}, {}, %{}, "
      "add{}; }}",
      b + 1, mma.columns, types.row.depth, types.sum(), types.operands, numbered("%{}", 0, sums), a, b, options);
  const char* a_form = !described ? "r" : mma.a_mn_major ? "m" : "k";
  invoke(p,
         formatted("tile_wgmma_n{}_{}_{}_{}", mma.columns, to_identifier(types.operands), a_form,
                   mma.b_mn_major ? "n" : "k"),
         formatted("{}, {} a, unsigned long long b, int accumulates", types.parameter(),
                   described ? "unsigned long long" : "const unsigned*"),
         assembly(ptx, types.outputs(sums),
                  (described ? "\"l\"(a)" : numbered("\"r\"(a[{}])", 0, 4)) + R"(, "l"(b), "r"(accumulates))"),
         {pointer(p, mma.accumulator), described ? p.text(mma.a_descriptor) : words(p, mma.a), p.text(mma.b_descriptor),
          p.text(mma.accumulates)});
}

}  // namespace tile::detail::ptx
