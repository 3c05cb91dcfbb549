// The loop vectoriser for a CPU: it picks an axis and a width, and splits the loop into an interior and masked edges.
#pragma once

#include "tile/backend/c/dead_code.hpp"
#include "tile/backend/c/vectorize/partial_folds.hpp"
#include "tile/backend/c/vectorize/widen_statements.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// The axis along which the fewest accesses jump, and of those the last.
inline size_t vector_axis_of(const ParallelFor& loop) {
  size_t best = loop.variables.size() - 1;
  int64_t fewest = INT64_MAX;
  for (size_t axis = loop.variables.size(); axis-- > 0;) {
    int64_t jumps = 0;
    for_accesses(loop.body, [&](const Access& access, Use use) {
      const int64_t step = access.indices.empty() ? 0 : step_of(access.indices[0], loop.variables[axis]).value_or(2);
      if (step != 0 && step != 1) jumps += is_write(use) ? 2 : 1;
    });
    if (is_literal(loop.extents[axis], 1) || jumps >= fewest) continue;
    best = axis;
    fewest = jumps;
  }
  return best;
}

class LoopVectorizer final : public ContextRewriter {
 public:
  explicit LoopVectorizer(const Function& function)
      : ContextRewriter(function),
        vector_bytes_(function.switches.allow_vectorize ? cpu_of(function.target.value()).vector_bytes : 0) {}

  const List<Note>& notes() const { return notes_; }

 private:
  static constexpr int chains = 4;  // of partial results in a long reduction

  /// The loop around the innermost, if there is one.
  struct Rows {
    Variable counter{};
    Expr extent{};
  };

  struct Attempt {
    Optional<Block> code;
    Block declarations{};  // for before all the loops
    int lanes = 1;
    int64_t widest = 4;
    std::string obstacle{};

    /// The widener's code for the lanes where `counts` holds, with a note of what it needs and what hinders it.
    Block widened(StatementWidener& widener, const Expr& counts, bool must_pay) {
      const Optional<Block> wide = widener.result(counts);
      if (!wide) obstacle = formatted("it holds a statement with no vector form ({})", widener.obstacle());
      if (wide && must_pay && !widener.pays()) obstacle = "most of its accesses or functions go lane by lane";
      widest = std::max(widest, widener.widest());
      return wide.value_or(Block());
    }
  };

  Block visit(const Stmt& stmt) override {
    if (!stmt.is<ParallelFor>()) return {descend(stmt)};
    ParallelFor loop = *stmt.as<ParallelFor>();
    const Analyzer::Scope scope(analyzer());
    const auto axis = static_cast<int64_t>(vector_axis_of(loop));
    Block block;
    for (Expr& extent : loop.extents) {
      if (extent->reads_memory) extent = add_let(block, "extent", extent);
    }
    const Variable counter = loop.variables[axis];
    Expr extent = loop.extents[axis];
    // Bytes that fill less than half of a vector are better widened.
    if (vector_bytes_ > 0 && analyzer().is_multiple(extent, 4) &&
        analyzer().range(extent).high >= std::max<int64_t>(vector_bytes_ / 2, 16)) {
      if (Optional<Block> dots = DotsOfFour(analyzer(), counter).of(loop.body)) {
        loop.body = std::move(*dots);
        extent = analyzer().simplify(floor_div(extent, 4));
      }
    }
    loop.variables.erase(loop.variables.begin() + axis);
    loop.extents.erase(loop.extents.begin() + axis);
    const Expr runs = analyzer().simplify(less(0, extent));
    analyzer().assume(runs);
    for (size_t i = 0; i < loop.variables.size(); ++i) analyzer().bind_range(loop.variables[i], loop.extents[i]);
    // A Parallel loop that an operation's meaning has put inside this one runs serially.
    loop.body = rewrite(loop.body, [](const Stmt& inner) {
      return inner.is<ParallelFor>() ? serialized(*inner.as<ParallelFor>()) : Block{inner};
    });
    const Rows rows = loop.variables.empty() ? Rows() : Rows{loop.variables.back(), loop.extents.back()};
    const Attempt made = innermost(counter, extent, loop.body, rows, stmt.location());
    loop.body = *made.code;
    append(block, made.declarations);
    if (!made.declarations.empty() && analyzer().range(extent).high <= 2 * made.lanes) unroll_rows(loop, made.lanes);
    append(block, only_if(runs, serialized(loop)));
    return block;
  }

