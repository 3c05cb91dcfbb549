// Register pressure: how many registers the fragments of a launch need at once, from their live ranges.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/ops/reduce.hpp"

namespace tile::detail {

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
          lives_.push_back(
              {access.buffer,
               ceil_div(product(integers_of(access.buffer->shape)) * bytes_of(access.buffer->type), register_bytes),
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

}  // namespace tile::detail
