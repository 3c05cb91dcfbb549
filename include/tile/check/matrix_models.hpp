// Models of the instructions that lanes carry out together. Their register and memory layouts are written out here from
// the PTX manual, and not taken from layout/, so that a mistake there does not cancel out.
#pragma once

#include "tile/check/tma_models.hpp"

namespace tile::detail {

class MatrixModels : public TmaModels {
 protected:
  using TmaModels::model;
  using TmaModels::TmaModels;

  void reset_products(size_t threads) {
    products_.assign(threads, {});
    turns_.assign(threads, 0);
    registers_taken_.assign(static_cast<size_t>(machine().ordering().cohort_size()), 0);
  }

  /// The counts of all the warpgroups must fit the block's registers, or the ones that grow wait for ever.
  void model(const SetRegisters& set) {
    emit_together(warpgroup_size, [this, &set](std::span<Thread> group) {
      if (set.count < 24 || set.count > 256 || set.count % 8 != 0)
        fail(machine().where(group[0]), "setmaxnreg cannot give {} registers", set.count);
      int64_t& taken = registers_taken_[static_cast<size_t>(group[0].rank)];
      taken += set.count * warpgroup_size;
      if (taken > 65536) fail(machine().where(group[0]), "deadlock: the warpgroups wait for {} registers", taken);
    });
  }

  void model(const ConvertPair& pair) {
    emit([this, to = machine().compile(pair.target),
          halves = std::array{machine().compile(pair.low), machine().compile(pair.high)}](Thread& thread) {
      int64_t element = locate_aligned(thread, to, 2);
      for (const Code& half : halves) {
        const Datum wide = machine().evaluate(thread, half);
        machine().set(thread, *to.storage, element++, {convert(DType::Float, to.type, wide.bits), wide.unwritten});
      }
    });
  }

  void model(const WidenPair& pair) {
    emit([this, to = machine().compile(pair.target), word = machine().compile(pair.word),
          offset = pair.offset](Thread& thread) {
      const Datum packed = machine().evaluate(thread, word);
      int64_t element = locate_aligned(thread, to, 2);
      for (const unsigned shift : {0U, 16U}) {
        const Bits value = to_bits(as_integer(packed.bits >> shift & 15U) - offset);
        machine().set(thread, *to.storage, element++, {convert(DType::Int64, to.type, value), packed.unwritten});
      }
    });
  }

  /// A turn orders no memory, but one that never comes is a deadlock.
  void model(const TakeTurn& turn) {
    if (!turn.passes) {
      return emit_waiting([this](Thread& thread) { return std::exchange(turns_[machine().index_of(thread)], 0) != 0; });
    }
    emit([this, threads = turn.groups * warpgroup_size](Thread& thread) {
      const size_t next = machine().index_of(thread) - thread.agent + (thread.agent + warpgroup_size) % threads;
      if (++turns_[next] > 1)
        fail(machine().where(thread), "thread {} passes on a turn that it does not have", thread.agent);
    });
  }

  void model(const MoveMatrices& move) {
    emit_together(warp_lanes, [this, &move, held = machine().compile(move.registers),
                               row = machine().compile(move.row)](std::span<Thread> warp) {
      const int64_t per_word = 4 / bytes_of(row.type);
      if (move.transposed && per_word != 2) fail(machine().where(warp[0]), "only 16-bit matrices can be transposed");
      std::array<int64_t, warp_lanes> rows{};
      for (int64_t lane = 0; lane < 8 * move.count; ++lane) {
        rows[lane] = locate_aligned(warp[lane], row, 4 * per_word);
        machine().touch(warp[lane], *row.storage, rows[lane], 4 * per_word, move.stores ? Touch::Write : Touch::Read);
      }
      for (int64_t lane = 0; lane < warp_lanes; ++lane) {
        Thread& thread = warp[lane];
        const int64_t first = locate_words(thread, held, per_word * move.count);
        for (int64_t i = 0; i < per_word * move.count; ++i) {
          const int64_t along = lane % 4 * per_word + i % per_word;
          const int64_t element =
              move.transposed ? rows[i / per_word * 8 + along] + lane / 4 : rows[i / per_word * 8 + lane / 4] + along;
          if (move.stores)
            machine().set(thread, *row.storage, element, machine().get(thread, *held.storage, first + i));
          if (!move.stores)
            machine().set(thread, *held.storage, first + i, machine().get(thread, *row.storage, element));
        }
      }
    });
  }

