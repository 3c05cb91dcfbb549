// A timeline as plain data, and what to record of one. timeline.hpp records it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tile/support/config.hpp"

namespace tile {

struct TimelineOptions {
  int64_t block = 0;         // as blockIdx.x numbers it
  int64_t launch = 0;        // of a kernel that has several
  int64_t capacity = 65536;  // clock readings for each track, after which it records no more
  int64_t runs = 1;          // of the kernel, of which the last is recorded
};

/// Times are cycles of the multiprocessor's clock, from the block's start.
struct Timeline {
  /// A statement of the kernel, or a wait that lowering made for one.
  struct Operation {
    enum class Kind : uint8_t { Compute, Gemm, Copy, Wait };
    Kind kind;
    std::string name;
    std::string file;
    int line;
    std::string source;  // the text of that line, if the file could be read
  };
  struct Span {
    size_t operation;  // an index into `operations`
    int64_t start;
    int64_t end;
  };
  /// Up to four warps of one role, as their first thread saw it. Each span starts where the one before ends.
  struct Track {
    std::string role;  // "" in a launch without roles
    int64_t first_warp;
    int64_t warps;
    std::vector<Span> spans{};
    bool complete = true;  // false if the capacity ran out
  };

  std::string device_function;
  int64_t block = 0;
  std::vector<Operation> operations;
  std::vector<Track> tracks;
  std::string build_log;  // what ptxas said of the instrumented code

  /// In Chrome's trace format, which Perfetto opens. A cycle is shown as a nanosecond.
  TILE_API std::string json() const;
  /// The whole run, and below it the cycles from `from` to `to`: by default, three iterations from its middle.
  TILE_API std::string svg(int64_t from = 0, int64_t to = 0) const;
  /// For each track, each operation's count, mean and share of the time.
  TILE_API std::string summary() const;
};

}  // namespace tile
