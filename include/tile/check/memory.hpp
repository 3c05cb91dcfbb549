// Memory that remembers who touched it, and so finds races under every schedule, not only the one that ran.
// An asynchronous access is ordered only by its wait.
#pragma once

#include <algorithm>
#include <bitset>

#include "tile/check/ordering.hpp"
#include "tile/data/convert.hpp"
#include "tile/ir/address_space.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/stmt.hpp"
#include "tile/support/error.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

/// A scalar, and the step that read it from unwritten memory if one did. Such a value may be moved and computed with,
/// as padding is; it is an error once it decides anything or reaches a tensor.
struct Datum {
  static constexpr uint32_t never_written = UINT32_MAX;
  Bits bits = 0;
  uint32_t unwritten = 0;
};

inline constexpr size_t max_threads = 1024;

/// An asynchronous operation.
struct Flight {
  bool by_proxy = false;  // the copy engine or the tensor cores
  size_t warps = 0;       // a wgmma is over once each of its warps has waited; anything else, once any thread has
  int32_t receiver = 0;   // the block whose threads wait for it
  std::bitset<max_threads> waited{};
  List<Moment> waits{};
  List<uint32_t> fences{};  // how many proxy fences each waiter had made by then

  bool has_landed() const { return waits.size() >= std::max<size_t>(warps, 1); }
};

enum class Touch : uint8_t { Read, Write, Atomic };

/// One access.
struct Event {
  const Stmt* site = nullptr;
  const BufferNode* buffer = nullptr;
  const Flight* flight = nullptr;
  Moment when{};
  uint32_t fences = 0;  // its thread's proxy fences
  Touch touch = Touch::Read;
  bool restricted = false;  // through a pointer that is printed as __restrict__
  uint32_t earlier = 0;     // the next in a cell's list

  bool operator==(const Event&) const = default;
};

/// Throws the Error for `now` meeting `before`.
[[noreturn]] inline void report_conflict(const Event& before, const Event& now, const char* agent, bool between_tiles) {
  const auto verb = [](const Event& event) {
    return event.touch == Touch::Read ? "reads" : event.touch == Touch::Write ? "writes" : "atomically updates";
  };
  const std::string other = to_string(before.site->location());
  const std::string& name = now.buffer->name;
  if (before.when.block != now.when.block) {
    fail(now.site->location(),
         "conflict between blocks: block {} {} an element of `{}` that block {} {} at {}. Give each block its own "
         "elements, or use atomics",
         now.when.block, verb(now), name, before.when.block, verb(before), other);
  }
  if (between_tiles) {
    fail(now.site->location(),
         "conflict between tiles: a tile of the Persistent loop {} an element of `{}` that another {} at {}, and any "
         "block "
         "may take either. Give each tile its own elements, or use atomics",
         verb(now), name, verb(before), other);
  }
  if (before.flight != nullptr && !before.flight->has_landed()) {
    fail(now.site->location(), "data in flight: thread {} {} `{}` while the {} at {} still {} it", now.when.agent,
         verb(now), name, before.site->keyword(), other, verb(before));
  }
  fail(now.site->location(),
       "data race: {0} {1} {2} an element of `{3}` that {0} {4} {5} at {6}, and nothing orders the two", agent,
       now.when.agent, verb(now), name, before.when.agent, verb(before), other);
}

/// The next compiler may move an access through a __restrict__ pointer across anything that would order it.
inline bool breaks_restrict(const Event& before, const Event& now) {
  return (before.restricted || now.restricted) &&
         (before.buffer != now.buffer || before.when.block != now.when.block || before.when.agent != now.when.agent);
}

class Memory {
 public:
  /// `granule` is the size of the smallest element. A tensor that the launch never writes needs no tracking.
  Memory(const Ordering& ordering, void* data, int64_t bytes, int64_t granule, bool tracked)
      : ordering_(ordering),
        data_(static_cast<std::byte*>(data)),
        bytes_(bytes),
        granule_(granule),
        cells_(tracked ? static_cast<size_t>(bytes / granule) : 0) {}

  /// An address space, of which only what is touched is tracked.
  Memory(const Ordering& ordering, int64_t granule)
      : ordering_(ordering),
        data_(reinterpret_cast<std::byte*>(lowest_address)),  // NOLINT(performance-no-int-to-ptr)
        bytes_(0),
        granule_(granule),
        is_sparse_(true) {}

  int64_t size() const { return bytes_; }
  std::byte* at(int64_t address) const { return data_ + address; }

  void forget(int64_t address, int64_t bytes) {
    std::fill_n(cells_.begin() + address / granule_, bytes / granule_, Cell{{}, Datum::never_written});
  }
  void forget_everything() {
    forget(0, bytes_);
    events_.resize(1);
  }

