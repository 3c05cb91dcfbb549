// K re-tiling: a loop of shallow gemms, as one writes for a GPU, becomes a loop of fewer and deeper ones.
#pragma once

#include "tile/backend/c/dead_code.hpp"
#include "tile/backend/c/gemm/long_product.hpp"
#include "tile/backend/c/gemm/pack_words.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// The deepest that a gemm should be, and what its depth should be a multiple of. Zero if it is best left as it is.
inline std::pair<int64_t, int64_t> depth_to_aim_for(const Gemm& gemm, const Function& function) {
  constexpr int64_t most_steps = 320;    // at which a strip of A still leaves most of the first-level cache to B
  constexpr int64_t longest_dot = 4096;  // at which the few lines of a dot product's short side still fit there
  constexpr int64_t narrowest = 32;      // thinner products are bound by memory, and mostly prefer their own shape
  const CpuArchitecture& cpu = cpu_of(function.target.value());
  if (has_few_lines(gemm)) return {longest_dot, 1};
  const std::optional<MicroKernel> kernel = micro_kernel_for(gemm, function);
  const bool packs_long_lines = kernel && runs_along_k(gemm);
  if (std::min(gemm.rows(), gemm.columns()) < narrowest && !packs_long_lines) return {0, 1};
  const int64_t steps = std::min(most_steps, cpu.packed_bytes / (gemm.columns() * bytes_of(gemm.sum_type())));
  if (!kernel) return {steps, 1};
  return {steps * kernel->group, cpu.vector_bytes / 4 * kernel->group};
}

inline Block if_holds(const Expr& condition, Block then, Block otherwise = {}) {
  if (is_literal(condition, 1)) return then;
  Block block;
  const Expr taken = add_let(block, "taken", condition);
  block.emplace_back(Branch{taken, std::move(then), std::move(otherwise)});
  return block;
}

/// Whether loading and storing its sums costs a gemm more than a further copy of `operand` would, or with `in_pages`
/// than reading its rows in pieces. Without a micro-kernel, either gains little for B with many rows, and loses much
/// with few.
inline bool repays(const LongProduct& product, const LoopOperand& operand, bool in_pages, const Function& function) {
  const std::optional<MicroKernel> kernel = micro_kernel_for(product.gemm(), function);
  const int64_t deepest = !kernel ? 16 : !kernel->is_amx() ? 32 : in_pages ? 128 : 64;  // as measured
  return !has_few_lines(product.gemm()) && product.gemm().depth() <= deepest && !operand.is_packed &&
         (kernel || &operand == &product.a);
}

/// Re-tiles the gemms of one For or Loop. Each takes the first of these forms that it can.
///
///   a loop of its own   where its operands can be read again afterwards, and it is known which iterations it runs in
///   runs                where it runs in every iteration: the loop is strip-mined, and a batch ends each strip
///   a queue             anywhere: it fills a batch whenever it runs, and multiplies when that is full
class LoopDeepening {
 public:
  LoopDeepening(const Stmt& loop, const Function& function, List<Note>& notes)
      : loop_(loop), function_(function), notes_(notes) {
    const For* counted = loop.as<For>();
    if (counted == nullptr || (is_literal(counted->extent) && integer_of(counted->extent) > INT32_MAX)) return;
    counter_ = counted->variable;
    if (!counted->extent->reads_memory && !may_jump_out(counted->body)) count_ = counted->extent;
  }

  /// Nothing if no gemm gains.
  Optional<Block> result() {
    const Stmt rest = map_blocks(loop_, [&](const Block& body) { return deepened(body, body, {}, truth(true)); });
    if (after_.empty() && run_length_ == 0) return std::nullopt;
    Block block = before_;
    append(block, run_length_ == 0 ? Block{rest} : strip_mined(rest.as<For>()->body));
    append(block, after_);
    return located(block, loop_.location());
  }

 private:
  static constexpr int64_t most_joined = 16;  // which keeps the shallow gemms at a dynamic count's end few

  /// `block` is a part of the loop's `body`, which runs after `before` where `condition` holds.
  Block deepened(const Block& body, const Block& block, Block before, const Expr& condition) {
    Block rest;
    for (const Stmt& stmt : block) {
      if (const Optional<LongProduct> product = LongProduct::of(body, counter_, before, condition, stmt)) {
        append(rest, located(in_place_of(*product), stmt.location()));
      } else if (const auto* branch = stmt.as<Branch>()) {
        const auto side = [&](const Block& inner, const Expr& taken) {
          const bool is_known = condition.defined() && !taken->reads_memory;
          return deepened(body, inner, before, is_known ? both(condition, taken) : Expr());
        };
        Block then = side(branch->then, branch->condition);
        rest.emplace_back(
            Branch{branch->condition, std::move(then), side(branch->otherwise, negation(branch->condition))},
            stmt.location());
      } else {
        rest.push_back(stmt);
      }
      before.push_back(stmt);
    }
    return rest;
  }

