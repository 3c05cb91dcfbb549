// Memoised packing: a thread keeps the B that it has packed, for its later blocks that need the same.
//
// Each iteration of the loop around the gemm has a slot in the thread's scratch, with a key: the values of all that
// B's expression depends on. Only the key decides whether a slot is used again. The rest is a guess at what pays.
#pragma once

#include "tile/backend/c/gemm/gemm_context.hpp"

namespace tile::detail::cpu {

/// What `value` depends on within the launch, through any Lets.
inline Set<Variable> variables_behind(const Expr& value, const Launch& launch) {
  Set<Variable> found;
  const auto add = [&](const Expr& part) {
    walk(part, [&](const Expr& node) {
      if (node->variable) found.insert(node->variable);
    });
  };
  add(value);
  List<const Let*> lets;
  walk(launch.body, [&](const Stmt& stmt) {
    if (stmt.is<Let>()) lets.push_back(stmt.as<Let>());
  });
  for (size_t i = lets.size(); i-- > 0;) {
    if (found.contains(lets[i]->variable)) add(lets[i]->value);
  }
  return found;
}

/// An axis of the grid, x or y, along which blocks have the same B.
inline std::optional<size_t> axis_that_shares_b(const Product& product, const Launch& launch) {
  const BufferSet read = buffers_read_by(product.b.value);
  if (overlaps(effects_of(launch.body).written, read) ||
      any_of(read, [](const Buffer& buffer) { return buffer->scope != Scope::Global; })) {
    return std::nullopt;
  }
  const Set<Variable> behind = variables_behind(product.b.value, launch);
  for (size_t axis = 0; axis < std::min<size_t>(launch.blocks.size(), 2); ++axis) {
    if (!behind.contains(launch.blocks[axis]) && !is_literal(launch.grid[axis], 1)) return axis;
  }
  return std::nullopt;
}

class KeptPanels {
 public:
  /// `sharers` counts the blocks that have this B. Nothing if too little of it could be kept.
  static Optional<KeptPanels> of(const Product& product, const Launch& launch, const Expr& sharers, int64_t bytes) {
    constexpr int64_t most_bytes = 2304 << 10;  // more would mostly be read back from as far as the tensor is
    KeptPanels kept;
    bool has_key = true;
    const Set<Variable> varying = variables_bound_in({launch});
    Set<Variable> seen;
    walk(product.b.value, [&](const Expr& node) {
      if (!node->variable || !varying.contains(node->variable) || !seen.insert(node->variable)) return;
      has_key = has_key && !is_float(node->type);
      kept.key_.push_back(cast_to(index_type, node));
    });
    const bool moves = product.iteration && variables_behind(product.b.value, launch).contains(product.iteration);
    const int64_t room = most_bytes / bytes;
    const int64_t wanted = !moves ? 1 : is_literal(product.iterations) ? integer_of(product.iterations) : room;
    if (!has_key || wanted < 1 || wanted > room || (moves && room < 2)) return std::nullopt;
    kept.slots_ = wanted;
    // A block with a B of its own does best with one slot, which stays in the cache.
    if (moves) kept.slot_ = choose(less(1, sharers), minimum(product.iteration, wanted - 1), 0);
    return kept;
  }

  int64_t slots() const { return slots_; }
  const Expr& slot() const { return slot_; }
  Expr next_slot(const Expr& is_last_iteration) const {
    return choose(is_last_iteration, 0, minimum(slot_ + 1, slots_ - 1));
  }
  /// Holds where the slot had this B already. It and slot() are names once declare() has run.
  const Expr& is_found() const { return is_found_; }

  void declare(Block& block, const Product& product) {
    // Keys start as zeros, which here stand for no columns at all.
    key_.push_back(product.live_columns);
    if (!is_literal(product.first_column)) key_.push_back(product.first_column);
    keys_ = make_tile("keys", index_type, Scope::Shared, {slots_, std::ssize(key_)});
    append(block, {Allocate{keys_}, KeepTile{origin(keys_)}});
    slot_ = add_let(block, "slot", slot_);
    Expr found = truth(true);
    for (int64_t i = 0; i < std::ssize(key_); ++i) found = both(found, equal(load(keys_, {slot_, i}), key_[i]));
    is_found_ = add_let(block, "is_kept", found);
  }

  Stmt unless_found(Block packing) const {
    for (int64_t i = 0; i < std::ssize(key_); ++i) packing.emplace_back(Store{{keys_, {slot_, i}}, key_[i]});
    return Branch{negation(is_found_), std::move(packing)};
  }

 private:
  Exprs key_;
  Buffer keys_;
  int64_t slots_ = 1;
  Expr slot_ = 0;
  Expr is_found_;
};

}  // namespace tile::detail::cpu
