// Models of TMA, the engine that copies a box between a tensor and shared memory, with the rules that a tensor map must
// keep. An mbarrier counts a load's bytes, and a store is waited for by its commit group.
#pragma once

#include "tile/check/models/mbarrier_models.hpp"
#include "tile/check/models/swizzle.hpp"

namespace tile::detail {

class TmaModels {
 public:
  TmaModels(StepCompiler& steps, Flights& flights, MbarrierModels& mbarriers)
      : steps_(steps), flights_(flights), mbarriers_(mbarriers) {}

  void start_cohort(size_t threads) { stores_.assign(threads, {}); }

  void model(const TensorLoad& load) {
    List<Code> offsets;
    for (const Expr& offset : load.offsets) offsets.push_back(machine_.compile(offset));
    steps_.emit([this, &load, offsets, to = machine_.compile(load.target), corner = machine_.compile(load.corner),
                 barrier = machine_.compile(load.barrier),
                 receivers = machine_.compile(load.receivers.defined() ? load.receivers : 0)](Thread& thread) {
      const int64_t first = machine_.locate(thread, to, product(load.box));
      const Box box = checked_box(thread, load.map(), corner, Machine::address_of(*to.storage, first), offsets);
      const Delivery delivery{*to.storage, first, product(box.map.box), barrier,
                              load.receivers.defined() ? &receivers : nullptr};
      deliver(thread, delivery, [&](const Storage& tile) {
        for_box(box, *to.storage, first, [&](int64_t in_tile, int64_t in_tensor) {
          machine_.set(thread, tile, in_tile,
                       in_tensor != Machine::outside ? machine_.read(thread, *corner.storage, in_tensor) : Datum());
        });
      });
    });
  }

  void model(const TensorPrefetch& prefetch) {
    steps_.emit([this, &prefetch, corner = machine_.compile(prefetch.corner)](Thread& thread) {
      checked_box(thread, prefetch.map(), corner, 0);
    });
  }

  void model(const BulkClear& clear) {
    steps_.emit([this, &clear, to = machine_.compile(clear.target), length = machine_.compile(clear.count),
                 barrier = machine_.compile(clear.barrier),
                 receivers = machine_.compile(clear.receivers.defined() ? clear.receivers : 0)](Thread& thread) {
      const int64_t count = machine_.decide(thread, length);
      const int64_t first = machine_.locate(thread, to, clear.elements) + clear.elements - count;
      const int64_t bytes = count * bytes_of(to.type);
      if (bytes <= 0 || count > clear.elements || bytes > BulkClear::most_bytes ||
          (bytes | Machine::address_of(*to.storage, first)) % 16 != 0)
        fail(machine_.where(thread), "this bulk copy has {} bytes, or is not aligned to 16", bytes);
      const Delivery delivery{*to.storage, first, count, barrier, clear.receivers.defined() ? &receivers : nullptr};
      deliver(thread, delivery, [&](const Storage& tile) {
        for (int64_t i = 0; i < count; ++i) machine_.set(thread, tile, first + i, Datum());
      });
    });
  }

  /// Only the reading of shared memory is ever waited for, so the tensor's elements stay in flight.
  void model(const TensorStore& store) {
    steps_.emit(
        [this, &store, from = machine_.compile(store.source), corner = machine_.compile(store.corner)](Thread& thread) {
          const int64_t first = machine_.locate(thread, from, product(store.box));
          const Box box = checked_box(thread, store.map(), corner, Machine::address_of(*from.storage, first));
          if (*std::min_element(box.start.begin(), box.start.end()) < 0)
            fail(machine_.where(thread), "this TMA copy to `{}` starts at a negative coordinate",
                 corner.storage->buffer->name);
          Flight& flight = flights_.start(thread, true);
          stores_[machine_.index_of(thread)].open.push_back(&flight);
          machine_.touch(thread, *from.storage, first, product(store.box), Touch::Read, &flight);
          for_box(box, *from.storage, first, [&](int64_t in_tile, int64_t in_tensor) {
            if (in_tensor == Machine::outside) return;
            machine_.touch(thread, *corner.storage, in_tensor, 1, store.adds ? Touch::Atomic : Touch::Write,
                           &never_landing_);
            Datum datum = machine_.get(thread, *from.storage, in_tile);
            if (store.adds) {
              const float sum = to_float(from.type, datum.bits) +
                                to_float(from.type, machine_.get(thread, *corner.storage, in_tensor).bits);
              datum.bits = convert(DType::Float, from.type, to_bits(sum));
            }
            machine_.set(thread, *corner.storage, in_tensor, datum);
          });
        });
  }