  Block in_place_of(const LongProduct& product) {
    const Gemm& gemm = product.gemm();
    const auto [deepest, multiple] = depth_to_aim_for(gemm, function_);
    const auto joined = [&](const char* how, const Block& rest) {
      notes_.push_back({product.stmt.location(), formatted("gemm: K is re-tiled, with iterations joined {}", how)});
      return rest;
    };
    // Pages of whole rows cost nothing. Those that cut rows are hard on prefetching.
    const auto is_free = [&](const LoopOperand& one) {
      return one.can_be_paged() && one.k_is_row && !has_few_lines(gemm);
    };
    const auto is_readable = [&](const LoopOperand& one) {
      return one.is_consecutive() || is_free(one) || (one.can_be_paged() && repays(product, one, true, function_));
    };
    const bool is_consecutive = product.a.is_consecutive() && product.b.is_consecutive();
    if (!product.may_skip_iterations() && is_readable(product.a) && is_readable(product.b)) {
      if (const Optional<Block> rest = in_own_loop(product, deepest, is_consecutive ? multiple : gemm.depth()))
        return joined("in a loop of its own", *rest);
    }

    const bool is_regular = count_.defined() && !product.may_skip_iterations();
    const int64_t size = batch_size(count_, deepest / gemm.depth(), is_regular);
    if (size < 2) return {product.stmt};
    const bool may_copy_a = repays(product, product.a, false, function_);
    const bool may_queue = may_copy_a && (repays(product, product.b, false, function_) || is_free(product.b));
    if (is_consecutive && count_.defined() && product.condition.defined()) {
      where_unbroken(product, size, may_queue);
      return joined("where its condition holds for a whole group", {});
    }
    if (is_regular && run_length_ <= size && (may_queue || (may_copy_a && product.b.is_consecutive())))
      return joined("in batches", in_runs(product, size));
    if (!may_queue) return {product.stmt};
    const Queue queue(product, size, count_);
    append(before_, queue.start);
    append(after_, queue.finish);
    return joined("in batches", queue.add);
  }

  /// How many of `count` iterations to join, if `room` could be. A power of two divides the most common counts.
  static int64_t batch_size(const Expr& count, int64_t room, bool should_divide) {
    const auto power = as_integer(std::bit_floor(to_bits(std::min(room, most_joined))));
    if (!count.defined() || !is_literal(count)) return power;
    const int64_t all = integer_of(count);
    for (int64_t size = std::min(room, all); should_divide && size > 1 && 2 * size >= std::min(power, all); --size) {
      if (all % size == 0) return size;
    }
    return std::min(power, all);
  }

  static Block if_it_runs(const LongProduct& product, const Expr& count, const Block& gemms) {
    const Expr runs = product.runs_in(0);
    return is_literal(runs, 1) ? gemms : if_holds(both(less(0, count), runs), gemms);
  }

  /// What is left in the gemm's place, or nothing if that gains too little. A loop that may end early counts how often
  /// it would have run. A count that no good depth divides leaves a shallow loop at the end.
  Optional<Block> in_own_loop(const LongProduct& product, int64_t deepest, int64_t multiple) {
    const ProductTerms terms{product, product.a.joined(), product.b.joined()};
    const int64_t shallow = product.gemm().depth();
    const auto leaving = [&](const Expr& count, const Block& loops) {
      append(after_, if_it_runs(product, count, loops));
      return Block();
    };
    if (count_.defined() && is_literal(count_)) {
      const int64_t total = integer_of(count_) * shallow;
      if (total <= deepest && total > shallow) return leaving(count_, terms.step(0, total));
      for (int64_t depth = std::min(deepest, total) / multiple * multiple; 2 * depth >= 3 * shallow;
           depth -= multiple) {
        if (total % depth == 0) return leaving(count_, terms.steps(0, total / depth, depth));
      }
    }
    const int64_t joined = batch_size(count_, deepest / shallow, false);
    if (joined < 2) return std::nullopt;
    Block rest;
    Expr count = count_;
    if (!count.defined()) {
      const Access ran = add_register(before_, "ran", index_type, 1);
      before_.emplace_back(Store{ran, 0});
      rest.emplace_back(Store{ran, counter_ + 1});
      count = add_let(after_, "count", minimum(load(ran), longest()));
    }
    Block block;
    const Expr all = add_let(block, "iterations", maximum(count, 0));
    const Expr deep = floor_div(all, joined);
    append(block, terms.steps(0, deep, joined * shallow));
    append(block, terms.steps(deep * (joined * shallow), floor_mod(all, joined), shallow));
    leaving(count, block);
    return rest;
  }

