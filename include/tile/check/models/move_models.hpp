// Models of the instructions with which threads move data themselves: vector accesses, cp.async, ldmatrix and stmatrix,
// and conversions of packed pairs.
#pragma once

#include "tile/check/models/flights.hpp"
#include "tile/check/models/mbarrier_models.hpp"
#include "tile/check/step_compiler.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail {

class MoveModels {
 public:
  MoveModels(StepCompiler& steps, Flights& flights, MbarrierModels& mbarriers)
      : steps_(steps), flights_(flights), mbarriers_(mbarriers) {}

  void start_cohort(size_t threads) {
    moves_.assign(threads, {});
    announced_.assign(threads, {});
  }

  void model(const Move& move) {
    steps_.emit([this, to = machine_.compile(move.target), from = machine_.compile(move.source),
                 count = move.count](Thread& thread) { transfer(thread, to, &from, count, nullptr); });
  }

  void model(const AsyncMove& move) {
    steps_.emit([this, to = machine_.compile(move.target), from = machine_.compile(move.source),
                 inside = machine_.compile(move.inside), count = move.count](Thread& thread) {
      const int64_t bytes = count * bytes_of(to.type);
      if (bytes != 4 && bytes != 8 && bytes != 16) fail(machine_.where(thread), "cp.async cannot move {} bytes", bytes);
      Flight& flight = flights_.start(thread, false);
      moves_[machine_.index_of(thread)].open.push_back(&flight);
      transfer(thread, to, machine_.decide(thread, inside) != 0 ? &from : nullptr, count, &flight);
    });
  }

  void model(const AsyncCommit& /*commit*/) {
    steps_.emit([this](Thread& thread) { moves_[machine_.index_of(thread)].commit(); });
  }

  void model(const AsyncWait& wait) {
    steps_.emit([this, pending = wait.pending](Thread& thread) {
      moves_[machine_.index_of(thread)].wait(pending, [&](Flight* flight) { flights_.wait_for(thread, *flight); });
    });
  }

  /// All of the thread's earlier moves land for those who wait there, whichever other mbarriers also count them.
  void model(const AsyncArrive& arrival) {
    steps_.emit([this, barrier = machine_.compile(arrival.barrier)](Thread& thread) {
      MbarrierModels::Mbarrier& state = mbarriers_.mbarrier_at(thread, barrier, thread.rank);
      CommitGroups<Flight*>& moves = moves_[machine_.index_of(thread)];
      moves.commit();
      Announced& announced = announced_[machine_.index_of(thread)];
      moves.wait(0, [&](Flight* flight) { announced.flights.push_back(flight); });
      for (size_t& next = announced.counted[barrier.storage]; next < announced.flights.size(); ++next)
        mbarriers_.land(state, *announced.flights[next], 0);
      mbarriers_.arrive(thread, state);
    });
  }

  void model(const AtomicAddVector& add) {
    steps_.emit([this, to = machine_.compile(add.target), from = machine_.compile(add.source),
                 count = add.count](Thread& thread) {
      const int64_t source = machine_.locate_aligned(thread, from, count);
      const int64_t target = machine_.locate_aligned(thread, to, count);
      machine_.touch(thread, *to.storage, target, count, Touch::Atomic);
      for (int64_t i = 0; i < count; ++i) {
        const Datum term = machine_.get(thread, *from.storage, source + i);
        const float sum =
            to_float(to.type, machine_.get(thread, *to.storage, target + i).bits) + to_float(to.type, term.bits);
        machine_.set(thread, *to.storage, target + i, {convert(DType::Float, to.type, to_bits(sum)), term.unwritten});
      }
    });
  }

  /// Which lane holds which element is written out from the PTX manual, and not taken from layout/.
  void model(const MoveMatrices& move) {
    steps_.emit_together(warp_lanes, [this, &move, held = machine_.compile(move.registers),
                                      row = machine_.compile(move.row)](std::span<Thread> warp) {
      const int64_t per_word = 4 / bytes_of(row.type);
      if (move.transposed && per_word < 2) fail(machine_.where(warp[0]), "only 16-bit matrices can be transposed");
      const int64_t per_half = std::max<int64_t>(per_word / 2, 1);
      std::array<int64_t, warp_lanes> rows{};
      for (int64_t lane = 0; lane < 8 * move.count; ++lane) {
        rows[lane] = machine_.locate_aligned(warp[lane], row, 4 * per_word);
        machine_.touch(warp[lane], *row.storage, rows[lane], 4 * per_word, move.stores ? Touch::Write : Touch::Read);
      }
      for (int64_t lane = 0; lane < warp_lanes; ++lane) {
        Thread& thread = warp[lane];
        const int64_t first = machine_.locate_words(thread, held, per_word * move.count);
        for (int64_t i = 0; i < per_word * move.count; ++i) {
          const int64_t along = lane % 4 * per_word + i % per_word;
          const int64_t element = move.transposed
                                      ? rows[i / per_word * 8 + along / per_half] + lane / 4 * per_half + i % per_half
                                      : rows[i / per_word * 8 + lane / 4] + along;
          if (move.stores) machine_.set(thread, *row.storage, element, machine_.get(thread, *held.storage, first + i));
          if (!move.stores) machine_.set(thread, *held.storage, first + i, machine_.get(thread, *row.storage, element));
        }
      }
    });
  }

