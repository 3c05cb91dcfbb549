// Models of the tensor cores' matrix multiply-accumulate (MMA): mma.sync by a warp, and the asynchronous wgmma by a
// warpgroup. Their register and memory layouts are written out here from the PTX manual, and not taken from layout/ or
// the back end's tables, so that a mistake there does not cancel out.
#pragma once

#include "tile/check/models/flights.hpp"
#include "tile/check/models/swizzle.hpp"
#include "tile/check/step_compiler.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail {

class MmaModels {
 public:
  MmaModels(StepCompiler& steps, Flights& flights) : steps_(steps), flights_(flights) {}

  void start_cohort(size_t threads) { pending_.assign(threads, {}); }

  void model(const WarpMma& mma) {
    steps_.emit_together(warp_lanes, [this, sums = machine_.compile(mma.accumulator), a = machine_.compile(mma.a),
                                      b = machine_.compile(mma.b)](std::span<Thread> warp) {
      std::array<Line, 16> rows;
      std::array<Line, 8> columns;
      for (int64_t lane = 0; lane < warp_lanes; ++lane) {
        Thread& thread = warp[lane];
        const int64_t per_word = std::max<int64_t>(4 / bytes_of(a.type), 1);  // a double has a register of its own
        const int64_t left = machine_.locate_words(thread, a, 4 * per_word);
        const int64_t right = machine_.locate_words(thread, b, 2 * per_word);
        const auto depth_of = [&](int64_t i, int64_t half) { return (half * 4 + lane % 4) * per_word + i % per_word; };
        for (int64_t i = 0; i < 4 * per_word; ++i)
          rows[lane / 4 + i / per_word % 2 * 8].put(depth_of(i, i / per_word / 2), a.type,
                                                    machine_.get(thread, *a.storage, left + i));
        for (int64_t i = 0; i < 2 * per_word; ++i)
          columns[lane / 4].put(depth_of(i, i / per_word), b.type, machine_.get(thread, *b.storage, right + i));
      }
      for (int64_t lane = 0; lane < warp_lanes; ++lane) {
        Thread& thread = warp[lane];
        const int64_t first = machine_.locate(thread, sums, 4);
        for (int64_t i = 0; i < 4; ++i) {
          machine_.set(thread, *sums.storage, first + i,
                       dot(sums.type, machine_.get(thread, *sums.storage, first + i), rows[row_of(lane, i)],
                           columns[column_of(lane, i)]));
        }
      }
    });
  }

  void model(const KeepPacked& /*keep*/) {}

  void model(const WarpgroupFence& /*fence*/) {
    steps_.emit([](Thread& thread) { ++thread.warpgroup_fences; });
  }

  void model(const WarpgroupCommit& /*commit*/) {
    steps_.emit([this](Thread& thread) { pending_[machine_.index_of(thread)].commit(); });
  }

  void model(const WarpgroupWait& wait) {
    steps_.emit([this, pending = wait.pending](Thread& thread) {
      pending_[machine_.index_of(thread)].wait(pending, [&](const Claim& claimed) {
        if (claimed.flight != nullptr) flights_.wait_for(thread, *claimed.flight);
        for (Register& used : claimed.registers) --used.mmas_in_flight;
      });
    });
  }

  void model(const WarpgroupMma& mma) {
    const bool described = mma.a_descriptor.defined();
    steps_.emit_together(Step::warpgroup, [=, this, &mma, sums = machine_.compile(mma.accumulator),
                                           a = machine_.compile(mma.a), b = machine_.compile(mma.b),
                                           a_descriptor = described ? machine_.compile(mma.a_descriptor) : Code(),
                                           b_descriptor = machine_.compile(mma.b_descriptor),
                                           accumulates = machine_.compile(mma.accumulates)](std::span<Thread> group) {
      Flight& flight = flights_.start(group[0], true, Step::warpgroup / warp_lanes);
      const List<Line> columns = read_described(group, b_descriptor, *b.storage, mma.columns, mma.b_mn_major, flight);
      List<Line> rows =
          described ? read_described(group, a_descriptor, *a.storage, 64, mma.a_mn_major, flight) : List<Line>(64);
      for (int64_t t = 0; t < Step::warpgroup && !described; ++t) {
        const int64_t per_word = 4 / bytes_of(a.type);
        const std::span<Register> held = claim(group[t], a, 4 * per_word, nullptr);
        for (int64_t i = 0; i < 4 * per_word; ++i) {
          const int64_t word = i / per_word;
          rows[t / 32 * 16 + t % 32 / 4 + word % 2 * 8].put((word / 2 * 4 + t % 4) * per_word + i % per_word, a.type,
                                                            seen_by(group[t], held[i].datum));
        }
      }
      for (int64_t t = 0; t < Step::warpgroup; ++t) {
        const bool adds = machine_.decide(group[t], accumulates) != 0;
        const std::span<Register> held = claim(group[t], sums, mma.columns / 2, &flight);
        for (int64_t i = 0; i < std::ssize(held); ++i) {
          held[i].datum = dot(sums.type, adds ? seen_by(group[t], held[i].datum) : Datum(),
                              rows[t / 32 * 16 + row_of(t % 32, i)], columns[column_of(t % 32, i)]);
        }
      }
    });
  }

