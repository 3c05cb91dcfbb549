// Chooses which operand of a gemm goes through registers. A warpgroup's MMA takes only its left operand from there, and
// the other from shared memory as it lies. Registers suit an operand that threads compute, or must transpose.
#pragma once

#include "tile/analysis/fragment_lives.hpp"
#include "tile/analysis/overwrites.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/lower/gemm_operands.hpp"
#include "tile/gpu/lower/gemm_planner.hpp"

namespace tile::detail {

class GemmOrienter {
 public:
  GemmOrienter(const Launch& launch, const GpuCapabilities& gpu, List<Note>& report)
      : launch_(launch), gpu_(gpu), report_(report), tied_(tied_to_accumulators(launch.body)) {
    find_computed_tiles(launch.body);
  }

  Block result() {
    // Gemms that meet in their accumulators must agree, and reductions want the rows that they have.
    bool swaps = !contains<Reduce>(launch_.body) && !contains<Scan>(launch_.body);
    walk(launch_.body, [&](const Stmt& stmt) {
      if (const auto* gemm = stmt.as<Gemm>()) swaps = swaps && gains_from_swap(*gemm);
    });
    const Block body = rewrite(launch_.body, [&](const Stmt& stmt) -> Block {
      const auto* gemm = stmt.as<Gemm>();
      if (gemm == nullptr) return {stmt};
      if (swaps) {
        report_.push_back(
            {stmt.location(),
             !gains_registers(*gemm)
                 ? formatted("gemm swaps its operands, since {} rows do not fill a warpgroup's MMA", gemm->rows())
                 : formatted("gemm swaps its operands, so that `{}` goes through registers", gemm->b.buffer->name)});
      }
      return with_a_in_registers(swaps ? gemm->with_operands_swapped() : *gemm, stmt.location());
    });
    return replace_buffers(body, moved_);
  }

 private:
  /// Shared tiles that one loop fills from other tiles, and that nothing but one later gemm of the same block reads.
  void find_computed_tiles(const Block& block) {
    for (const Stmt& stmt : block) {
      for_blocks(stmt, [&](const Block& inner) { find_computed_tiles(inner); });
      const auto* gemm = stmt.as<Gemm>();
      if (gemm == nullptr) continue;
      for (const Region* operand : {&gemm->a, &gemm->b}) {
        const Buffer& tile = operand->buffer;
        const bool lies_like_sums =
            operand == &gemm->a && !gemm->transpose_a && is_float16(tile->type) && splits_by_rows();
        if (tile->scope != Scope::Shared || !is_whole(*operand) ||
            std::none_of(block.begin(), &stmt,
                         [&](const Stmt& earlier) { return computes(earlier, tile, lies_like_sums); }))
          continue;
        int64_t uses = 0;
        for_accesses(launch_.body,
                     [&](const Access& access, Use use) { uses += access.buffer == tile && use != Use::Name ? 1 : 0; });
        if (uses == 2 && !shared_layouts(launch_.body).contains(tile)) computed_.insert(tile);
      }
    }
  }

  /// A loop that reads only tensors is left alone, since an operand's layout would not coalesce its loads. One that
  /// reads an accumulator has that one's layout, which suits only an operand that `lies_like_sums`.
  bool computes(const Stmt& stmt, const Buffer& tile, bool lies_like_sums) const {
    if (!KindList<ParallelFor, Copy>::holds(stmt) || !overwrites(stmt, tile)) return false;
    const Effects effects = effects_of({stmt});
    return effects.written.size() == 1 &&
           any_of(effects.read,
                  [](const Buffer& read) { return read->scope == Scope::Shared || read->scope == Scope::Fragment; }) &&
           (lies_like_sums || !any_of(effects.read, [&](const Buffer& read) { return tied_.contains(read); }));
  }

  /// Whether each warp can hold whole rows of every accumulator.
  bool splits_by_rows() const {
    bool all = true;
    walk(launch_.body, [&](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      const MatrixAtom* atom = gemm != nullptr ? gpu_.atom_for(*gemm, MmaScope::Warp) : nullptr;
      all = all && (gemm == nullptr ||
                    (atom != nullptr && gemm->split != WarpSplit::Columns &&
                     gemm->rows() * gpu_.warp_width % (atom->piece->rows * integer_of(launch_.threads)) == 0));
    });
    return all;
  }

  /// Whether the left operand would otherwise be written to shared memory by threads, only for this gemm.
  bool a_wants_registers(const Gemm& gemm) const {
    const MatrixAtom* atom = gpu_.atom_for(gemm, MmaScope::Warpgroup);
    if (atom == nullptr || !atom->a_in_registers || !atom->divides_depth(gemm)) return false;
    if (gemm.a.buffer->scope == Scope::Fragment) return takes_a_from_registers(*atom, gemm, tied_);
    return computed_.contains(gemm.a.buffer) || (gemm.transpose_a && !atom->mn_major);
  }