  /// The rows whose partial results are joined together can then keep them in registers.
  void unroll_rows(ParallelFor& loop, int rows) {
    const Variable row = std::exchange(loop.variables.back(), make_variable("square"));
    loop.extents.back() = analyzer().simplify(floor_div(loop.extents.back(), rows));
    loop.body = {make_loop("row", rows, LoopKind::Unrolled, [&](const Expr& within) {
      return substitute(loop.body, {{row, loop.variables.back() * rows + within}});
    })};
  }

  Attempt innermost(const Variable& counter, const Expr& extent, const Block& body, const Rows& rows,
                    SourceLocation where) {
    const auto lanes_for = [&](int64_t lane_bytes) {
      const int64_t most = std::min(vector_bytes_ / lane_bytes, analyzer().range(extent).high);
      return static_cast<int>(std::bit_floor(to_bits(std::max<int64_t>(most, 1))));
    };
    Attempt made = attempt(counter, extent, body, rows, lanes_for(4));
    if (made.code && lanes_for(made.widest) != lanes_for(4))
      made = attempt(counter, extent, body, rows, lanes_for(made.widest));
    if (made.code) return made;
    notes_.push_back({where, "the loop stays scalar: " + made.obstacle});
    return attempt(counter, extent, body, rows, 1);
  }

  PartialFolds partial_folds(const Variable& counter, const Expr& extent, const Block& body, const Rows& rows,
                             int lanes) {
    if (lanes > 1 && analyzer().range(extent).high >= 16 * lanes) return {body, counter, lanes, chains, nullptr};
    const bool joins_rows = lanes >= 4 && rows.counter && analyzer().is_multiple(rows.extent, lanes);
    return {body, counter, lanes, 1, joins_rows ? rows.counter : nullptr};
  }

  /// The interior in groups of `lanes` iterations, and then the groups at either edge with their tests as masks.
  Attempt attempt(const Variable& counter, const Expr& extent, Block body, const Rows& rows, int lanes) {
    const Analyzer::Scope scope(analyzer());
    if (lanes == 1) body.erase_if([](const Stmt& stmt) { return stmt.is<Prefetch>(); });
    const PartialFolds folds = partial_folds(counter, extent, body, rows, lanes);
    Block block = folds.before();
    if (lanes == 1 && !is_plain(body)) {
      block.emplace_back(For{counter, extent, folds.body()});
      append(block, folds.after());
      return {block};
    }
    const InnerLoop loop(counter, folds.body());
    append(block, loop.before());
    for (const Stmt& let : loop.before()) analyzer().bind_value(let.as<Let>()->variable, let.as<Let>()->value);

    const Expr whole = floor_div(extent, lanes);
    const InnerLoop::Interior inside = loop.interior(analyzer(), whole, lanes);
    const Expr begin = named(block, "begin", inside.begin);
    const Expr count = named(block, "inside", choose(inside.exists, maximum(inside.end - begin, 0), 0));
    const Expr groups = ceil_div(extent, lanes);
    const Expr edges = analyzer().simplify(groups - count);

    Attempt made;
    const auto add_loop = [&](bool is_edge) {
      const Analyzer::Scope inner(analyzer());
      const Variable step = make_variable(is_edge ? "edge" : counter->name);
      const Variable lane = make_variable("lane");
      const Expr& iterations = is_edge ? edges : count;
      analyzer().bind_range(step, iterations);
      Block code;
      Expr group = analyzer().simplify(is_edge ? choose(less(step, begin), step, step + count) : step + begin);
      if (is_edge) group = add_let(code, "group", group);
      if (group->variable) analyzer().bind_range(group->variable, is_edge ? groups : whole);
      const Expr iteration = lanes == 1 ? group : group * lanes + lane;
      const Block scalar =
          without_settled_tests(substitute(is_edge ? loop.body() : inside.body, {{counter, iteration}}));
      const Expr counts = is_edge && !analyzer().is_multiple(extent, lanes) ? less(iteration, extent) : truth(true);
      StatementWidener widener(analyzer(), scalar, lane, lanes, folds.vectors());
      append(code, lanes == 1 ? scalar : made.widened(widener, counts, !is_edge));
      if (!is_edge) append(code, folds.after_each_step());
      append(block, loop_of(step, iterations, code, !is_edge && !folds.after_each_step().empty()));
    };
    if (!is_literal(count, 0)) add_loop(false);
    if (!is_literal(edges, 0) && made.obstacle.empty()) add_loop(true);
    append(block, folds.after());
    made.lanes = lanes;
    made.declarations = folds.declarations();
    if (made.obstacle.empty()) made.code = std::move(block);
    return made;
  }