  /// A bound on the count, with which guards may be proved.
  Expr longest() const {
    const Expr& extent = loop_.as<For>()->extent;
    return extent->reads_memory ? Expr(INT64_MAX) : extent;
  }

  /// A loop of its own for a product that skips iterations: one deep gemm for each group in which it skips none.
  void where_unbroken(const LongProduct& product, int64_t size, bool may_queue) {
    const ProductTerms terms{product, product.a.joined(), product.b.joined()};
    const int64_t shallow = product.gemm().depth();
    const int64_t joined = std::min(size, most_joined / 2);
    const Queue queue(product, size, count_);
    if (may_queue) append(after_, queue.start);
    after_.push_back(make_loop("run", ceil_div(count_, joined), LoopKind::Serial, [&](const Expr& run) {
      const Expr first = run * joined;
      Expr is_whole = less_equal(first + joined, count_);
      for (int64_t i = 0; i < joined; ++i) is_whole = both(is_whole, product.runs_in(first + i));
      const Stmt singly = make_loop("iteration", minimum(joined, count_ - first), LoopKind::Serial, [&](const Expr& i) {
        const Bindings iteration{{counter_, first + i}};
        return if_holds(product.runs_in(first + i),
                        may_queue ? substitute(queue.add, iteration) : terms.step((first + i) * shallow, shallow));
      });
      return if_holds(is_whole, terms.step(first * shallow, joined * shallow), {singly});
    }));
    if (may_queue) append(after_, queue.finish);
  }

  /// The loop's first such product sets the length of its runs.
  Block in_runs(const LongProduct& product, int64_t size) {
    if (run_length_ == 0) run_length_ = size;
    const auto iteration = [&](const Expr& slot) { return run_ * run_length_ + slot; };
    const Batch batch(product, run_length_, iteration, true);
    append(before_, batch.declarations());
    const Expr slots = slots_of_run();
    const Expr is_whole = is_literal(slots) ? truth(true) : equal(slots, run_length_);
    append(ends_run_,
           if_it_runs(product, count_, if_holds(is_whole, batch.multiply_all(), batch.multiply_first(slots))));
    return batch.fill(slot_);
  }

  Expr slots_of_run() const {
    const bool divides = is_literal(count_) && integer_of(count_) % run_length_ == 0;
    return divides ? Expr(run_length_) : minimum(run_length_, count_ - run_ * run_length_);
  }

  Block strip_mined(const Block& body) const {
    Block run{For{slot_, slots_of_run(), substitute(body, {{counter_, run_ * run_length_ + slot_}})}};
    append(run, ends_run_);
    const Expr runs = ceil_div(count_, run_length_);
    if (is_literal(runs, 1)) return substitute(run, {{run_, 0}});
    return {For{run_, runs, std::move(run)}};
  }

  const Stmt& loop_;
  const Function& function_;
  List<Note>& notes_;
  Variable counter_;
  Expr count_;  // if that many iterations are sure to run, and it can be evaluated anywhere
  Block before_;
  Block after_;
  // Of the strip-mined loop.
  int64_t run_length_ = 0;
  Variable run_ = make_variable("run");
  Variable slot_ = make_variable("slot");
  Block ends_run_;
};

/// With shallow gemms a CPU would load and store its sums for every few steps. Each long product gets a loop of its
/// own, as deep as suits the caches, and the rest of the loop stays where it was.
///
///   for k in 64:                              for k in 64:
///     a = A[:, 32k : 32k + 32]                  a = A[:, 32k : 32k + 32]; norms += a * a
///     b = B[32k : 32k + 32, :]        ->      for k in 8:
///     norms += a * a                            a2 = A[:, 256k : 256k + 256]; b2 = B[256k : 256k + 256, :]
///     gemm(a, b, sums)                          gemm(a2, b2, sums)
struct DeepenGemms {
  static constexpr Contract contract{.name = "deepen_gemms", .needs = Form::PlainLoops | Form::Unscheduled};

  static Function run(const Function& function) {
    List<Note> notes;
    Function result = map_launches(function, [&](const Launch& launch) {
      bool changed = false;
      const Block body = rewrite(launch.body, [&](const Stmt& stmt) -> Block {
        if ((!stmt.is<For>() && !stmt.is<Loop>()) || !contains<Gemm>({stmt})) return {stmt};
        const Optional<Block> deeper = LoopDeepening(stmt, function, notes).result();
        changed = changed || deeper;
        return deeper.value_or(Block{stmt});
      });
      return changed ? without_dead_code(body) : body;
    });
    result.report.insert(result.report.end(), notes.begin(), notes.end());
    return result;
  }
};

}  // namespace tile::detail::cpu