 private:
  static constexpr int64_t depth_bytes = 32;  // of K, in one instruction

  /// A row of A or a column of B.
  struct Line {
    std::array<double, depth_bytes> values{};
    int64_t depth = 0;
    uint32_t unwritten = 0;

    void put(int64_t k, DType type, Datum datum) {
      constexpr Bits tf32_bits = 0xffffe000;
      values[k] = type == DType::Double ? as_double(datum.bits)
                                        : to_float(type, type == DType::Float ? datum.bits & tf32_bits : datum.bits);
      depth = std::max(depth, k + 1);
      unwritten = std::max(unwritten, datum.unwritten);
    }
  };

  /// One thread's operand of a wgmma that has not been waited for.
  struct Claim {
    Flight* flight;
    std::span<Register> registers;
  };

  // Where a lane's i-th element lies in the 16 rows of its warp, for accumulators and for A.
  static int64_t row_of(int64_t lane, int64_t i) { return lane / 4 + i / 2 % 2 * 8; }
  static int64_t column_of(int64_t lane, int64_t i) { return lane % 4 * 2 + i % 2 + i / 4 * 8; }

  /// One instruction's sum of products of bytes is exact in a float.
  static Datum dot(DType type, Datum start, const Line& row, const Line& column) {
    const uint32_t unwritten = std::max({start.unwritten, row.unwritten, column.unwritten});
    const auto added_to = [&]<std::floating_point T>(T sum) {
      for (int64_t k = 0; k < row.depth; ++k) sum += static_cast<T>(row.values[k]) * static_cast<T>(column.values[k]);
      return sum;
    };
    if (type == DType::Double) return {to_bits(added_to(as_double(start.bits))), unwritten};
    if (type == DType::Float) return {to_bits(added_to(as_float(start.bits))), unwritten};
    return {wrap(type, start.bits + to_bits(static_cast<int64_t>(added_to(0.0F)))), unwritten};
  }

  static Datum seen_by(const Thread& thread, Datum datum) {
    return {datum.bits,
            datum.unwritten == Datum::never_written ? static_cast<uint32_t>(thread.step) + 1 : datum.unwritten};
  }

  /// Hands registers to a wgmma until its wait.
  std::span<Register> claim(Thread& thread, const Code& registers, int64_t count, Flight* flight) {
    const std::span<Register> held =
        std::span(thread.registers)
            .subspan(registers.storage->base + machine_.locate_words(thread, registers, count), count);
    for (Register& one : held) {
      if (one.last_used == thread.warpgroup_fences) {
        fail(machine_.where(thread), "missing wgmma fence: thread {} has made none since it last used `{}`",
             thread.agent, registers.storage->buffer->name);
      }
      ++one.mmas_in_flight;
    }
    thread.last_mma = &machine_.site(thread);
    pending_[machine_.index_of(thread)].open.push_back({flight, held});
    return held;
  }

  /// The `count` lines of 32 bytes that a matrix descriptor describes.
  List<Line> read_described(std::span<Thread> group, const Code& code, const Storage& tile, int64_t count,
                            bool mn_major, const Flight& flight) {
    Thread& thread = group[0];
    const Bits descriptor = to_bits(machine_.decide(thread, code));
    for (Thread& other : group) {
      if (to_bits(machine_.decide(other, code)) != descriptor)
        fail(machine_.where(thread), "the threads of a warpgroup pass different descriptors");
    }
    const auto field = [&](unsigned bit) { return as_integer((descriptor >> bit & 0x3fffU) << 4U); };
    const Bits mode = descriptor >> 62U;
    if (mode == 0) internal_error("there is no model of a matrix descriptor without a swizzle");
    const int64_t width = int64_t{256} >> mode;

    List<Line> lines(count);
    const int64_t bytes = bytes_of(tile.buffer->type);
    const int64_t depth = depth_bytes / bytes;
    const int64_t run = 16 / bytes;
    if (mn_major && bytes != 2) fail(machine_.where(thread), "only a 16-bit operand of wgmma can be MN-major");
    for (int64_t piece = 0; piece < count * 2; ++piece) {
      // A piece is 16 contiguous bytes: along MN, or along K.
      const int64_t mn = mn_major ? piece / depth * 8 : piece / 2;
      const int64_t k = mn_major ? piece % depth : piece % 2 * run;
      const int64_t offset = mn_major ? mn * 2 % width + mn * 2 / width * field(16) + k % 8 * width + k / 8 * field(32)
                                      : mn % 8 * width + mn / 8 * field(32) + k * bytes;
      const int64_t element = (swizzled_address(field(0) + offset, width) - tile.base) / bytes;
      if (element < 0 || element + run > tile.elements)
        fail(machine_.where(thread), "out of bounds: a matrix descriptor reaches outside `{}`", tile.buffer->name);
      machine_.touch(thread, tile, element, run, Touch::Read, &flight);
      for (int64_t i = 0; i < run; ++i)
        lines[mn_major ? mn + i : mn].put(mn_major ? k : k + i, tile.buffer->type,
                                          machine_.get(thread, tile, element + i));
    }
    return lines;
  }

  StepCompiler& steps_;
  Machine& machine_ = steps_.machine();
  Flights& flights_;
  List<CommitGroups<Claim>> pending_;  // per thread
};

}  // namespace tile::detail
