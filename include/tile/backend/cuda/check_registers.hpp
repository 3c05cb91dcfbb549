#pragma once

#include "tile/ir/build.hpp"
#include "tile/ir/visit.hpp"
#include "tile/ops/reduce.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

inline constexpr int64_t registers_per_block = 65536;

/// The fragments of a launch, and the statements from the first to the last that use each.
class FragmentLives {
 public:
  explicit FragmentLives(const Launch& launch) {
    int64_t now = 0;
    Map<Buffer, size_t> index;
    walk(launch.body, [&](const Stmt& stmt) {
      ++now;
      for_own_accesses(stmt, [&](const Access& access, Use) {
        if (access.buffer->scope != Scope::Fragment) return;
        if (index.insert(access.buffer, lives_.size()))
          lives_.push_back({access.buffer,
                            ceil_div(product(integers_of(access.buffer->shape)) * bytes_of(access.buffer->type), 4),
                            now, now});
        Life& life = lives_[index.at(access.buffer)];
        // Terms that are reduced as soon as they are made are never all held.
        if (life.first == now - 1 && stmt.is<Reduce>()) life.reduced_at = now;
        life.last = now;
      });
    });
    lives_.erase_if([](const Life& life) { return life.reduced_at == life.last; });
    List<int64_t> changes(now + 1, 0);
    for (const Life& life : lives_) {
      changes[life.first] += life.registers;
      changes[life.last] -= life.registers;
    }
    int64_t live = 0;
    for (int64_t moment = 0; moment <= now; ++moment) {
      live += changes[moment];
      if (live <= peak_) continue;
      peak_ = live;
      peak_moment_ = moment;
    }
  }

  /// The most registers that must hold data between two statements.
  int64_t peak() const { return peak_; }

  std::string largest() const {
    List<Life> live = lives_;
    live.erase_if([&](const Life& life) { return life.first > peak_moment_ || life.last <= peak_moment_; });
    sort_stably(live, [](const Life& a, const Life& b) { return a.registers > b.registers; });
    live.resize(std::min<size_t>(live.size(), 3));
    return join(live, ", ", [](const Life& life) {
      return formatted("`{}` from {} ({} registers)", life.fragment->name, to_string(life.fragment->location),
                       life.registers);
    });
  }

 private:
  struct Life {
    Buffer fragment;
    int64_t registers;
    int64_t first;
    int64_t last;
    int64_t reduced_at = -1;
  };
  List<Life> lives_;
  int64_t peak_ = 0;
  int64_t peak_moment_ = 0;
};

/// Refuses fragments that no multiprocessor could hold, and Locals beyond a thread's memory. Fragments that only exceed
/// their threads' registers spill, and the report says so.
inline Function check_registers(Function function) {
  constexpr int64_t local_bytes = 512 << 10;
  for (const Stmt& stmt : function.body) {
    const Launch& launch = *stmt.as<Launch>();
    const FragmentLives lives(launch);
    const int64_t spread = launch.spread.defined() ? integer_of(launch.spread) : 1;
    const int64_t limit =
        spread * registers_per_block / (launch.min_blocks.defined() ? integer_of(launch.min_blocks) : 1);
    if (lives.peak() > limit) {
      fail(
          stmt.location(),
          "this launch needs {} registers for its fragments, but a block has {}. Make them smaller; the largest are {}",
          lives.peak(), limit, lives.largest());
    }
    if (const int64_t each = ceil_div(lives.peak(), spread * integer_of(launch.threads)); each > 255) {
      function.report.push_back(
          {stmt.location(),
           formatted("fragments spill to memory, because they need {} registers per thread and a thread has 255",
                     each)});
    }
    walk(launch.body, [&](const Stmt& inner) {
      const auto* tile = inner.as<Allocate>();
      if (tile == nullptr || tile->buffer->scope != Scope::Local) return;
      const int64_t bytes = product(integers_of(tile->buffer->shape)) * bytes_of(tile->buffer->type);
      if (bytes > local_bytes)
        fail(inner.location(), "`{}` needs {} bytes per thread, but a thread has {}. Make it smaller",
             tile->buffer->name, bytes, local_bytes);
    });
  }
  return function;
}

}  // namespace tile::detail
