// The per-thread code of a LaneExchange.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/gpu/layouts/lane_exchange.hpp"
#include "tile/gpu/lower/thread_mapping.hpp"

namespace tile::detail {

/// One access of a loop. Whole warps fetch a run's elements just before its iterations, so few registers hold them.
class ShuffledRead {
 public:
  ShuffledRead(Access access, const ParallelFor& loop, const ShortLoops& unrolled, const RegisterFile& registers)
      : access_(std::move(access)),
        loop_(loop),
        registers_(registers),
        held_(registers.layout(access_.buffer)),
        exchange_(planned(LaneExchange::plan(access_, loop, held_, unrolled, registers.gpu().warp_width))),
        fetched_(make_tile(access_.buffer->name + "_fetched", access_.buffer->type, Scope::Local,
                           {std::max<int64_t>(std::ssize(exchange_.sources()), 1)})) {
    for (const Variable& counter : IndexEvaluator(access_, loop, unrolled).unrolled_counters()) {
      counters_.push_back(counter);
      cases_.push_back({unrolled.at(counter), static_cast<int>(cases_.size()), 1});
    }
  }

  const Access& access() const { return access_; }
  Allocate declaration() const { return {fetched_}; }

  /// Fetches for the `run` registers of the loop from `first`, and gives what stands for the access in `lane` of them.
  Access fetch(int64_t first, int64_t run, const Expr& lane, Block& block) {
    const Buffer near =
        make_tile(access_.buffer->name + "_near", access_.buffer->type, Scope::Local, {span(cases_) * run});
    block.emplace_back(Allocate{near});
    const Set<Variable> inner = variables_bound_in(loop_.body);
    for (int64_t which_case = 0; which_case < span(cases_); ++which_case) {
      List<int64_t> values(counters_.size());
      advance(values, cases_, which_case);
      Bindings known;
      Expr is_now = truth(true);
      for (size_t i = 0; i < counters_.size(); ++i) {
        known[counters_[i]] = values[i];
        if (!inner.contains(counters_[i])) is_now = both(is_now, equal(counters_[i], values[i]));
      }
      Block code;
      for (int64_t step = 0; step < run; ++step) {
        const Expr value = element(first + step, which_case, known, code);
        code.emplace_back(Store{{near, {which_case * run + step}}, value});
      }
      append(block, only_if(is_now, std::move(code)));
    }
    return {near, {number_of(cases_, to_exprs(counters_)) * run + lane}};
  }

 private:
  static LaneExchange planned(const Optional<LaneExchange>& exchange) {
    ensure(exchange.has_value(), "a loop's warps hold the elements of each fragment that it reads");
    return exchange.value();
  }

  Expr element(int64_t loop_register, int64_t which_case, Bindings known, Block& code) {
    const FragmentLayout& iterations = loop_.layout.value();
    const Exprs at = registers_.coordinate(iterations, to_exprs(coordinate_of(iterations, 0, loop_register)));
    for (size_t axis = 0; axis < at.size(); ++axis) known[loop_.variables[axis]] = at[axis];
    const Exprs indices = substitute(access_.indices, known);

    Expr value;
    for (const size_t number : exchange_.choices(loop_register, which_case)) {
      const LaneExchange::Source& source = exchange_.sources()[number];
      Access place{registers_.array(access_.buffer), {source.held_register}};
      if (source.crosses) {
        const Access arrived{fetched_, {static_cast<int64_t>(number)}};
        if (done_.insert(static_cast<int64_t>(number))) {
          const Shuffle shuffle = shuffle_for(source, load(place), indices);
          append(code, {shuffle, Store{arrived, shuffle.result}});
        }
        place = arrived;
      }
      const Expr is_here = equal(number_of(held_.registers, indices, false), source.held_register);
      value = value.defined() ? choose(is_here, load(place), value) : load(place);
    }
    return value.defined() ? value : literal(access_.buffer->type, 0);
  }

  Shuffle shuffle_for(const LaneExchange::Source& source, const Expr& value, const Exprs& indices) const {
    const int64_t width = registers_.gpu().warp_width;
    Set<int64_t> masks;
    Set<int64_t> distances;
    for (int64_t thread = 0; thread < std::ssize(source.lanes); ++thread) {
      if (source.lanes[thread] == LaneExchange::no_lane) continue;
      masks.insert(as_integer(to_bits(source.lanes[thread]) ^ to_bits(thread % width)));
      distances.insert(floor_mod(source.lanes[thread] - thread, width));
    }
    const Variable result = make_variable("other", value->type);
    const int64_t lanes = std::min(span(held_.threads), width);
    if (masks.size() == 1) return {result, value, literal(DType::Int32, to_bits(*masks.begin())), lanes};
    const Expr holder = distances.size() == 1 ? registers_.thread() + *distances.begin() : nearest_holder(indices);
    return {result, value, cast_to(DType::Int32, floor_mod(holder, lanes)), lanes, true};
  }

  Expr nearest_holder(const Exprs& indices) const {
    Expr holder = number_of(held_.threads, indices, false);
    int64_t place = 1;
    for (const Digit& digit : held_.threads) {
      if (digit.axis == no_axis)
        holder = holder + floor_mod(floor_div(registers_.thread(), place), digit.extent) * place;
      place *= digit.extent;
    }
    return holder;
  }

  Access access_;
  const ParallelFor& loop_;
  const RegisterFile& registers_;
  const FragmentLayout& held_;
  LaneExchange exchange_;
  Buffer fetched_;  // by the source's number
  Set<int64_t> done_;
  List<Variable> counters_;
  Digits cases_;  // an axis for each counter
};

/// The reads that convert_layouts has left to shuffles.
inline List<ShuffledRead> shuffled_reads(const ParallelFor& loop, const RegisterFile& registers) {
  List<ShuffledRead> reads;
  Optional<ShortLoops> unrolled;
  Set<Expr, ByStructure> seen;
  for (const FragmentUse& use : fragment_uses(loop)) {
    const FragmentLayout& held = registers.layout(use.fragment);
    if (use.writes || stays_in_registers(use, loop.layout.value(), held) || !seen.insert(load(use.access))) continue;
    if (!unrolled) unrolled = short_loops(registers.launch().body);
    if (!uses_own_registers(use, loop, held, *unrolled)) reads.emplace_back(use.access, loop, *unrolled, registers);
  }
  return reads;
}

}  // namespace tile::detail
