// The loop vectoriser for a CPU: it picks an axis and a width, and splits the loop into an interior and masked edges.
#pragma once

#include "tile/backend/c/dead_code.hpp"
#include "tile/backend/c/vectorize/join_rows.hpp"
#include "tile/backend/c/vectorize/partial_folds.hpp"
#include "tile/backend/c/vectorize/whole_moves.hpp"
#include "tile/backend/c/vectorize/widen_statements.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// How many accesses do not go from one element to the next with `counter`, nor stay. Stores count twice.
inline int64_t jumps_along(const Block& body, const Variable& counter) {
  int64_t jumps = 0;
  for_accesses(body, [&](const Access& access, Use use) {
    const int64_t step = access.indices.empty() ? 0 : step_of(access.indices[0], counter).value_or(2);
    if (step != 0 && step != 1) jumps += is_write(use) ? 2 : 1;
  });
  return jumps;
}

/// The axis along which the fewest accesses jump, and of those the last.
inline size_t vector_axis_of(const ParallelFor& loop) {
  size_t best = loop.variables.size() - 1;
  int64_t fewest = INT64_MAX;
  for (size_t axis = loop.variables.size(); axis-- > 0;) {
    const int64_t jumps = jumps_along(loop.body, loop.variables[axis]);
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
        vector_bytes_(function.switches.allow_vectorize ? cpu_of(function.target.value()).vector_bytes : 0),
        is_x86_(cpu_of(function.target.value()).is_x86()) {}

  const List<Note>& notes() const { return notes_; }

 private:
  static constexpr int chains = 4;  // of partial results in a long reduction

  /// The loop around the innermost, if there is one.
  struct Rows {
    Variable counter;
    Expr extent;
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
    const auto axis = static_cast<int64_t>(vector_axis_of(loop));
    Block block;
    for (Expr& extent : loop.extents) {
      if (extent->reads_memory) extent = add_let(block, "extent", extent);
    }
    std::rotate(loop.variables.begin() + axis, loop.variables.begin() + axis + 1, loop.variables.end());
    std::rotate(loop.extents.begin() + axis, loop.extents.begin() + axis + 1, loop.extents.end());
    const Optional<Block> joined = with_rows_joined(loop, stmt.location());
    append(block, joined ? *joined : row_by_row(loop, stmt.location()));
    return block;
  }

  /// Makes each iteration of the last axis do four, if they sum products of bytes.
  void use_dots_of_four(ParallelFor& loop) {
    const Analyzer::Scope scope(analyzer());
    if (!analyzer().is_multiple(loop.extents.back(), 4)) return;
    const int64_t half = DotsOfFour::half_that_chooses(loop.body, loop.variables.back(), loop.extents.back());
    Exprs extents = loop.extents;
    if (half > 0) extents.back() = half;
    for (size_t i = 0; i < loop.variables.size(); ++i) analyzer().bind_range(loop.variables[i], extents[i]);
    const Variable word = make_variable(loop.variables.back()->name);
    const Expr words = floor_div(extents.back(), 4);
    analyzer().bind_range(word, words);
    Optional<Block> dots = DotsOfFour(analyzer(), loop.variables.back(), word, half).of(loop.body);
    if (!dots) return;
    loop.body = std::move(*dots);
    loop.variables.back() = word;
    loop.extents.back() = Analyzer().simplify(words);
  }

  /// The loop with several rows in each vector, where they are shorter than one and all inside their tensors.
  Optional<Block> with_rows_joined(const ParallelFor& whole_loop, SourceLocation where) {
    const int lanes = static_cast<int>(vector_bytes_ / 4);
    ParallelFor loop = whole_loop;
    if (loop.extents.size() < 2 || !is_literal(loop.extents.back()) || integer_of(loop.extents.back()) > 4 * lanes ||
        !is_plain(loop.body) || contains<For>(loop.body) || contains<ParallelFor>(loop.body)) {
      return std::nullopt;
    }
    const Expr inside = take_guards(loop);
    if (!inside.defined()) return std::nullopt;
    loop.body = without_settled_tests(loop.body);
    use_dots_of_four(loop);
    const int64_t length = integer_of(loop.extents.back());
    // Dot products that just fill a vector gain by the cheaper sums of a square.
    if (length >= lanes + (length < integer_of(whole_loop.extents.back()) ? 1 : 0)) return std::nullopt;
    const bool folds_rows = any_of(loop.body, [&](const Stmt& stmt) {
      return stmt.is<Fold>() &&
             Collapsed(loop, std::max<int64_t>(lanes, 2 * length)).moves(stmt.as<Fold>()->target.indices[0]);
    });
    if (length == lanes && !folds_rows) return std::nullopt;
    const Collapsed axes(loop, folds_rows ? length * lanes : lanes);
    if (axes.top + 1 == loop.extents.size()) return std::nullopt;

    Optional<Block> joined;
    {
      const Analyzer::Scope scope(analyzer());
      analyzer().assume(inside);
      for (size_t i = 0; i < axes.top; ++i) analyzer().bind_range(loop.variables[i], loop.extents[i]);
      joined = folds_rows ? in_squares(axes, whole_loop, lanes, where) : as_one_row(axes, lanes);
    }
    if (!joined) return std::nullopt;
    const Expr is_inside = analyzer().simplify(inside);
    if (is_literal(is_inside, 1)) return joined;
    return Block{Branch{is_inside, *joined, row_by_row(whole_loop, where)}};
  }

  /// Whether each store goes to the element after that of the iteration before.
  static bool stores_in_order(const Block& body, const Variable& counter) {
    return all_of(body, [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      return !stmt.is<Branch>() &&
             (store == nullptr || store->target.indices.empty() || step_of(store->target.indices[0], counter) == 1);
    });
  }

  Optional<Block> as_one_row(const Collapsed& axes, int lanes) {
    const Expr extent = analyzer().simplify(axes.loop.extents[axes.top] * axes.stride);
    if (analyzer().range(extent).high < lanes) return std::nullopt;
    const Expr runs = analyzer().simplify(less(0, extent));
    analyzer().assume(runs);
    const Variable counter = make_variable("joined");
    const Block body = without_settled_tests(substitute(axes.loop.body, axes.at(counter)));
    if (!stores_in_order(body, counter)) return std::nullopt;
    const Attempt made = widest_attempt(counter, extent, body, Rows());
    return made.code ? Optional(only_if(runs, axes.in_outer_loops(*made.code))) : std::nullopt;
  }

  /// For how many rounds of adding neighbours the terms of `fold` fit 16 bits, if the processor gains by that.
  int short_steps(const Fold& fold) const {
    if (!is_x86_ || fold.op != Op::Add) return 0;
    return static_cast<int>(std::bit_width(to_bits(INT16_MAX / std::max<int64_t>(largest_dot(fold.value), 1))));
  }

  /// A loop with a fold along each row, in squares of `lanes` rows. Those that are left go one by one.
  Optional<Block> in_squares(const Collapsed& axes, ParallelFor rest, int lanes, SourceLocation where) {
    const ParallelFor& loop = axes.loop;
    const auto length = static_cast<int>(integer_of(loop.extents.back()));
    const int64_t size = int64_t{length} * lanes;
    const Expr top = maximum(loop.extents[axes.top], 0);
    const Expr squares = analyzer().simplify(floor_div(top, size / axes.stride));
    if (is_literal(squares, 0)) return std::nullopt;
    const Variable square = make_variable("square");
    const Variable counter = make_variable("joined");
    Block code;
    {
      const Analyzer::Scope scope(analyzer());
      analyzer().bind_range(square, squares);
      analyzer().bind_range(counter, size);
      const Variable row = make_variable("row");
      const AccessCounts counts = count_accesses(loop.body);
      const Set<Variable> inner = variables_bound_in(loop.body);
      Block body;
      Block finish;
      for (const Stmt& stmt : loop.body) {
        const auto* fold = stmt.as<Fold>();
        if (fold == nullptr || !axes.moves(fold->target.indices[0])) {
          append(body, substitute(Block{stmt}, axes.at(square * size + counter)));
          continue;
        }
        const Expr& index = fold->target.indices[0];
        const Expr of_row = analyzer().simplify(substitute(index, axes.at(row * length)));
        if (uses(index, loop.variables.back()) || may_fault(index) || uses_any(index, inner) ||
            step_of(of_row, row) != 1 || counts.at(fold->target.buffer) > 1 || bytes_of(fold->value->type) != 4) {
          return std::nullopt;
        }
        const Buffer terms = make_tile("terms", fold->value->type, Scope::Local, {size});
        code.emplace_back(Allocate{terms});
        body.emplace_back(Store{{terms, {counter}}, substitute(fold->value, axes.at(square * size + counter))},
                          stmt.location());
        const Access first{fold->target.buffer, {analyzer().simplify(substitute(of_row, {{row, square * lanes}}))}};
        const Expr totals = fold_each_row(finish, fold->op, terms, length, lanes, short_steps(*fold));
        finish.emplace_back(Store{first, binary(fold->op, vector_load(first, lanes), totals)}, stmt.location());
      }
      body = without_settled_tests(body);
      const Attempt made = stores_in_order(body, counter) ? widest_attempt(counter, size, body, Rows()) : Attempt();
      if (!made.code) return std::nullopt;
      // Unrolled, the terms stay in registers.
      for (const Stmt& stmt : *made.code) {
        const auto* steps = stmt.as<For>();
        code.push_back(steps != nullptr && is_literal(steps->extent)
                           ? Stmt(For{steps->variable, steps->extent, steps->body, LoopKind::Unrolled}, stmt.location())
                           : stmt);
      }
      append(code, finish);
    }
    Block block{For{square, squares, code}};
    const Expr done = squares * (size / axes.stride);
    rest.body = substitute(rest.body, {{rest.variables[axes.top], rest.variables[axes.top] + done}});
    rest.extents[axes.top] = analyzer().simplify(floor_mod(top, size / axes.stride));
    const bool has_rest = !is_literal(rest.extents[axes.top], 0);
    rest.variables.erase(rest.variables.begin(), rest.variables.begin() + static_cast<int64_t>(axes.top));
    rest.extents.erase(rest.extents.begin(), rest.extents.begin() + static_cast<int64_t>(axes.top));
    if (has_rest) append(block, row_by_row(rest, where));
    return axes.in_outer_loops(block);
  }

  /// The loop with vectors along its last axis.
  Block row_by_row(ParallelFor loop, SourceLocation where) {
    const Analyzer::Scope scope(analyzer());
    // Bytes that fill less than half of a vector are better widened.
    if (vector_bytes_ > 0 && analyzer().range(loop.extents.back()).high >= std::max<int64_t>(vector_bytes_ / 2, 16))
      use_dots_of_four(loop);
    const Variable counter = loop.variables.back();
    const Expr extent = analyzer().simplify(loop.extents.back());
    loop.variables.pop_back();
    loop.extents.pop_back();
    const Expr runs = analyzer().simplify(less(0, extent));
    analyzer().assume(runs);
    for (size_t i = 0; i < loop.variables.size(); ++i) analyzer().bind_range(loop.variables[i], loop.extents[i]);
    // A Parallel loop that an operation's meaning has put inside this one runs serially.
    loop.body = rewrite(loop.body, [](const Stmt& inner) {
      return inner.is<ParallelFor>() ? serialized(*inner.as<ParallelFor>()) : Block{inner};
    });
    const Rows rows = loop.variables.empty() ? Rows() : Rows{loop.variables.back(), loop.extents.back()};
    const Attempt made = innermost(counter, extent, loop.body, rows, where);
    loop.body = *made.code;
    Block block = made.declarations;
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

  Attempt widest_attempt(const Variable& counter, const Expr& extent, const Block& body, const Rows& rows) {
    const auto lanes_for = [&](int64_t lane_bytes) {
      const int64_t most = std::min(vector_bytes_ / lane_bytes, analyzer().range(extent).high);
      return static_cast<int>(std::bit_floor(to_bits(std::max<int64_t>(most, 1))));
    };
    Attempt made = attempt(counter, extent, body, rows, lanes_for(4));
    if (made.code && lanes_for(made.widest) != lanes_for(4))
      made = attempt(counter, extent, body, rows, lanes_for(made.widest));
    return made;
  }

  Attempt innermost(const Variable& counter, const Expr& extent, const Block& body, const Rows& rows,
                    SourceLocation where) {
    Attempt made = widest_attempt(counter, extent, body, rows);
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
    // Strided lanes can be loaded in vectors only if all exist.
    const bool slides = is_literal(edges, 1) && jumps_along(loop.body(), counter) > 0;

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
      const auto [iteration, counts] = lanes_of(group, lane, lanes, is_edge ? extent : Expr(), slides);
      const Block scalar =
          without_settled_tests(substitute(is_edge ? loop.body() : inside.body, {{counter, iteration}}));
      StatementWidener widener(analyzer(), scalar, lane, lanes, folds.vectors());
      append(code, lanes == 1 ? scalar : made.widened(widener, counts, !is_edge));
      if (!is_edge) append(code, folds.after_each_step());
      const Optional<Block> moves = in_whole_registers(step, iterations, code, vector_bytes_, analyzer());
      append(block, moves ? *moves : loop_of(step, iterations, code, !is_edge && !folds.after_each_step().empty()));
    };
    if (!is_literal(count, 0)) add_loop(false);
    if (!is_literal(edges, 0) && made.obstacle.empty()) add_loop(true);
    append(block, folds.after());
    made.lanes = lanes;
    made.declarations = folds.declarations();
    if (made.obstacle.empty()) made.code = std::move(block);
    return made;
  }

  /// Each lane's iteration, and whether it counts, in a group that an `end` may cut short. The last group, if it
  /// `slides`, moves back over the one before instead.
  std::pair<Expr, Expr> lanes_of(const Expr& group, const Variable& lane, int lanes, const Expr& end, bool slides) {
    const Expr iteration = lanes == 1 ? group : group * lanes + lane;
    if (!end.defined() || analyzer().is_multiple(end, lanes)) return {iteration, truth(true)};
    if (!slides || !is_literal(end) || integer_of(end) < lanes) return {iteration, less(iteration, end)};
    return {lane + (integer_of(end) - lanes), less_equal(lanes - integer_of(end) % lanes, lane)};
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
  bool is_x86_;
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
