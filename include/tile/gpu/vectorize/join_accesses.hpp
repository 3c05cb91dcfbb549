// Joins a thread's accesses to neighbouring elements into aligned vectors, whichever lane or statement makes them. This
// is superword-level parallelism, for memory alone: the arithmetic stays scalar.
//
//   for lane < 4:                                  move(X_in, X[8 * r], 8)
//     Y[8 * r + 2 * lane] = X[8 * r + 2 * lane + 1]     for lane < 4:  Y_out[2 * lane] = X_in[2 * lane + 1]
//     Y[8 * r + 2 * lane + 1] = X[8 * r + 2 * lane]                    Y_out[2 * lane + 1] = X_in[2 * lane]
//                                                  move(Y[8 * r], Y_out, 8)
#pragma once

#include "tile/analysis/loop_interior.hpp"
#include "tile/gpu/vectorize/lanes.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail {

/// Loads go before all lanes and stores after them. Lanes are independent, so only each one's own order must be kept.
class AccessJoiner {
 public:
  struct Result {
    Block before;
    Block per_lane;
    Block after;
    int64_t joined = 0;     // the weight of the accesses that became part of vectors
    int64_t scattered = 0;  // those along a row that did not
  };

  AccessJoiner(Analyzer& analyzer, const LaneBody& body, const Lanes& lanes, const VectorFacts& facts)
      : analyzer_(analyzer), body_(body), lanes_(lanes), facts_(facts) {}

  Result result() {
    const Block& statements = body_.per_lane();
    for (size_t position = 0; position < statements.size(); ++position) collect(statements[position], position, true);
    form_groups();
    while (drop_a_store_that_must_stay()) continue;

    Result made{{}, statements, {}};
    List<Replacements> loaded(statements.size());
    for (const Group& group : groups_) {
      if (!group.pieces.empty()) emit(group, made, loaded);
    }
    for (size_t position = 0; position < statements.size(); ++position)
      made.per_lane[position] = with_replaced({made.per_lane[position]}, loaded[position])[0];
    for (const Site& site : sites_) {
      const bool is_joined = site.group != no_group && !groups_[site.group].pieces.empty();
      if (is_joined) made.joined += weight_of(site);
      if (!is_joined && site.footprint && site.footprint->low() != site.footprint->high())
        made.scattered += weight_of(site);
    }
    return made;
  }

 private:
  static constexpr size_t no_group = SIZE_MAX;
  static constexpr int64_t most_bytes_held = 256;

  struct Site {
    Access access;
    Use use;          // Update stands for an atomic
    size_t position;  // of its statement
    bool certain;     // it runs whenever the statement does
    bool movable;
    Optional<Footprint> footprint;
    size_t group = no_group;
  };

  /// No cache joins the parts of a sector that a warp stores to a tensor, so it matters most that those are whole.
  static int64_t weight_of(const Site& site) {
    return site.access.buffer->scope == Scope::Global && is_write(site.use) ? 2 : 1;
  }

  /// One aligned access.
  struct Piece {
    int64_t first;
    int64_t count;
  };

  /// Accesses of one kind to one stretch of a row, which share an array of registers.
  struct Group {
    List<size_t> sites;
    int64_t alignment;  // in elements
    int64_t low;        // the stretch is from here up to `end`, both so aligned
    int64_t end;
    List<Piece> pieces{};  // none if the accesses stay as they are
  };

  void add_site(const Access& access, Use use, size_t position, bool certain, bool movable) {
    if (!is_in_memory(access.buffer)) return;
    const bool known = all_of(access.indices, [&](const Expr& index) { return body_.is_known_ahead(index); });
    sites_.push_back({access, use, position, certain, movable && known, Footprint::of(analyzer_, access, lanes_)});
    by_buffer_[alias_class(access.buffer)].push_back(sites_.size() - 1);
  }
  static Buffer alias_class(const Buffer& buffer) { return buffer->may_alias ? nullptr : buffer; }

  void collect(const Expr& value, size_t position, bool certain) {
    if (!value->reads_memory) return;
    for (size_t i = 0; i < value->args.size(); ++i)
      collect(value->args[i], position, certain && (i == 0 || !is_lazy(value->op)));
    if (value->op == Op::Load) add_site({value->buffer, value->args}, Use::Read, position, certain, true);
  }

