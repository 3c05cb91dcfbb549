// The vectoriser of per-thread code. It clears the way for AccessJoiner, which needs a straight line of statements:
//
//   a test that only cuts off the edge      the lanes get a version without it, for when all of them pass (loop
//   versioning) a loop or branch that all lanes share   the lanes go inside it (unroll-and-jam, unswitching) a loop
//   that walks along a row           it is unrolled, whole or a vector at a time (strip mining)
#pragma once

#include "tile/gpu/vectorize/convert_pairs.hpp"
#include "tile/gpu/vectorize/straighten.hpp"

namespace tile::detail {

class Vectorizer {
 public:
  Vectorizer(Analyzer& analyzer, const VectorFacts& facts) : analyzer_(analyzer), facts_(facts) {}

  /// `body` for each of the lanes, which are independent.
  Block over_lanes(const Block& body, const Lanes& lanes) {
    if (lanes.count == 1) return in_order(lanes.each(body));
    // No access may cross a fence, and each is compared with every other.
    if (!facts_.vectors || contains<MemoryFence>(body) || std::ssize(body) > 4 * most_statements)
      return lanes.each(body);
    const Analyzer::Scope scope(analyzer_);
    analyzer_.bind_range(lanes.variable, lanes.count);
    return versioned(straightened(body, lanes.count), lanes);
  }

  /// One thread's statements. They stay as they are if nothing can be joined.
  Block in_order(const Block& body) {
    if (!facts_.vectors || !touches_memory(body)) return body;
    const int64_t before = joined_;
    const Block result = between_orderings(straightened(body, 1));
    return joined_ > before ? result : body;
  }

  /// An access that stays scalar is coalesced only if neighbouring threads, and not lanes, have neighbouring elements.
  bool gains_from_lanes() const { return joined_ > 0 && joined_ >= scattered_; }
  bool joins_most() const { return joined_ > scattered_; }

 private:
  static constexpr int64_t most_statements = 256;  // that unrolling one loop may make, for all lanes together

  Block straightened(const Block& body, int64_t lanes) {
    if (!touches_memory(body)) return body;
    const Block flat = with_short_loops_unrolled(with_indices_written_out(body),
                                                 std::max(most_statements / lanes, most_statements / 4));
    return with_stores_merged(simplified_indices(flat));
  }

  Block simplified_indices(const Block& body) {
    return map_accesses(body, [&](Access access) {
      for (Expr& index : access.indices) index = analyzer_.simplify(index);
      return access;
    });
  }

  /// The tests of the lane that guard an access, or that an index of one clamps or selects by.
  static Set<Expr, ByStructure> edge_tests(const Block& body, const Variable& lane) {
    Set<Expr, ByStructure> tests;
    const auto add = [&](const auto& self, const Expr& test) -> void {
      if (test->op == Op::And) return self(self, test->args[0]), self(self, test->args[1]);
      if (uses(test, lane)) tests.insert(test);
    };
    const auto look_in_index = [&](const Expr& part) {
      if (part->op == Op::Select) add(add, part->args[0]);
      if ((part->op != Op::Min && part->op != Op::Max) || uses(part->args[0], lane) == uses(part->args[1], lane))
        return;
      const bool first_is_less = uses(part->args[0], lane) == (part->op == Op::Min);
      add(add, less_equal(part->args[first_is_less ? 0 : 1], part->args[first_is_less ? 1 : 0]));
    };
    walk(body, [&](const Stmt& stmt) {
      if (const auto* branch = stmt.as<Branch>();
          branch != nullptr && touches_memory(branch->then) && !touches_memory(branch->otherwise))
        add(add, branch->condition);
      for_own_accesses(stmt, [&](const Access& access, Use) {
        for (const Expr& index : is_in_memory(access.buffer) ? access.indices : Exprs()) walk(index, look_in_index);
      });
    });
    return tests;
  }

  Block versioned(const Block& body, const Lanes& lanes) {
    const LaneBody parts(body, lanes);
    const Analyzer::Scope scope(analyzer_);
    Block block = parts.invariant();
    for (const Stmt& let : block) analyzer_.bind_value(let.as<Let>()->variable, let.as<Let>()->value);

    Expr interior = truth(true);
    Exprs passed;
    Replacements uniform;
    for (const Expr& test : edge_tests(parts.per_lane(), lanes.variable)) {
      if (!parts.is_known_ahead(test)) continue;
      const Expr always = analyzer_.simplify(holds_throughout(test, {{lanes.variable}, {lanes.count}}));
      if (is_literal(always, 0)) continue;
      if (is_all_or_none(test, always, lanes)) {
        uniform[test] = always;
      } else {
        interior = both(interior, always);
        passed.push_back(test);
      }
    }
    const Block plain =
        uniform.empty() ? parts.per_lane() : simplified_indices(with_replaced(parts.per_lane(), uniform));
    if (passed.empty()) return append(block, jammed(plain, lanes)), block;

    const int64_t before = joined_;
    Block inside;
    {
      const Analyzer::Scope assumed(analyzer_);
      Replacements settled;
      for (const Expr& test : passed) analyzer_.assume(test), settled[test] = truth(true);
      inside = jammed(without_settled_branches(simplified_indices(with_replaced(plain, settled))), lanes);
    }
    append(block, joined_ > before ? Block{Branch{interior, inside, lanes.each(plain)}} : lanes.each(plain));
    return block;
  }

