// Sinks the cross-thread part of a reduction out of the loop that accumulates it, such as the row sums of attention.
#pragma once

#include "tile/analysis/fragment_use.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/gpu/statements.hpp"
#include "tile/ops/reduce.hpp"
#include "tile/passes/settle_reducers.hpp"

namespace tile::detail {

/// A fragment that a loop only reduces into. Each thread then folds what it holds into partial results of its own, and
/// the shuffles and barriers happen once, after the loop.
class DeferredReduction {
 public:
  DeferredReduction(Reduce first, const ParallelFor& update, const FragmentLayouts& layouts)
      : layouts_(layouts),
        first_(std::move(first)),
        update_(update),
        total_(update.body[0].as<Store>()->target.buffer),
        partials_(make_tile(total_->name + "_partial", total_->type, Scope::Fragment, total_->shape)) {}

  /// Whether `block[position]` is a reduction and the next statement folds its result into a fragment.
  static bool starts_at(const Block& block, size_t position) {
    const auto* reduce = block[position].as<Reduce>();
    const Store* store = reduce != nullptr && !reduce->partial && position + 1 < block.size()
                             ? own_update(block[position + 1])
                             : nullptr;
    return store != nullptr && store->value->op == reduce->op && store->value->args[1]->buffer == reduce->target.buffer;
  }

  const Buffer& total() const { return total_; }

  /// What replaces `loop`; nothing if it uses the total in any other way.
  Optional<Block> around(const Stmt& loop, const Expr& thread) {
    if (!same_owners(layouts_.at(total_), layouts_.at(first_.target.buffer))) return std::nullopt;
    const Stmt deferred = map_blocks(loop, [&](const Block& body) { return defer(body); });
    if (!possible_) return std::nullopt;

    const Access total = update_.body[0].as<Store>()->target;
    ParallelFor start = update_;
    start.body = {Store{{partials_, total.indices}, first_.identity()}};
    if (scales_) {
      // One thread's partial sum takes the total over. The zero that is left turns an infinite factor into NaN for
      // free.
      const FragmentLayout& terms = layouts_.at(first_.source.buffer);
      const Expr is_first = equal(coordinate_of(terms.threads, thread, terms.shape.size())[first_.axis], 0);
      start.body = {Store{{partials_, total.indices}, choose(is_first, load(total), first_.identity())},
                    Store{total, first_.identity()}};
    }
    return Block{Allocate{partials_, layouts_.at(first_.target.buffer)}, start, deferred,
                 MergePartials{first_.op, origin(partials_), layouts_.at(first_.source.buffer), first_.axis},
                 with_body(update_, Store{total, binary(first_.op, load(total), load(partials_, total.indices))})};
  }

 private:
  /// The store of a loop that is only `fragment(i) = fragment(i) op something`.
  static const Store* own_update(const Stmt& stmt) {
    const auto* loop = stmt.as<ParallelFor>();
    const auto* store = loop != nullptr && loop->layout && loop->body.size() == 1 ? loop->body[0].as<Store>() : nullptr;
    const bool updates = store != nullptr && store->target.buffer->scope == Scope::Fragment &&
                         loop_axes_of(store->target, *loop) && store->value->args.size() == 2 &&
                         same(store->value->args[0], load(store->target));
    return updates ? store : nullptr;
  }
  static ParallelFor with_body(ParallelFor loop, const Stmt& body) {
    loop.body = {body};
    return loop;
  }

  Block defer(const Block& block) {
    Block result;
    for (size_t i = 0; i < block.size(); ++i) {
      const Stmt& stmt = block[i];
      const Store* store = own_update(stmt);
      if (starts_at(block, i) && own_update(block[i + 1])->target.buffer == total_) {
        Reduce reduce = *stmt.as<Reduce>();
        possible_ = possible_ && reduce.op == first_.op && reduce.axis == first_.axis &&
                    reduce.source.buffer != total_ &&
                    layouts_.at(reduce.source.buffer).threads == layouts_.at(first_.source.buffer).threads;
        reduce.target = whole(partials_);
        reduce.accumulates = reduce.partial = true;
        result.emplace_back(reduce, stmt.location());
        ++i;
      } else if (store != nullptr && store->target.buffer == total_ && first_.op == Op::Add && scales_reducer(*store)) {
        scales_ = true;
        const Store scaling{store->target, binary(Op::Mul, store->value->args[0], unsettled(store->value->args[1]))};
        const Stmt plain(with_body(*stmt.as<ParallelFor>(), scaling), stmt.location());
        append(result, {plain, redirect({plain}, total_, partials_)[0]});
      } else if (stmt.is<For>() || stmt.is<Loop>() || stmt.is<Branch>()) {
        for_own_accesses(stmt, [&](const Access& access, Use) { possible_ = possible_ && access.buffer != total_; });
        result.push_back(map_blocks(stmt, [&](const Block& inner) { return defer(inner); }));
      } else {
        possible_ = possible_ && !effects_of({stmt}).touches(total_) &&
                    !(stmt.is<Allocate>() && stmt.as<Allocate>()->buffer == total_);
        result.push_back(stmt);
      }
    }
    return result;
  }

  const FragmentLayouts& layouts_;
  Reduce first_;
  ParallelFor update_;
  Buffer total_;
  Buffer partials_;
  bool possible_ = true;
  bool scales_ = false;
};

inline Block defer_in(const Block& block, const FragmentLayouts& layouts, const Expr& thread, List<Note>& report) {
  Block result;
  for (const Stmt& stmt : block) {
    List<DeferredReduction> candidates;
    const auto look_in = [&](const Block& body) {
      for (size_t i = 0; i < body.size(); ++i) {
        if (DeferredReduction::starts_at(body, i))
          candidates.emplace_back(*body[i].as<Reduce>(), *body[i + 1].as<ParallelFor>(), layouts);
      }
    };
    if (stmt.is<For>() || stmt.is<Loop>()) walk({stmt}, [&](const Stmt& inner) { for_blocks(inner, look_in); });
    Stmt loop = stmt;
    Block after;
    BufferSet tried;
    for (DeferredReduction& candidate : candidates) {
      const Optional<Block> parts = tried.insert(candidate.total()) ? candidate.around(loop, thread) : std::nullopt;
      if (!parts) continue;
      append(result, located({(*parts)[0], (*parts)[1]}, stmt.location()));
      loop = (*parts)[2];
      append(after, located({(*parts)[3], (*parts)[4]}, stmt.location()));
      report.push_back(
          {stmt.location(),
           formatted("threads keep their own partial results of `{}` until this loop ends", candidate.total()->name)});
    }
    result.push_back(map_blocks(loop, [&](const Block& inner) { return defer_in(inner, layouts, thread, report); }));
    append(result, after);
  }
  return result;
}

/// Moves the exchange between threads out of loops that only reduce into a fragment.
///
///   for k:                          becomes     partial = 0
///     total += reduce_sum(X)                    for k: partial += the thread's own elements of X
///                                               merge_partials(partial);  total += partial
template <GpuBackend Gpu>
struct DeferReductions {
  static constexpr Contract contract{.name = "defer_reductions", .needs = Form::HeldFragments};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    return map_roles(std::move(function), gpu, [](const Launch& launch, List<Note>& report) {
      return defer_in(launch.body, fragment_layouts(launch.body), launch.thread, report);
    });
  }
};

}  // namespace tile::detail
