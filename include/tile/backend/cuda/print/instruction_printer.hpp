// The tensor cores' instructions as calls to helpers of inline PTX, and the choice among all instructions.
#pragma once

#include "tile/backend/cuda/atoms.hpp"
#include "tile/backend/cuda/print/async_printer.hpp"

namespace tile::detail {

class CudaInstructionPrinter : public CudaAsyncPrinter {
 protected:
  using CudaAsyncPrinter::CudaAsyncPrinter;

  bool print_instruction(const Stmt& stmt) {
    const auto print_one = [&](const auto& instruction) { this->spell(instruction); };
    return GpuInstructions::dispatch(stmt, print_one) || KindList<Barrier, GridBarrier>::dispatch(stmt, print_one);
  }

 private:
  using CudaAsyncPrinter::spell;

  /// What the two product instructions spell alike.
  struct Product {
    Product(const Access& a, const Access& b)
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

  void spell(const MoveMatrices& move) {
    const char* instruction = move.stores ? "stmatrix" : "ldmatrix";
    const std::string name =
        formatted("{}.sync.aligned.m8n8.x{}{}.shared.b16", instruction, move.count, move.transposed ? ".trans" : "");
    const std::string list = numbered("%{}", 0, move.count);
    const std::string body = move.stores ? assembly(formatted("{} [%{}], {{{}}};", name, move.count, list), "",
                                                    numbered("\"r\"(r[{}])", 0, move.count) + ", \"r\"(row)")
                                         : assembly(formatted("{} {{{}}}, [%{}];", name, list, move.count),
                                                    numbered("\"=r\"(r[{}])", 0, move.count), "\"r\"(row)");
    invoke(formatted("tile_{}_x{}{}", instruction, move.count, move.transposed ? "_trans" : ""),
           "unsigned* r, unsigned row", body, {words(move.registers), address(move.row)});
  }

  /// Volatile, since the whole warp must run it even if only some lanes use their sums.
  void spell(const WarpMma& mma) {
    const Product product(mma.a, mma.b);
    const MmaOperand& row = product.row;
    const bool whole = row.in_one == nullptr || gpu().*row.in_one;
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
                    row.depth / steps, product.operands, numbered("%{}", 0, sums), numbered("%{}", sums, a_words),
                    numbered("%{}", sums + a_words, b_words), product.outputs(sums, part % halves * sums),
                    numbered(product.doubles() ? R"("d"(a[{}]))" : R"("r"(a[{}]))", part * a_words, a_words),
                    numbered(product.doubles() ? R"("d"(b[{}]))" : R"("r"(b[{}]))", part / halves, b_words),
                    product.sum(), mma_piece.rows / halves));
    }
    const auto operand = [&](const Access& held) { return product.doubles() ? pointer(held) : words(held); };
    invoke("tile_mma_" + to_identifier(product.operands),
           formatted("{0}, const {1}* a, const {1}* b", product.parameter(), product.doubles() ? "double" : "unsigned"),
           join(body, "\n"), {pointer(mma.accumulator), operand(mma.a), operand(mma.b)});
  }

  /// The C++ compiler does not know that wgmma uses registers after it returns, so uses must not cross this point.
  ///
  /// With `renames`, sums also move to registers of a new name, at no cost. ptxas 13.0 otherwise takes an expression on
  /// an accumulator to be the same before and after a wgmma.
  void pin_registers(const List<Access>& operands, bool renames = false) {
    for (const Access& operand : operands) {
      const Buffer& array = operand.buffer;
      if (array->scope != Scope::Local) continue;
      const bool floats = array->type == DType::Float;
      const bool moves = renames && bytes_of(array->type) == 4;
      const int64_t count = integer_of(array->shape[0]) * bytes_of(array->type) / 4;
      const char kind = floats ? 'f' : 'r';
      const std::string pin = moves ? formatted(R"("mov.b32 %0, %1;" : "={0}"(r[i]) : "{0}"(r[i]))", kind)
                                    : formatted(R"("" : "+{0}"(r[i]) :)", kind);
      invoke(formatted("tile_{}_{}_{}", moves ? "take" : "pin", count, floats ? "floats" : "words"),
             floats ? "float* r" : "unsigned* r",
             formatted("#pragma unroll\nfor (int i = 0; i < {}; ++i) asm volatile({} : \"memory\");", count, pin),
             {floats ? name(array) : "(unsigned*)" + name(array)});
    }
  }

  void spell(const KeepPacked& keep) { pin_registers(keep.registers); }
  void spell(const WarpgroupFence& fence) {
    pin_registers(fence.registers);
    invoke("tile_wgmma_fence", "", assembly("wgmma.fence.sync.aligned;"), {});
  }
  void spell(const WarpgroupCommit& /*commit*/) {
    invoke("tile_wgmma_commit", "", assembly("wgmma.commit_group.sync.aligned;"), {});
  }
  /// ptxas moves a wait ahead of all arithmetic that it does not depend on. So it is made to follow a test of the
  /// results, whose only effect would be on a profiler's counter.
  void spell(const WarpgroupWait& wait) {
    if (const Buffer& results = wait.after.buffer; results && integer_of(results->shape[0]) <= 8) {
      Texts terms;
      for (int64_t i = 0; i < integer_of(results->shape[0]); ++i) terms.push_back(element({results, {i}}));
      invoke("tile_compute_first", "float x",
             assembly("{ .reg .pred p; setp.eq.f32 p, %0, 0fFEDCBA98; @p pmevent 0; }", "", R"("f"(x))"),
             {join(terms, " + ")});
    }
    invoke(formatted("tile_wgmma_wait_{}", wait.pending), "",
           assembly(formatted("wgmma.wait_group.sync.aligned {};", wait.pending)), {});
    pin_registers(wait.operands, true);
  }

  void spell(const WarpgroupMma& mma) {
    const Product product(mma.a, mma.b);
    const bool described = mma.a_descriptor.defined();
    const int64_t sums = mma.columns / 2;
    const int64_t b = sums + (described ? 1 : 4);
    const std::string a = described ? formatted("%{}", sums) : "{" + numbered("%{}", sums, 4) + "}";
    std::string options = product.floats() ? ", 1, 1" : "";
    if (product.row.depth == 16)
      options += (described ? formatted(", {:d}", mma.a_mn_major) : "") + formatted(", {:d}", mma.b_mn_major);
    const std::string ptx = formatted(
        "{{ .reg .pred add; setp.ne.b32 add, %{}, 0; wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{} {{{}}}, {}, %{}, "
        "add{}; }}",
        b + 1, mma.columns, product.row.depth, product.sum(), product.operands, numbered("%{}", 0, sums), a, b,
        options);
    const char* a_form = !described ? "r" : mma.a_mn_major ? "m" : "k";
    invoke(formatted("tile_wgmma_n{}_{}_{}_{}", mma.columns, to_identifier(product.operands), a_form,
                     mma.b_mn_major ? "n" : "k"),
           formatted("{}, {} a, unsigned long long b, int accumulates", product.parameter(),
                     described ? "unsigned long long" : "const unsigned*"),
           assembly(ptx, product.outputs(sums),
                    (described ? "\"l\"(a)" : numbered("\"r\"(a[{}])", 0, 4)) + R"(, "l"(b), "r"(accumulates))"),
           {pointer(mma.accumulator), described ? text(mma.a_descriptor) : words(mma.a), text(mma.b_descriptor),
            text(mma.accumulates)});
  }
};

}  // namespace tile::detail