  void model(const WarpMma& mma) {
    emit_together(warp_lanes, [this, sums = machine().compile(mma.accumulator), a = machine().compile(mma.a),
                               b = machine().compile(mma.b)](std::span<Thread> warp) {
      std::array<Line, 16> rows;
      std::array<Line, 8> columns;
      for (int64_t lane = 0; lane < warp_lanes; ++lane) {
        Thread& thread = warp[lane];
        const int64_t per_word = std::max<int64_t>(4 / bytes_of(a.type), 1);  // a double has a register of its own
        const int64_t left = locate_words(thread, a, 4 * per_word);
        const int64_t right = locate_words(thread, b, 2 * per_word);
        const auto depth_of = [&](int64_t i, int64_t half) { return (half * 4 + lane % 4) * per_word + i % per_word; };
        for (int64_t i = 0; i < 4 * per_word; ++i)
          rows[lane / 4 + i / per_word % 2 * 8].put(depth_of(i, i / per_word / 2), a.type,
                                                    machine().get(thread, *a.storage, left + i));
        for (int64_t i = 0; i < 2 * per_word; ++i)
          columns[lane / 4].put(depth_of(i, i / per_word), b.type, machine().get(thread, *b.storage, right + i));
      }
      for (int64_t lane = 0; lane < warp_lanes; ++lane) {
        Thread& thread = warp[lane];
        const int64_t first = machine().locate(thread, sums, 4);
        for (int64_t i = 0; i < 4; ++i) {
          machine().set(thread, *sums.storage, first + i,
                        dot(sums.type, machine().get(thread, *sums.storage, first + i), rows[row_of(lane, i)],
                            columns[column_of(lane, i)]));
        }
      }
    });
  }

  void model(const KeepPacked& /*keep*/) {}
  void model(const WarpgroupFence& /*fence*/) {
    emit([](Thread& thread) { ++thread.warpgroup_fences; });
  }

  void model(const WarpgroupCommit& /*commit*/) {
    emit([this](Thread& thread) { products_[machine().index_of(thread)].commit(); });
  }

  void model(const WarpgroupWait& wait) {
    emit([this, pending = wait.pending](Thread& thread) {
      products_[machine().index_of(thread)].wait(pending, [&](const Product& product) {
        if (product.flight != nullptr) wait_for(thread, *product.flight);
        for (Register& used : product.registers) --used.products_in_flight;
      });
    });
  }

  void model(const WarpgroupMma& mma) {
    const bool described = mma.a_descriptor.defined();
    emit_together(warpgroup_size, [=, this, &mma, sums = machine().compile(mma.accumulator),
                                   a = machine().compile(mma.a), b = machine().compile(mma.b),
                                   a_descriptor = described ? machine().compile(mma.a_descriptor) : Code(),
                                   b_descriptor = machine().compile(mma.b_descriptor),
                                   accumulates = machine().compile(mma.accumulates)](std::span<Thread> group) {
      Flight& flight = start_flight(group[0], true, warpgroup_size / warp_lanes);
      const List<Line> columns = read_described(group, b_descriptor, *b.storage, mma.columns, mma.b_mn_major, flight);
      List<Line> rows =
          described ? read_described(group, a_descriptor, *a.storage, 64, mma.a_mn_major, flight) : List<Line>(64);
      for (int64_t t = 0; t < warpgroup_size && !described; ++t) {
        const std::span<Register> held = claim(group[t], a, 8, nullptr);
        for (int64_t i = 0; i < 8; ++i)
          rows[t / 32 * 16 + row_of(t % 32, i)].put(column_of(t % 32, i), a.type, seen_by(group[t], held[i].datum));
      }
      for (int64_t t = 0; t < warpgroup_size; ++t) {
        const bool adds = machine().decide(group[t], accumulates) != 0;
        const std::span<Register> held = claim(group[t], sums, mma.columns / 2, &flight);
        for (int64_t i = 0; i < std::ssize(held); ++i) {
          held[i].datum = dot(sums.type, adds ? seen_by(group[t], held[i].datum) : Datum(),
                              rows[t / 32 * 16 + row_of(t % 32, i)], columns[column_of(t % 32, i)]);
        }
      }
    });
  }