  void model(const StoreCommit& /*commit*/) {
    steps_.emit([this](Thread& thread) { stores_[machine_.index_of(thread)].commit(); });
  }

  void model(const StoreWait& wait) {
    steps_.emit([this, pending = wait.pending](Thread& thread) {
      stores_[machine_.index_of(thread)].wait(pending, [&](Flight* flight) { flights_.wait_for(thread, *flight); });
    });
  }

 private:
  struct Box {
    TensorMap map;
    const Storage& tensor;
    List<int64_t> start;
    List<int64_t> pixels{};  // in the im2col mode, each row's first element, or `outside`
  };

  /// Elements of a tile that a copy writes, in this block or in those of `receivers`.
  struct Delivery {
    const Storage& tile;
    int64_t first;
    int64_t count;
    const Code& barrier;
    const Code* receivers;
  };

  void deliver(Thread& thread, const Delivery& to, FunctionRef<void(const Storage&)> write) {
    const Bits blocks =
        to.receivers != nullptr ? to_bits(machine_.decide(thread, *to.receivers)) : Bits{1} << thread.rank;
    for (int64_t rank = 0; blocks >> rank != 0; ++rank) {
      if ((blocks >> rank & 1U) == 0) continue;
      Flight& flight = flights_.start(thread, true);
      MbarrierModels::Mbarrier& state = mbarriers_.mbarrier_at(thread, to.barrier, rank, &flight);
      const Storage tile = machine_.in_block(thread, to.tile, rank);
      machine_.touch(thread, tile, to.first, to.count, Touch::Write, &flight);
      write(tile);
      mbarriers_.land(state, flight, to.count * bytes_of(tile.buffer->type));
    }
  }

  Box checked_box(Thread& thread, const TensorMap& map, const Code& corner, int64_t shared_address,
                  const List<Code>& offsets = {}) {
    const Storage& tensor = *corner.storage;
    List<int64_t> start;
    start.reserve(corner.args.size());
    for (const Code& index : corner.args) start.push_back(machine_.decide(thread, index));
    const auto require = [&](bool holds, const char* rule) {
      if (!holds)
        fail(machine_.where(thread), "this TMA copy of `{}` breaks the rule that {}", tensor.buffer->name, rule);
    };
    const int64_t bytes = bytes_of(tensor.buffer->type);
    require(start.size() <= 5 && tensor.strides.back() == 1, "a tensor has at most 5 axes, and contiguous rows");
    require(reinterpret_cast<uintptr_t>(tensor.memory->at(tensor.base)) % 16 == 0 && start.back() * bytes % 16 == 0,
            "the tensor and the box start at multiples of 16 bytes");
    const int64_t row_bytes = map.box.back() * bytes;
    require(
        (map.swizzle_bytes != 0 ? row_bytes == map.swizzle_bytes : row_bytes % 16 == 0) && shared_address % 128 == 0,
        "a box is one swizzle wide, or without one a multiple of 16 bytes, and lies at a multiple of 128 bytes");
    for (size_t axis = 0; axis < start.size(); ++axis) {
      require(tensor.shape[axis] > 0 && map.box[axis] <= 256, "no extent is 0, and no side of a box is over 256");
      require(start[axis] >= INT32_MIN && start[axis] <= INT32_MAX, "coordinates have 32 bits");
      require(axis + 1 == start.size() || tensor.strides[axis] * bytes % 16 == 0, "strides are multiples of 16 bytes");
    }
    Box box{map, tensor, std::move(start)};
    if (map.cut_axis >= 0) box.map.box[map.cut_axis] = (tensor.shape[map.cut_axis] - 1) % map.box[map.cut_axis] + 1;
    if (map.walk.empty() && offsets.empty()) return box;
    List<int64_t> shifts;
    for (const Code& offset : offsets) shifts.push_back(machine_.decide(thread, offset));
    check_walk(box, shifts, require);
    box.pixels = pixels_of(box, shifts);
    return box;
  }