  void collect(const Stmt& stmt, size_t position, bool certain) {
    for_own_exprs(stmt, [&](const Expr& value) { collect(value, position, certain); });
    if (const auto* store = stmt.as<Store>()) add_site(store->target, Use::Write, position, certain, certain);
    if (const auto* atomic = stmt.as<Atomic>()) {
      const bool adds_floats = facts_.vector_atomics && atomic->op == Op::Add && !atomic->result &&
                               adds_in_vectors(atomic->value->type) && atomic->target.buffer->scope == Scope::Global;
      add_site(atomic->target, Use::Update, position, certain, certain && adds_floats);
    }
    for_blocks(stmt, [&](const Block& block) {
      for (const Stmt& inner : block) collect(inner, position, false);
    });
  }

  /// Whether it can be evaluated where the kernel would not: its loads will be guarded, and race with nothing.
  bool is_harmless(const Expr& value) const {
    if (value->op == Op::Load) {
      if (value->buffer->scope != Scope::Global || overlaps(facts_.written, value->buffer)) return false;
    } else if (is_partial(value)) {
      return false;
    }
    return all_of(value->args, [&](const Expr& arg) { return is_harmless(arg); });
  }

  /// Whether the elements from `low` to `high` can be read although the kernel may not.
  bool can_speculate(const Access& base, int64_t low, int64_t high) const {
    if (overlaps(facts_.written, base.buffer)) return false;
    return base.buffer->scope == Scope::Global ||
           (analyzer_.proves(is_inside(shifted(base, low))) && analyzer_.proves(is_inside(shifted(base, high))));
  }

  bool can_load_early(const Site& site) const {
    const Footprint& reach = *site.footprint;
    if (!site.certain && (!can_speculate(reach.base, reach.low(), reach.high()) ||
                          !all_of(reach.base.indices, [&](const Expr& index) { return is_harmless(index); })))
      return false;
    const bool loops = has_blocks(body_.per_lane()[site.position]);
    return !any_of(by_buffer_.at(alias_class(site.access.buffer)), [&](size_t number) {
      const Site& other = sites_[number];
      return other.use != Use::Read && other.position < site.position + (loops ? 1 : 0) &&
             may_meet_in_a_lane(other, site);
    });
  }

  /// The same text may name different elements at different times, if it has a counter or a name of an inner block.
  bool may_meet_in_a_lane(const Site& a, const Site& b) const {
    const auto is_fixed = [&](const Expr& index) { return body_.is_known_ahead(index); };
    return !all_of(a.access.indices, is_fixed) || !all_of(b.access.indices, is_fixed) || may_meet(a.access, b.access);
  }

  /// Sites in one row whose stretches overlap or touch form a group.
  void form_groups() {
    std::array<Map<Expr, List<size_t>, ByStructure>, 3> rows;  // by Use
    for (size_t number = 0; number < sites_.size(); ++number) {
      const Site& site = sites_[number];
      if (site.movable && site.footprint && (site.use != Use::Read || can_load_early(site)))
        rows[static_cast<size_t>(site.use)][load(site.footprint->base)].push_back(number);
    }
    for (auto& of_one_use : rows) {
      for (auto& [base, numbers] : of_one_use) form_groups(numbers);
    }
    // Stores leave in the order of their last statements.
    sort_stably(groups_, [&](const Group& a, const Group& b) { return last_position(a) < last_position(b); });
    for (size_t number = 0; number < groups_.size(); ++number) {
      for (const size_t site : groups_[number].sites) sites_[site].group = number;
      choose_pieces(groups_[number]);
    }
  }

  void form_groups(List<size_t> row) {
    const Alignment base = alignment_of(analyzer_, sites_[row[0]].footprint->base, facts_.aligned);
    const auto boundary_below = [&](int64_t offset) { return offset - floor_mod(offset + base.residue, base.step); };
    sort_stably(row, [&](size_t a, size_t b) { return sites_[a].footprint->low() < sites_[b].footprint->low(); });
    for (const size_t number : row) {
      const Footprint& reach = *sites_[number].footprint;
      const int64_t low = boundary_below(reach.low());
      if (number == row[0] || low >= groups_.back().end) groups_.push_back({{}, base.step, low, low});
      groups_.back().sites.push_back(number);
      groups_.back().end = std::max(groups_.back().end, boundary_below(reach.high()) + base.step);
    }
  }