  static Buffer fragment_for(const Region& operand) {
    BufferNode fragment = *make_tile(operand.buffer->name, operand.buffer->type, Scope::Fragment, shape_of(operand));
    fragment.location = operand.buffer->location;
    return make_buffer(fragment);
  }

  /// Whether a warpgroup can do the gemm with its left operand in registers, beside all other fragments and a producer.
  bool has_room(Gemm gemm) const {
    const int64_t all = integer_of(launch_.threads);
    const int64_t threads = launch_.ping_pong.defined() && all % (2 * gpu_.warpgroup_threads()) == 0 ? all / 2 : all;
    const int64_t blocks = launch_.min_blocks.defined() ? integer_of(launch_.min_blocks) : 1;
    const int64_t registers = gpu_.registers_at_launch(all, blocks) - gpu_.registers.least;
    const int64_t more = gemm.a.buffer->scope == Scope::Fragment
                             ? 0
                             : gemm.rows() * gemm.depth() * bytes_of(gemm.a.buffer->type) / register_bytes;
    gemm.a = whole(fragment_for(gemm.a));
    return (FragmentLives(launch_).peak() + more) / threads + registers_beside_mma <= registers &&
           GemmPlanner(gemm, gpu_, threads, registers, false).can_use(MmaScope::Warpgroup);
  }

  /// A warpgroup's MMA has a fixed number of rows, and almost any number of columns.
  bool has_awkward_rows(const Gemm& gemm) const {
    const auto suits_warpgroups = [&](const Gemm& one) {
      return GemmPlanner(one, gpu_, integer_of(launch_.threads), 0, false).can_use(MmaScope::Warpgroup);
    };
    const MatrixAtom* atom = gpu_.atom_for(gemm, MmaScope::Warpgroup);
    return atom != nullptr && gemm.rows() % (atom->piece->rows * gpu_.warpgroup_warps) != 0 &&
           gemm.b.buffer->scope == Scope::Shared && gemm.a.buffer->type == gemm.b.buffer->type &&
           gemm.accumulator.buffer->type == gemm.sum_type() &&
           (atom->mn_major || (gemm.transpose_b && !gemm.transpose_a)) &&
           suits_warpgroups(gemm.with_operands_swapped());
  }

  bool gains_registers(const Gemm& gemm) const {
    const Gemm swapped = gemm.with_operands_swapped();
    return !a_wants_registers(gemm) && a_wants_registers(swapped) && has_room(swapped);
  }

  bool gains_from_swap(const Gemm& gemm) const {
    return gemm.a.buffer->scope == Scope::Shared && is_whole(gemm.accumulator) &&
           !fragment_layouts(launch_.body).contains(gemm.accumulator.buffer) &&
           (has_awkward_rows(gemm) || gains_registers(gemm));
  }

  Block with_a_in_registers(Gemm gemm, SourceLocation where) {
    if (gemm.a.buffer->scope != Scope::Shared || !a_wants_registers(gemm) || !has_room(gemm)) return {gemm};
    const Buffer fragment = fragment_for(gemm.a);
    if (computed_.contains(gemm.a.buffer)) {
      report_.push_back({where, formatted("`{}` stays in registers, since only this gemm reads it", fragment->name)});
      moved_.insert(gemm.a.buffer, fragment);
      return {gemm};
    }
    report_.push_back({where, formatted("gemm transposes `{}` as it loads it into registers", fragment->name)});
    const Copy copy{std::exchange(gemm.a, whole(fragment)), whole(fragment)};
    return {Allocate{fragment}, copy, gemm};
  }

  const Launch& launch_;
  const GpuCapabilities& gpu_;
  List<Note>& report_;
  BufferSet tied_;
  BufferSet computed_;
  BufferMap moved_;
};

/// Feeds a warpgroup's MMA from registers where that saves a trip through shared memory. If the operand in question is
/// B, or if only the columns fill the MMA's rows, the gemm computes C^T = B^T A^T. A launch with a schedule of the
/// user's keeps its tiles and operations.
///
///   shared W;  parallel i, k: W[i, k] = Q[i, k]     becomes     fragment W;  parallel i, k: W[i, k] = Q[i, k]
///   gemm(A, W, C, transpose_b: true)                            gemm(W, A, C, transpose_b: true, swapped: true)
template <GpuBackend Gpu>
struct OrientGemms {
  static constexpr Contract contract{.name = "orient_gemms", .needs = Form::PlainLoops};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    List<Note> report = function.report;
    function = map_launches(std::move(function), [&](const Launch& launch) {
      return contains<Gemm>(launch.body) && !contains<Schedule>(launch.body)
                 ? GemmOrienter(launch, gpu, report).result()
                 : launch.body;
    });
    function.report = std::move(report);
    return function;
  }
};

}  // namespace tile::detail