  /// Checks an access against the earlier ones, and records it. `on_conflict` sees the earlier write that it meets, and
  /// if it writes, the reads since.
  template <std::invocable<const Event&> OnConflict>
  void touch(int64_t address, int64_t bytes, const Agent& who, Event now, const char* agent,
             const OnConflict& on_conflict) {
    if (cells_.empty() && !is_sparse_) return;
    who_ = &who;
    History previous{UINT32_MAX};
    History updated;
    for (int64_t i = address / granule_; i < (address + bytes) / granule_; ++i) {
      History& history = is_sparse_ ? touched_[i] : cells_[i].history;
      // Neighbours usually have the same history.
      if (history != previous) {
        previous = history;
        if (history.write != 0) {
          check(events_[history.write], now, agent);
          on_conflict(events_[history.write]);
        }
        updated = extended(history, now, agent);
        for (uint32_t read = now.touch == Touch::Write ? history.reads : 0; read != 0; read = events_[read].earlier)
          on_conflict(events_[read]);
      }
      history = updated;
    }
  }

  /// Bytes that another tile left there count as unwritten.
  Datum get(int64_t address, const BufferNode& buffer) const {
    Datum datum{read_element(buffer.type, at(address))};
    if (buffer.scope == Scope::Global) return datum;
    const Cell& cell = cells_[address / granule_];
    datum.unwritten = cell.history.write != 0 && events_[cell.history.write].buffer != &buffer ? Datum::never_written
                                                                                               : cell.unwritten;
    return datum;
  }

  void set(int64_t address, DType type, Datum datum) {
    write_element(type, at(address), datum.bits);
    if (!cells_.empty()) cells_[address / granule_].unwritten = datum.unwritten;
  }

 private:
  /// The last write, and lists of the reads and the atomics since.
  struct History {
    uint32_t write = 0;
    uint32_t reads = 0;
    uint32_t atomics = 0;

    bool operator==(const History&) const = default;
  };
  struct Cell {
    History history;
    uint32_t unwritten = 0;
  };

  bool is_of_another_tile(const Event& before) const {
    return ordering_.in_earlier_tile(before.when, *who_) && before.buffer->scope == Scope::Global;
  }
  bool is_ordered(const Event& before) const {
    const Flight* flight = before.flight;
    if (before.site->is<MbarrierInit>() && ordering_.has_met_since(before.when)) return true;
    if (flight == nullptr) return ordering_.precedes(before.when, *who_) && !is_of_another_tile(before);
    const auto is_past = [&](const Moment& wait) { return ordering_.precedes(wait, *who_); };
    if (flight->warps > 0) return flight->has_landed() && all_of(flight->waits, is_past);
    return (flight->receiver == who_->block && flight->waited[static_cast<size_t>(who_->agent)]) ||
           any_of(flight->waits, is_past);
  }
  void check(const Event& before, const Event& now, const char* agent) const {
    if (!is_ordered(before)) report_conflict(before, now, agent, is_of_another_tile(before));
    if (!breaks_restrict(before, now)) return;
    fail(now.site->location(),
         "broken promise: `{}` is printed as __restrict__, but thread {} meets in it what thread {} did to `{}` at {}",
         (now.restricted ? now : before).buffer->name, now.when.agent, before.when.agent, before.buffer->name,
         to_string(before.site->location()));
  }

  uint32_t record(const Event& event) {
    if (events_.back() != event) events_.push_back(event);
    return static_cast<uint32_t>(events_.size() - 1);
  }

  void check_all(uint32_t list, const Event& now, const char* agent) const {
    for (; list != 0; list = events_[list].earlier) check(events_[list], now, agent);
  }

  History extended(History history, Event now, const char* agent) {
    // Atomics are how one half of a byte is written while the other is read.
    const bool checks_all = now.touch == Touch::Write || !now.buffer->nibbles;
    if (checks_all && now.touch != Touch::Read) check_all(history.reads, now, agent);
    if (checks_all && now.touch != Touch::Atomic) check_all(history.atomics, now, agent);
    if (now.touch == Touch::Write) return {record(now)};
    // Accesses of its kind that come before this one can go: whatever is ordered after it is ordered after them.
    uint32_t& list = now.touch == Touch::Read ? history.reads : history.atomics;
    while (list != 0 && is_ordered(events_[list]) && !breaks_restrict(events_[list], now)) list = events_[list].earlier;
    now.earlier = list;
    list = record(now);
    return history;
  }

  const Ordering& ordering_;
  const Agent* who_ = nullptr;  // whose access is being checked
  std::byte* data_;
  int64_t bytes_;
  int64_t granule_;
  List<Cell> cells_;
  bool is_sparse_ = false;
  Map<int64_t, History> touched_;
  List<Event> events_ = List<Event>(1);  // 0 stands for none
};

}  // namespace tile::detail