  size_t last_position(const Group& group) const {
    size_t last = 0;
    for (const size_t site : group.sites) last = std::max(last, sites_[site].position);
    return last;
  }

  /// The fewest aligned pieces that cover the group's elements. Only a harmless load may cover others too.
  void choose_pieces(Group& group) const {
    const Site& any = sites_[group.sites[0]];
    const Access& base = any.footprint->base;
    if ((group.end - group.low) * bytes_of(base.buffer->type) > most_bytes_held) return;
    List<int64_t> uses(static_cast<size_t>(group.end - group.low), 0);
    for (const size_t site : group.sites) {
      for (const int64_t offset : sites_[site].footprint->offsets) ++uses[offset - group.low];
    }
    if (any.use == Use::Update && any_of(uses, [](int64_t terms) { return terms > 1; })) return;
    const auto used = [&](int64_t first, int64_t count) {
      return std::count_if(&uses[first - group.low], &uses[first - group.low] + count, [](int64_t n) { return n > 0; });
    };
    const auto cover = [&](const auto& self, int64_t first, int64_t count) -> void {
      if (used(first, count) == 0) return;
      const bool both_halves = count > 1 && used(first, count / 2) > 0 && used(first + count / 2, count / 2) > 0;
      if (used(first, count) == count ||
          (both_halves && any.use == Use::Read && can_speculate(base, first, first + count - 1)))
        return group.pieces.push_back({first, count});
      self(self, first, count / 2);
      self(self, first + count / 2, count / 2);
    };
    for (int64_t first = group.low; first < group.end; first += group.alignment) cover(cover, first, group.alignment);
    if (std::ssize(group.pieces) == used(group.low, group.end - group.low)) group.pieces.clear();
  }

  /// A store may wait for the end only if every later access that it may meet is a store that leaves after it.
  bool drop_a_store_that_must_stay() {
    bool dropped = false;
    for (const Site& site : sites_) {
      if (site.use == Use::Read || site.group == no_group || groups_[site.group].pieces.empty()) continue;
      const bool stays = any_of(by_buffer_.at(alias_class(site.access.buffer)), [&](size_t number) {
        const Site& later = sites_[number];
        const bool follows = later.use != Use::Read && later.group != no_group && later.group >= site.group &&
                             !groups_[later.group].pieces.empty();
        return later.position > site.position && !follows && may_meet_in_a_lane(site, later);
      });
      if (stays) groups_[site.group].pieces.clear();
      dropped = dropped || stays;
    }
    return dropped;
  }

  void emit(const Group& group, Result& made, List<Replacements>& loaded) const {
    const Use use = sites_[group.sites[0]].use;
    const Access& base = sites_[group.sites[0]].footprint->base;
    const Buffer array = make_tile(base.buffer->name + (use == Use::Read ? "_in" : "_out"), base.buffer->type,
                                   Scope::Local, {group.end - group.low});
    made.before.emplace_back(Allocate{array});
    for (const auto& [first, count] : group.pieces) {
      const Access memory = shifted(base, first);
      const Access held{array, {first - group.low}};
      if (use == Use::Read)
        made.before.push_back(count > 1 ? Stmt(Move{held, memory, count}) : Store{held, load(memory)});
      if (use == Use::Write)
        made.after.push_back(count > 1 ? Stmt(Move{memory, held, count}) : Store{memory, load(held)});
      if (use == Use::Update)
        made.after.push_back(count > 1 ? Stmt(AtomicAddVector{memory, held, count})
                                       : Atomic{Op::Add, memory, load(held)});
    }
    for (const size_t number : group.sites) {
      const Site& site = sites_[number];
      const Access held{array, {site.footprint->offset - group.low}};
      Stmt& stmt = made.per_lane[site.position];
      if (use == Use::Read) {
        loaded[site.position][load(site.access)] = load(held);
      } else {
        stmt =
            Stmt(Store{held, use == Use::Write ? stmt.as<Store>()->value : stmt.as<Atomic>()->value}, stmt.location());
      }
    }
  }

  Analyzer& analyzer_;
  const LaneBody& body_;
  const Lanes& lanes_;
  const VectorFacts& facts_;
  List<Site> sites_;
  Map<Buffer, List<size_t>> by_buffer_;
  List<Group> groups_;
};

}  // namespace tile::detail
