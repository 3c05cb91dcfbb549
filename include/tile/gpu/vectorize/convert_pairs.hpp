// Rounds floats into neighbouring narrow registers two at a time.
//
//   for lane < 4: Y_out[lane] = half(f(lane))     becomes     for lane < 4: wide[lane] = f(lane)
//                                                             for pair < 2: convert_pair(Y_out[2 * pair], wide[2 *
//                                                             pair], ...)
#pragma once

#include "tile/analysis/tile_load.hpp"
#include "tile/gpu/vectorize/join_accesses.hpp"
#include "tile/gpu/vectorize/nibble_pairs.hpp"

namespace tile::detail {

class PairConverter {
 public:
  PairConverter(Analyzer& analyzer, const Lanes& lanes, const VectorFacts& facts)
      : analyzer_(analyzer), lanes_(lanes), facts_(facts) {}

  /// The conversions follow all lanes, so an array must not be used in any other way after its first such store.
  void convert(AccessJoiner::Result& code) const {
    Map<Buffer, List<size_t>> roundings;
    BufferSet refused;
    for (size_t position = 0; position < code.per_lane.size(); ++position) {
      const Stmt& stmt = code.per_lane[position];
      if (const auto* tile = stmt.as<Allocate>()) refused.insert(tile->buffer);
      const Buffer rounded = rounds(stmt) ? stmt.as<Store>()->target.buffer : nullptr;
      for_accesses({stmt}, [&](const Access& access, Use use) {
        if (roundings.contains(access.buffer) && (access.buffer != rounded || is_read(use)))
          refused.insert(access.buffer);
      });
      if (rounded) roundings[rounded].push_back(position);
    }
    for (const auto& [array, positions] : roundings) {
      if (!refused.contains(array)) convert(code, positions);
    }
  }

 private:
  bool rounds(const Stmt& stmt) const {
    const auto* store = stmt.as<Store>();
    return store != nullptr && store->target.buffer->scope == Scope::Local && store->value->op == Op::Cast &&
           (is_float16(store->value->type) || (is_float8(store->value->type) && facts_.float8_pairs));
  }

  void convert(AccessJoiner::Result& code, const List<size_t>& positions) const {
    const Set<Variable> inner = variables_bound_in(code.per_lane);
    List<Footprint> reaches;
    List<int64_t> offsets;
    for (const size_t position : positions) {
      const Optional<Footprint> reach = Footprint::of(analyzer_, code.per_lane[position].as<Store>()->target, lanes_);
      if (!reach || reach->base.indices.size() != 1 || reach->base.indices[0]->reads_memory ||
          uses_any(reach->base.indices[0], inner) ||
          (!reaches.empty() && !same(reach->base.indices[0], reaches[0].base.indices[0])))
        return;
      reaches.push_back(*reach);
      offsets.insert(offsets.end(), reach->offsets.begin(), reach->offsets.end());
    }
    sort_stably(offsets, std::less<>());
    const int64_t count = std::ssize(offsets);
    const Access start = shifted(reaches[0].base, offsets[0]);
    if (count % 2 != 0 || offsets.back() - offsets[0] != count - 1 ||
        std::adjacent_find(offsets.begin(), offsets.end()) != offsets.end() ||
        !analyzer_.is_multiple(start.indices[0], 2))
      return;
    if (widen_nibbles(code, start)) return;

    const Buffer wide = make_tile("wide", DType::Float, Scope::Local, {count});
    code.before.emplace_back(Allocate{wide});
    for (size_t i = 0; i < positions.size(); ++i) {
      Stmt& stmt = code.per_lane[positions[i]];
      stmt = Stmt(Store{{wide, {reaches[i].offset - offsets[0]}}, stmt.as<Store>()->value->args[0]}, stmt.location());
    }
    code.after.insert(
        code.after.begin(), make_loop("pair", count / 2, LoopKind::Unrolled, [&](const Expr& pair) -> Block {
          return {ConvertPair{shifted(start, pair * 2), load(wide, {pair * 2}), load(wide, {pair * 2 + 1})}};
        }));
  }

  bool widen_nibbles(AccessJoiner::Result& code, const Access& start) const {
    const Optional<Stmt> only = facts_.nibble_pairs && lanes_.count == 2 ? sole_statement(code.per_lane) : std::nullopt;
    if (!only || !analyzer_.proves(equal(only->as<Store>()->target.indices[0], start.indices[0] + lanes_.variable)))
      return false;
    const Optional<WidenPair> pair =
        as_nibble_pair(analyzer_, start, only->as<Store>()->value, lanes_.variable, facts_.float8_pairs);
    if (!pair) return false;
    code.per_lane.clear();
    code.after.insert(code.after.begin(), *pair);
    return true;
  }

  Analyzer& analyzer_;
  const Lanes& lanes_;
  const VectorFacts& facts_;
};

}  // namespace tile::detail
