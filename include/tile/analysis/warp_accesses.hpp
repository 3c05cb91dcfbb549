// Where the lanes of one warp go in each access to memory, and what that costs in banks and sectors. It is a sample:
// the first warp of the first block, in the first iteration of every loop. It guides choices of speed, never of
// meaning.
#pragma once

#include <array>
#include "tile/analysis/dependence.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/layout/algebra.hpp"

namespace tile::detail {

struct WarpAccess {
  SourceLocation where;
  Buffer buffer;
  bool stores;
  int64_t count;                 // elements for each lane
  double weight;                 // about how often a thread makes it
  List<List<int64_t>> elements;  // by lane; empty for one that takes no part
};

class WarpSampler {
 public:
  /// Of the accesses to that scope, all but those whose places depend on data.
  static List<WarpAccess> accesses(const Launch& launch, Scope scope, int64_t warp_width) {
    WarpSampler sampler(launch, scope, warp_width);
    sampler.follow(launch.body, {}, 1);
    return std::move(sampler.found_);
  }

 private:
  static constexpr int64_t typical_extent = 4096;
  static constexpr double typical_iterations = 16;

  WarpSampler(const Launch& launch, Scope scope, int64_t warp_width)
      : scope_(scope),
        lanes_(std::min(warp_width, integer_of(launch.threads))),
        bound_(variables_bound_in(launch.body)) {
    threads_.insert(launch.thread);
    bound_.insert_all(launch.blocks);
  }

  std::optional<Bits> value_of(const Expr& value, int64_t lane) {
    if (value->buffer) return std::nullopt;
    if (const Variable& variable = value->variable) {
      if (threads_.contains(variable)) return to_bits(lane);
      if (!named_.contains(variable)) return bound_.contains(variable) ? 0 : typical_extent;
      if (!known_.contains(variable)) {
        List<std::optional<Bits>> values;
        for (int64_t each = 0; each < lanes_; ++each) values.push_back(value_of(named_.at(variable), each));
        known_[variable] = values;
      }
      return known_.at(variable)[lane];
    }
    if (value->args.empty()) return value->bits;
    const std::optional<Bits> first = value_of(value->args[0], lane);
    if (first && value->op == Op::Select) return value_of(value->args[*first != 0 ? 1 : 2], lane);
    const std::optional<Bits> last = first && value->args.size() > 1 ? value_of(value->args.back(), lane) : first;
    return last ? apply_op(value->op, value->type, value->args[0]->type, *first, *last) : std::nullopt;
  }

  void sample(const Stmt& stmt, const Access& access, Use use, const Exprs& conditions, double weight) {
    WarpAccess one{stmt.location(), access.buffer, is_write(use), 1, weight, {}};
    if (const auto* move = stmt.as<Move>()) one.count = move->count;
    if (const auto* move = stmt.as<AsyncMove>()) one.count = move->count;
    if (const auto* add = stmt.as<AtomicAddVector>()) one.count = add->count;
    if (stmt.is<MoveMatrices>()) one.count = widest_access_bytes / bytes_of(access.buffer->type);
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      List<int64_t>& element = one.elements.emplace_back();
      if (any_of(conditions, [&](const Expr& condition) { return value_of(condition, lane) == Bits{0}; })) continue;
      for (const Expr& index : access.indices) {
        const std::optional<Bits> value = value_of(index, lane);
        if (!value) return;
        element.push_back(as_integer(*value));
      }
      if (any_of(element, [](int64_t index) { return index < 0 || index > INT32_MAX; })) element.clear();
    }
    found_.push_back(std::move(one));
  }

  void follow(const Block& block, const Exprs& conditions, double weight) {
    for (const Stmt& stmt : block) {
      if (KindList<Let, Store, Atomic, Move, AsyncMove, AtomicAddVector, MoveMatrices, ConvertPair, WidenPair>::holds(
              stmt)) {
        for_own_accesses(stmt, [&](const Access& access, Use use) {
          if (access.buffer->scope == scope_) sample(stmt, access, use, conditions, weight);
        });
      }
      if (const auto* let = stmt.as<Let>()) named_[let->variable] = let->value;
      if (const auto* role = stmt.as<Role>()) threads_.insert(role->thread);
      double repeats = stmt.is<For>() || stmt.is<Loop>() ? typical_iterations : 1;
      if (const auto* loop = stmt.as<For>(); loop != nullptr && is_literal(loop->extent))
        repeats = static_cast<double>(integer_of(loop->extent));
      bool is_first = true;
      for_blocks(stmt, [&](const Block& inner) {
        Exprs within = conditions;
        if (const auto* branch = stmt.as<Branch>())
          within.push_back(std::exchange(is_first, false) ? branch->condition : negation(branch->condition));
        follow(inner, within, weight * repeats);
      });
    }
  }

  Scope scope_;
  int64_t lanes_;
  Set<Variable> bound_;
  Set<Variable> threads_;
  Bindings named_;
  Map<Variable, List<std::optional<Bits>>> known_;
  List<WarpAccess> found_;
};

/// Shared memory serves a line's worth of lanes at a time, and each bank gives one word in a pass.
struct BankCost {
  int64_t passes = 0;
  int64_t ways = 1;  // of the worst conflict
};

inline BankCost bank_cost(const WarpAccess& access, const SharedLayout& layout) {
  constexpr int64_t word_bytes = 4;
  constexpr int64_t banks = bank_line_bytes / word_bytes;
  const int64_t bytes = bytes_of(access.buffer->type);
  const int64_t together = bank_line_bytes / std::max(access.count * bytes, word_bytes);
  BankCost cost;
  for (int64_t first = 0; first < std::ssize(access.elements); first += together) {
    Set<int64_t> words;
    std::array<int64_t, banks> in_bank{};
    for (int64_t lane = first; lane < std::min<int64_t>(first + together, std::ssize(access.elements)); ++lane) {
      if (access.elements[lane].empty()) continue;
      const int64_t word =
          swizzled(linear_offset(layout.digits, access.elements[lane]) * bytes, layout.swizzle_bytes) / word_bytes;
      in_bank[word % banks] += words.insert(word) ? 1 : 0;
    }
    const int64_t ways = *std::max_element(in_bank.begin(), in_bank.end());
    cost = {cost.passes + ways, std::max(cost.ways, ways)};
  }
  return cost;
}

/// Of the sectors that an access to a flat tensor touches, the share that it uses, in percent. One sector is the least.
inline int64_t sector_use(const WarpAccess& access) {
  constexpr int64_t sector_bytes = 32;
  const int64_t bytes = bytes_of(access.buffer->type);
  Set<int64_t> places;
  Set<int64_t> sectors;
  for (const List<int64_t>& element : access.elements) {
    if (element.size() == 1 && places.insert(element[0])) sectors.insert(element[0] * bytes / sector_bytes);
  }
  return sectors.size() < 2 ? 100
                            : 100 * std::ssize(places) * access.count * bytes / (std::ssize(sectors) * sector_bytes);
}

}  // namespace tile::detail
