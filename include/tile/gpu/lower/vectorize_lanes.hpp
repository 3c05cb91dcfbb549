// Vectorises the accesses of one thread: its run of neighbouring iterations loads and stores up to 16 bytes at a time.
// Here a lane is one iteration of that run, and not a thread of a warp.
#pragma once

#include "tile/analysis/tile_load.hpp"
#include "tile/analysis/vector_access.hpp"
#include "tile/gpu/lower/nibble_pairs.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail {

/// What the vectoriser may assume of the tensors, and which packed instructions the GPU has.
struct TensorFacts {
  bool aligned = false;
  BufferSet written;  // anywhere in the launch
  bool vector_atomics = false;
  bool float8_pairs = false;
  bool widens_nibbles = false;

  bool adds_as_vector(const Stmt& stmt) const {
    const auto* atomic = stmt.as<Atomic>();
    return vector_atomics && atomic != nullptr && atomic->op == Op::Add && !atomic->result &&
           atomic->value->type == DType::Float && atomic->target.buffer->scope == Scope::Global;
  }
};

/// Runs `body` for `run` values of `lane`, with its contiguous loads done before and its contiguous stores after, as
/// aligned Moves through registers. Lanes are independent iterations, so only each lane's own order must be kept.
class LaneVectorizer {
 public:
  LaneVectorizer(Analyzer& analyzer, const Block& body, const Variable& lane, int64_t run, const TensorFacts& tensors)
      : analyzer_(analyzer), scope_(analyzer), body_(body, lane), lane_(lane), run_(run), tensors_(tensors) {
    analyzer.bind_range(lane, run);
  }

  Block result() {
    const Block& statements = body_.per_lane();
    Map<Buffer, size_t> last_use;
    const auto key = [](const Buffer& buffer) { return buffer->may_alias ? nullptr : buffer; };
    for (size_t i = 0; i < statements.size(); ++i) {
      for_accesses({statements[i]}, [&](const Access& access, Use) { last_use[key(access.buffer)] = i; });
    }

    before_ = body_.invariant();
    Block lanes;
    for (size_t i = 0; i < statements.size(); ++i) {
      Stmt stmt = statements[i];
      if (stmt.is<Let>() || stmt.is<Store>() || stmt.is<Atomic>())
        stmt = map_own_exprs(stmt, [&](const Expr& value) { return load_early(value, true); });
      written_.insert_all(effects_of({stmt}).written);
      if (const auto* store = stmt.as<Store>(); store != nullptr && last_use[key(store->target.buffer)] == i) {
        stmt = Stmt(Store{store_late(store->target), store->value}, stmt.location());
      }
      if (tensors_.adds_as_vector(stmt) && last_use[key(stmt.as<Atomic>()->target.buffer)] == i) {
        const Atomic add = *stmt.as<Atomic>();
        if (const Optional<Access> held = through_registers(add.target, Use::Update, after_))
          stmt = Stmt(Store{*held, add.value}, stmt.location());
      }
      lanes.push_back(stmt);
    }
    const Block rounding = round_in_pairs(lanes);
    before_.emplace_back(For{lane_, run_, std::move(lanes), LoopKind::Unrolled});
    append(before_, rounding);
    append(before_, after_);
    return before_;
  }

 private:
  /// Puts Moves between `access` and new registers into `moves`, and gives this lane's register.
  Optional<Access> through_registers(const Access& access, Use use, Block& moves) {
    const bool loads = use == Use::Read;
    if (access.buffer->scope != Scope::Global && access.buffer->scope != Scope::Shared) return std::nullopt;
    const Optional<Access> start = contiguous_start(analyzer_, access, lane_);
    if (!start || !body_.is_invariant(start->indices)) return std::nullopt;
    const int64_t count = aligned_count(analyzer_, *start, run_, tensors_.aligned);
    if (count == 1) return std::nullopt;
    const Buffer registers =
        make_tile(access.buffer->name + (loads ? "_in" : "_out"), access.buffer->type, Scope::Local, {run_});
    before_.emplace_back(Allocate{registers});
    moves.push_back(make_loop("piece", run_ / count, LoopKind::Unrolled, [&](const Expr& piece) -> Block {
      const Access memory = shifted(*start, piece * count);
      const Access held{registers, {piece * count}};
      if (use == Use::Update) return {AtomicAddVector{memory, held, count}};
      return {loads ? Move{held, memory, count} : Move{memory, held, count}};
    }));
    return Access{registers, {lane_}};
  }

  /// Whether a load is harmless where the kernel would not make it: it will be guarded, and it races with nothing.
  bool can_speculate(const Expr& value) const {
    return value->buffer->scope == Scope::Global && !overlaps(tensors_.written, value->buffer) &&
           !any_of(value->args, may_fault);
  }

  Expr load_early(const Expr& value, bool certain) {
    if (!value->reads_memory) return value;
    for (const auto& [original, early] : loaded_) {
      if (same(original, value) && !overlaps(written_, value->buffer)) return early;
    }
    if (value->op == Op::Load && !overlaps(written_, value->buffer) && (certain || can_speculate(value))) {
      if (const Optional<Access> held = through_registers({value->buffer, value->args}, Use::Read, before_)) {
        return loaded_.emplace_back(value, load(*held)).second;
      }
    }
    size_t position = 0;
    return map_args(
        value, [&](const Expr& arg) { return load_early(arg, (position++ == 0 || !is_lazy(value->op)) && certain); });
  }

  Access store_late(const Access& target) { return through_registers(target, Use::Write, after_).value_or(target); }

  /// A last statement that rounds floats into neighbouring narrow registers does so two at a time.
  Block round_in_pairs(Block& lanes) {
    const auto* store = lanes.empty() || run_ % 2 != 0 ? nullptr : lanes.back().as<Store>();
    if (store == nullptr || store->target.buffer->scope != Scope::Local || store->value->op != Op::Cast ||
        !is_narrow_float(store->value->type) || (!is_float16(store->value->type) && !tensors_.float8_pairs))
      return {};
    const bool declared_per_lane = any_of(lanes, [&](const Stmt& stmt) {
      return stmt.is<Allocate>() && stmt.as<Allocate>()->buffer == store->target.buffer;
    });
    const Optional<Access> start = contiguous_start(analyzer_, store->target, lane_);
    if (declared_per_lane || !start || !analyzer_.is_multiple(start->indices[0], 2)) return {};
    if (const Optional<Stmt> only = tensors_.widens_nibbles && run_ == 2 ? sole_statement(lanes) : std::nullopt) {
      if (const Optional<WidenPair> pair = as_nibble_pair(analyzer_, *start, only->as<Store>()->value, lane_)) {
        lanes.clear();
        return {*pair};
      }
    }
    const Buffer wide = make_tile("wide", DType::Float, Scope::Local, {run_});
    before_.emplace_back(Allocate{wide});
    lanes.back() = Stmt(Store{{wide, {lane_}}, store->value->args[0]}, lanes.back().location());
    return {make_loop("pair", run_ / 2, LoopKind::Unrolled, [&](const Expr& pair) -> Block {
      return {ConvertPair{shifted(*start, pair * 2), load(wide, {pair * 2}), load(wide, {pair * 2 + 1})}};
    })};
  }

  Analyzer& analyzer_;
  Analyzer::Scope scope_;
  LaneBody body_;
  Variable lane_;
  int64_t run_;
  const TensorFacts& tensors_;
  BufferSet written_;  // by this lane so far
  List<std::pair<Expr, Expr>> loaded_;
  Block before_;
  Block after_;
};

}  // namespace tile::detail