  /// Whether an edge can only lie between two threads' lanes. The test is linear, so the first and last lanes decide.
  bool is_all_or_none(const Expr& test, const Expr& always, const Lanes& lanes) {
    return (test->op == Op::Less || test->op == Op::LessEqual) &&
           all_of(List<int64_t>{0, lanes.count - 1}, [&](int64_t lane) {
             const Analyzer::Scope scope(analyzer_);
             analyzer_.assume(substitute(test, {{lanes.variable, lane}}));
             return analyzer_.proves(always);
           });
  }

  Block without_settled_branches(const Block& body) {
    return rewrite(body, [&](const Stmt& stmt) -> Block {
      const auto* branch = stmt.as<Branch>();
      if (branch == nullptr) return {stmt};
      const Expr condition = analyzer_.simplify(branch->condition);
      if (is_literal(condition)) return with_new_names(is_literal(condition, 1) ? branch->then : branch->otherwise, {});
      return {Branch{condition, branch->then, branch->otherwise}};
    });
  }

  /// Distributes the lanes around the first loop or branch that they all share, and moves them inside it.
  Block jammed(const Block& body, const Lanes& lanes) {
    const LaneBody parts(body, lanes);
    const Analyzer::Scope scope(analyzer_);
    Block block = parts.invariant();
    for (const Stmt& let : block) analyzer_.bind_value(let.as<Let>()->variable, let.as<Let>()->value);
    const Block& statements = parts.per_lane();
    const auto* shared = find_if(statements, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      if (loop != nullptr)
        return parts.is_invariant(loop->extent) && !may_jump_out(loop->body) && touches_memory({stmt});
      return stmt.is<Branch>() && parts.is_invariant(stmt.as<Branch>()->condition) && touches_memory({stmt});
    });
    if (shared == statements.end()) return append(block, joined(statements, lanes)), block;

    Block head(statements.begin(), shared);
    Block rest(shared, statements.end());
    expand_scalars(head, rest, lanes, block);
    append(block, joined(head, lanes));
    block.push_back(within(rest[0], [&](const Block& inner) { return versioned(inner, lanes); }));
    append(block, versioned({rest.begin() + 1, rest.end()}, lanes));
    return block;
  }

  /// Scalar expansion: what `head` declares and `rest` uses becomes an array with an element for each lane.
  static void expand_scalars(Block& head, Block& rest, const Lanes& lanes, Block& declarations) {
    Set<Variable> used;
    walk(rest, [&](const Stmt& stmt) {
      for_own_exprs(stmt,
                    [&](const Expr& value) { walk(value, [&](const Expr& part) { used.insert(part->variable); }); });
    });
    Bindings values;
    BufferMap arrays;
    Block kept;
    for (const Stmt& stmt : head) {
      if (const auto* tile = stmt.as<Allocate>()) {
        BufferNode wider = *tile->buffer;
        wider.shape.insert(wider.shape.begin(), lanes.count);
        declarations.emplace_back(Allocate{arrays[tile->buffer] = make_buffer(std::move(wider))}, stmt.location());
        continue;
      }
      kept.push_back(stmt);
      for (const Variable& name : has_blocks(stmt) ? List<Variable>() : bound_by(stmt)) {
        if (!used.contains(name)) continue;
        const Access own{make_tile(name->name, name->type, Scope::Local, {lanes.count}), {lanes.variable}};
        declarations.emplace_back(Allocate{own.buffer}, stmt.location());
        kept.emplace_back(Store{own, name}, stmt.location());
        values[name] = load(own);
      }
    }
    head = kept;
    rest = substitute(rest, values);
    for (const auto& [scalar, array] : arrays) {
      head = redirect(head, scalar, array, {lanes.variable});
      rest = redirect(rest, scalar, array, {lanes.variable});
    }
  }

  /// The statement with each of its blocks changed, while the analyzer knows what holds there.
  Stmt within(const Stmt& stmt, FunctionRef<Block(const Block&)> change) {
    int position = 0;
    return map_blocks(stmt, [&](const Block& inner) {
      const Analyzer::Scope scope(analyzer_);
      enter(analyzer_, stmt, position++);
      return change(inner);
    });
  }