 private:
  static constexpr int64_t warpgroup_size = 128;
  static constexpr int64_t depth_bytes = 32;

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

  struct Product {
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

  /// `count` elements that start at a whole 32-bit register.
  int64_t locate_words(Thread& thread, const Code& registers, int64_t count) {
    const int64_t first = machine().locate(thread, registers, count);
    if (first * bytes_of(registers.type) % 4 != 0)
      fail(machine().where(thread), "misaligned: a matrix operand starts at the odd register {} of `{}`", first,
           registers.storage->buffer->name);
    return first;
  }

  /// Hands registers to a wgmma until its wait.
  std::span<Register> claim(Thread& thread, const Code& registers, int64_t count, Flight* flight) {
    const std::span<Register> held =
        std::span(thread.registers).subspan(registers.storage->base + locate_words(thread, registers, count), count);
    for (Register& one : held) {
      if (one.last_used == thread.warpgroup_fences) {
        fail(machine().where(thread), "missing wgmma fence: thread {} has made none since it last used `{}`",
             thread.agent, registers.storage->buffer->name);
      }
      ++one.products_in_flight;
    }
    thread.last_product = &machine().site(thread);
    products_[machine().index_of(thread)].open.push_back({flight, held});
    return held;
  }

  /// The `count` lines of 32 bytes that a matrix descriptor describes.
  List<Line> read_described(std::span<Thread> group, const Code& code, const Storage& tile, int64_t count,
                            bool mn_major, const Flight& flight) {
    Thread& thread = group[0];
    const Bits descriptor = to_bits(machine().decide(thread, code));
    for (Thread& other : group) {
      if (to_bits(machine().decide(other, code)) != descriptor)
        fail(machine().where(thread), "the threads of a warpgroup pass different descriptors");
    }
    const auto field = [&](unsigned bit) { return as_integer((descriptor >> bit & 0x3fffU) << 4U); };
    const Bits mode = descriptor >> 62U;
    if (mode == 0) internal_error("there is no model of a matrix descriptor without a swizzle");
    const int64_t width = int64_t{256} >> mode;

    List<Line> lines(count);
    const int64_t bytes = bytes_of(tile.buffer->type);
    const int64_t depth = depth_bytes / bytes;
    const int64_t run = 16 / bytes;
    if (mn_major && bytes != 2) fail(machine().where(thread), "only a 16-bit operand of wgmma can be MN-major");
    for (int64_t piece = 0; piece < count * 2; ++piece) {
      // A piece is 16 contiguous bytes: along MN, or along K.
      const int64_t mn = mn_major ? piece / depth * 8 : piece / 2;
      const int64_t k = mn_major ? piece % depth : piece % 2 * run;
      const int64_t offset = mn_major ? mn * 2 % width + mn * 2 / width * field(16) + k % 8 * width + k / 8 * field(32)
                                      : mn % 8 * width + mn / 8 * field(32) + k * bytes;
      const int64_t element = (swizzled(field(0) + offset, width) - tile.base) / bytes;
      if (element < 0 || element + run > tile.elements)
        fail(machine().where(thread), "out of bounds: a matrix descriptor reaches outside `{}`", tile.buffer->name);
      machine().touch(thread, tile, element, run, Touch::Read, &flight);
      for (int64_t i = 0; i < run; ++i)
        lines[mn_major ? mn + i : mn].put(mn_major ? k : k + i, tile.buffer->type,
                                          machine().get(thread, tile, element + i));
    }
    return lines;
  }

  List<CommitGroups<Product>> products_;
  List<int> turns_;                // per thread, those passed to it and not yet taken
  List<int64_t> registers_taken_;  // per block
};

}  // namespace tile::detail