  /// Names `value` at the end of `block`, and tells the analyzer.
  Expr named(Block& block, const char* name, const Expr& value) {
    const Expr simple = analyzer().simplify(value);
    Expr result = add_let(block, name, simple);
    if (result.get() != simple.get()) analyzer().bind_value(result->variable, simple);
    return result;
  }

  /// Partial results that take turns cost a move each per step, unless a whole round of steps is unrolled.
  static Block loop_of(const Variable& step, const Expr& iterations, const Block& code, bool takes_turns) {
    const bool needs_scope = any_of(code, [](const Stmt& made) { return !made.is<Store>(); });
    if (is_literal(iterations, 1) && !needs_scope) return code;
    const BufferSet written = effects_of(code).written;
    const bool may_stream = any_of(written, [](const Buffer& buffer) { return buffer->scope == Scope::Global; });
    if (!takes_turns || may_stream || !is_literal(iterations) || integer_of(iterations) % chains != 0)
      return {For{step, iterations, code}};
    return {make_loop("round", integer_of(iterations) / chains, LoopKind::Serial, [&](const Expr& round) -> Block {
      return {make_loop("turn", chains, LoopKind::Unrolled, [&](const Expr& turn) {
        return substitute(code, {{step, round * chains + turn}});
      })};
    })};
  }

  Block without_settled_tests(const Block& body) {
    return rewrite(map_exprs(body, [&](const Expr& value) { return analyzer().simplify(value); }),
                   [](const Stmt& stmt) {
                     const auto* branch = stmt.as<Branch>();
                     if (branch == nullptr || !is_literal(branch->condition)) return Block{stmt};
                     return is_literal(branch->condition, 1) ? branch->then : branch->otherwise;
                   });
  }

  int64_t vector_bytes_;
  List<Note> notes_;
};

/// Turns Parallel loops over flat, guarded buffers into serial ones whose innermost works on explicit vectors.
///
///   parallel i:                             for g in the groups of 16 inside Y: Y[16g : 16g + 16] = X[16g : 16g + 16]
///     if i < n: Y[i] = X[i]         ->      for g in the others: masked_store(Y[16g], masked_load(X[16g]), 16g + lane
///     < n)
struct VectorizeLoops {
  static constexpr Contract contract{.name = "vectorize_loops",
                                     .needs = Form::Flat | Form::Guarded | Form::Simplifiable,
                                     .gives = Form::NoParallelLoops,
                                     .loses = Form::Simplifiable};

  static Function run(const Function& function) {
    LoopVectorizer vectorizer(function);
    Function result = vectorizer.run(function);
    result.body = without_dead_code(result.body);
    result.report.insert(result.report.end(), vectorizer.notes().begin(), vectorizer.notes().end());
    return result;
  }
};

}  // namespace tile::detail::cpu