  /// A straight line, in which any loop or branch is each lane's own.
  Block joined(const Block& statements, const Lanes& lanes) {
    const LaneBody parts(with_stores_forwarded(statements), lanes);
    for (const Stmt& let : parts.invariant()) analyzer_.bind_value(let.as<Let>()->variable, let.as<Let>()->value);
    AccessJoiner::Result code = AccessJoiner(analyzer_, parts, lanes, facts_).result();
    joined_ += code.joined;
    scattered_ += code.scattered;
    PairConverter(analyzer_, lanes, facts_).convert(code);
    Block block = parts.invariant();
    append(block, code.before);
    append(block, with_the_rest_joined(code.per_lane, lanes));
    append(block, code.after);
    return block;
  }

  /// Lanes that cover several short rows, as in X[i / 4, i % 4], are written out, and join within each. Where each lane
  /// has a row of its own, its accesses can still join each other.
  Block with_the_rest_joined(const Block& per_lane, const Lanes& lanes) {
    if (lanes.count == 1 || !touches_memory(per_lane)) return lanes.each(with_inner_blocks_joined(per_lane));
    bool covers_rows = false;
    for_accesses(per_lane, [&](const Access& access, Use) {
      const auto varies = [&](const Expr& index) { return uses(index, lanes.variable); };
      covers_rows = covers_rows || (is_in_memory(access.buffer) && std::ranges::count_if(access.indices, varies) > 1 &&
                                    varies(access.indices.back()));
    });
    const int64_t before = joined_;
    const Block written_out = covers_rows ? in_order(lanes.each(per_lane)) : Block();
    return joined_ > before ? written_out : lanes.each(between_orderings(per_lane));
  }

  Block with_inner_blocks_joined(const Block& statements) {
    Block block;
    for (const Stmt& stmt : statements) {
      if (const auto* let = stmt.as<Let>()) analyzer_.bind_value(let->variable, let->value);
      if (!has_blocks(stmt) || !touches_memory({stmt})) {
        block.push_back(stmt);
      } else if (const Optional<Block> strips = stmt.is<For>() ? strip_mined(*stmt.as<For>()) : std::nullopt) {
        append(block, located(*strips, stmt.location()));
      } else {
        block.push_back(within(stmt, [&](const Block& inner) { return between_orderings(inner); }));
      }
    }
    return block;
  }

  /// A long loop along a row, a vector's iterations at a time, and then those that are left.
  Optional<Block> strip_mined(const For& loop) {
    const int64_t bytes = bytes_walked_by(loop);
    if (bytes == 0 || loop.extent->reads_memory) return std::nullopt;
    const int64_t width = widest_access_bytes / bytes;
    int64_t size = 0;
    walk(loop.body, [&](const Stmt&) { size += width; });
    if (size > most_statements) return std::nullopt;
    const Expr strips = analyzer_.simplify(floor_div(maximum(loop.extent, 0), width));
    const int64_t before = joined_;
    const Stmt plain = make_loop("strip", strips, loop.kind,
                                 [&](const Expr& strip) { return iterations_of(loop, strip * width, width); });
    const Stmt main = within(plain, [&](const Block& inner) { return between_orderings(simplified_indices(inner)); });
    if (joined_ == before) return std::nullopt;
    return Block{main,
                 make_loop("rest", analyzer_.simplify(loop.extent - strips * width), loop.kind, [&](const Expr& step) {
                   return substitute(loop.body, {{loop.variable, strips * width + step}});
                 })};
  }

  /// Joins within each stretch that no barrier, jump or change of an index's Var cuts.
  Block between_orderings(const Block& body) {
    const Analyzer::Scope scope(analyzer_);
    const Lanes one{make_variable("lane"), 1};
    BufferSet in_indices;
    for_accesses(body, [&](const Access& access, Use) {
      for (const Expr& index : is_in_memory(access.buffer) ? access.indices : Exprs())
        in_indices.insert_all(buffers_read_by(index));
    });
    Block block;
    Block stretch;
    for (const Stmt& stmt : body) {
      const auto* store = stmt.as<Store>();
      const bool moves_an_index =
          store != nullptr && store->target.indices.empty() && in_indices.contains(store->target.buffer);
      if (is_unordered({stmt}) && !moves_an_index && stretch.size() < 2 * most_statements) {
        stretch.push_back(stmt);
        continue;
      }
      append(block, joined(std::exchange(stretch, {}), one));
      append(block, with_inner_blocks_joined({stmt}));
    }
    append(block, joined(stretch, one));
    return block;
  }

  Analyzer& analyzer_;
  const VectorFacts& facts_;
  int64_t joined_ = 0;
  int64_t scattered_ = 0;
};

}  // namespace tile::detail