  void model(const ConvertPair& pair) {
    steps_.emit([this, to = machine_.compile(pair.target),
                 halves = std::array{machine_.compile(pair.low), machine_.compile(pair.high)}](Thread& thread) {
      int64_t element = machine_.locate_aligned(thread, to, 2);
      for (const Code& half : halves) {
        const Datum wide = machine_.evaluate(thread, half);
        machine_.set(thread, *to.storage, element++, {convert(DType::Float, to.type, wide.bits), wide.unwritten});
      }
    });
  }

  void model(const DivideAll& division) {
    steps_.emit([this, count = division.count, values = machine_.compile(division.values),
                 divisors = machine_.compile(division.divisors)](Thread& thread) {
      const int64_t first = machine_.locate(thread, values, count);
      const int64_t first_divisor = machine_.locate(thread, divisors, count);
      for (int64_t i = 0; i < count; ++i) {
        const Datum a = machine_.get(thread, *values.storage, first + i);
        const Datum b = machine_.get(thread, *divisors.storage, first_divisor + i);
        machine_.set(thread, *values.storage, first + i,
                     {to_bits(as_float(a.bits) / as_float(b.bits)), std::max(a.unwritten, b.unwritten)});
      }
    });
  }

  void model(const WidenPair& pair) {
    List<Code> inputs;
    for (const Expr& input : {pair.word, pair.scale, pair.scale_rest}) {
      if (input.defined()) inputs.push_back(machine_.compile(input));
    }
    const Code zeros = machine_.compile(pair.zero.defined() ? pair.zero : Expr(0));
    steps_.emit([this, &pair, inputs, zeros, to = machine_.compile(pair.target)](Thread& thread) {
      std::array<Datum, 3> words{};
      const Datum zero = machine_.evaluate(thread, zeros);
      uint32_t unwritten = zero.unwritten;
      for (size_t i = 0; i < inputs.size(); ++i) {
        words[i] = machine_.evaluate(thread, inputs[i]);
        unwritten = std::max(unwritten, words[i].unwritten);
      }
      const auto rounded = [&](double exact) { return convert(DType::Double, to.type, to_bits(exact)); };
      int64_t element = machine_.locate_aligned(thread, to, 2);
      for (const unsigned shift : {0U, 16U}) {
        const auto factor = [&](size_t i) { return to_double(to.type, words[i].bits >> shift & 0xffffU); };
        const Bits field = pair.bits == 4 ? words[0].bits >> shift & 15U : words[0].bits >> shift / 2 & 255U;
        const double x = pair.floats ? to_double(pair.bits == 4 ? DType::Float4E2M1 : DType::Float8E4M3, field)
                                     : static_cast<double>(as_integer(field) - pair.offset) -
                                           to_double(to.type, zero.bits >> shift & 0xffffU);
        const double addend = inputs.size() > 2 ? to_double(to.type, rounded(x * factor(2))) : -0.0;
        machine_.set(thread, *to.storage, element++,
                     {rounded(inputs.size() > 1 ? x * factor(1) + addend : x), unwritten});
      }
    });
  }

 private:
  /// A thread's moves that it has arrived for, and how many of them each array of mbarriers has counted.
  struct Announced {
    List<Flight*> flights;
    Map<const Storage*, size_t> counted;
  };

  /// Zeros if there is no source.
  void transfer(Thread& thread, const Code& to, const Code* from, int64_t count, const Flight* flight) {
    const int64_t source = from != nullptr ? machine_.locate_aligned(thread, *from, count) : 0;
    const int64_t target = machine_.locate_aligned(thread, to, count);
    if (from != nullptr) machine_.touch(thread, *from->storage, source, count, Touch::Read);
    machine_.touch(thread, *to.storage, target, count, Touch::Write, flight);
    for (int64_t i = 0; i < count; ++i) {
      machine_.set(thread, *to.storage, target + i,
                   from != nullptr ? machine_.get(thread, *from->storage, source + i) : Datum());
    }
  }

  StepCompiler& steps_;
  Machine& machine_ = steps_.machine();
  Flights& flights_;
  MbarrierModels& mbarriers_;
  List<CommitGroups<Flight*>> moves_;  // per thread
  List<Announced> announced_;
};

}  // namespace tile::detail