  /// The last coordinate in the bounding box, as the host encodes it.
  static int64_t last_window(const Box& box, size_t spatial_axis) {
    const PixelWalk& walk = box.map.walk;
    return std::max(box.tensor.shape[spatial_axis + 1] - 1 + walk.upper[spatial_axis], walk.lower[spatial_axis]);
  }

  static void check_walk(const Box& box, const List<int64_t>& offsets, FunctionRef<void(bool, const char*)> require) {
    const PixelWalk& walk = box.map.walk;
    const size_t axes = offsets.size();
    require(axes > 0 && axes + 2 == box.start.size() && walk.lower.size() == axes && walk.upper.size() == axes &&
                walk.steps.size() == axes && product(box.map.box) == box.map.box[axes] * box.map.box.back(),
            "the im2col mode has corners, a stride and an offset for each of 1 to 3 spatial axes");
    const int64_t half = axes == 1 ? 32768 : axes == 2 ? 128 : 16;
    for (size_t axis = 0; axis < axes; ++axis) {
      const int64_t first = box.start[axis + 1];
      require(std::min(walk.lower[axis], walk.upper[axis]) >= -half &&
                  std::max(walk.lower[axis], walk.upper[axis]) < half && offsets[axis] >= 0 && offsets[axis] < 2 * half,
              "corners and offsets have 16, 8 or 5 bits, for 1, 2 or 3 spatial axes");
      require(walk.steps[axis] >= 1 && walk.steps[axis] <= 8, "a traversal stride is from 1 to 8");
      require(first >= walk.lower[axis] && first <= last_window(box, axis) &&
                  (first - walk.lower[axis]) % walk.steps[axis] == 0,
              "the first window is one of those in the bounding box");
    }
  }

  /// A window that leaves the bounding box goes back to its lower corner, and the next axis out takes a step.
  static List<int64_t> pixels_of(const Box& box, const List<int64_t>& offsets) {
    const size_t axes = offsets.size();
    List<int64_t> window = box.start;
    List<int64_t> pixels;
    while (std::ssize(pixels) < box.map.box[axes]) {
      int64_t element = 0;
      for (size_t axis = 0; axis <= axes && element != Machine::outside; ++axis) {
        const int64_t index = window[axis] + (axis > 0 ? offsets[axis - 1] : 0);
        const bool inside = index >= 0 && index < box.tensor.shape[axis];
        element = inside ? element + index * box.tensor.strides[axis] : Machine::outside;
      }
      pixels.push_back(element);
      size_t axis = axes;
      for (; axis > 0 && window[axis] + box.map.walk.steps[axis - 1] > last_window(box, axis - 1); --axis)
        window[axis] = box.map.walk.lower[axis - 1];
      window[axis] += axis > 0 ? box.map.walk.steps[axis - 1] : 1;
    }
    return pixels;
  }

  /// The tensor's element for the box's `number`-th, or `outside`.
  static int64_t element_at(const Box& box, int64_t number) {
    const List<int64_t>& sides = box.map.box;
    if (!box.pixels.empty()) {
      const int64_t pixel = box.pixels[number / sides.back()];
      const int64_t channel = box.start.back() + number % sides.back();
      return pixel != Machine::outside && channel >= 0 && channel < box.tensor.shape.back() ? pixel + channel
                                                                                            : Machine::outside;
    }
    int64_t element = 0;
    for (int64_t axis = std::ssize(sides) - 1, rest = number; axis >= 0; rest /= sides[axis--]) {
      const int64_t index = box.start[axis] + rest % sides[axis];
      if (index < 0 || index >= box.tensor.shape[axis]) return Machine::outside;
      element += index * box.tensor.strides[axis];
    }
    return element;
  }

  /// Visits each element's place in the tile and in the tensor.
  template <std::invocable<int64_t, int64_t> Visit>
  static void for_box(const Box& box, const Storage& tile, int64_t first, const Visit& visit) {
    for (int64_t i = 0, count = product(box.map.box); i < count; ++i) {
      const int64_t address = swizzled_address(Machine::address_of(tile, first + i), box.map.swizzle_bytes);
      visit((address - tile.base) / bytes_of(tile.buffer->type), element_at(box, i));
    }
  }

  StepCompiler& steps_;
  Machine& machine_ = steps_.machine();
  Flights& flights_;
  MbarrierModels& mbarriers_;
  List<CommitGroups<Flight*>> stores_;  // per thread
  Flight never_landing_{true};
};

}  // namespace tile::detail
