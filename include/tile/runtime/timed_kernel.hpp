// A kernel with timestamps in one launch, and the reading of what they logged. It does not say where the kernel runs.
#pragma once

#include <fstream>

#include "tile/engine/lower_for_call.hpp"
#include "tile/gpu/schedule/add_timestamps.hpp"
#include "tile/ir/binding.hpp"
#include "tile/ir/call_grid.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/runtime/timeline_data.hpp"

namespace tile::detail {

/// Without its indentation, or "" if it cannot be read.
inline std::string source_line(SourceLocation where) {
  std::ifstream file(where.file != nullptr ? where.file : "");
  std::string line;
  for (int number = 0; number < where.line; ++number) {
    if (!std::getline(file, line)) return "";
  }
  return join(split_text(without_byte_order_mark(line), " \t\r"), " ");
}

class TimedKernel {
 public:
  /// Lowers the variant that a call with `arguments`, which leave nothing out, would run.
  TimedKernel(Function specialized, const Target& target, const TimelineOptions& options, const Arguments& arguments,
              int64_t multiprocessors = checked_sm_count)
      : specialized_(std::move(specialized)), options_(options) {
    constexpr int64_t largest_capacity = int64_t{1} << 24;  // so that 32 bits index the log
    if (options.capacity < 2 || options.capacity > largest_capacity)
      fail({}, "a timeline's capacity is {}. Give one from 2 to {}", options.capacity, largest_capacity);
    const Call call = bind_call(specialized_, written_parameters(specialized_), arguments);
    lowered_ = ir_of(lower_for_call(specialized_, target, call));
    const Module legalized = legalize(target, lowered_.variant);
    const List<size_t> running = launches_to_run(lowered_, call, multiprocessors);
    if (options.launch < 0 || options.launch >= std::ssize(running)) {
      fail({}, "kernel `{}` has no launch {}. It has {}, and they count from 0", lowered_.name, options.launch,
           running.size());
    }
    const size_t number = running[options.launch];
    blank_.device_function = module_of(lowered_).device_functions()[number];
    blank_.block = options.block;
    add_tracks(*ir_of(legalized).body[number].as<Launch>());
    instrument(lowered_.body[number]);
  }

  /// Both take the log, of `log_words()` zeros, after the kernel's own parameters.
  const Function& specialized() const { return specialized_; }
  const Function& lowered() const { return lowered_; }
  int64_t log_words() const { return options_.capacity * std::ssize(blank_.tracks); }

  Timeline read(const std::vector<uint64_t>& log) const {
    if (log[0] == 0) {
      fail({}, "block {} of {} did not run in this call. Choose one of its grid, whose blocks count from 0",
           options_.block, blank_.device_function);
    }
    Timeline timeline = blank_;
    const size_t tracks = timeline.tracks.size();
    // The clock has 32 bits, so only differences mean anything.
    const auto since_first = [&](size_t track) { return int64_t{static_cast<int32_t>(log[track] - log[0])}; };
    int64_t earliest = 0;
    for (size_t track = 0; track < tracks; ++track) earliest = std::min(earliest, since_first(track));
    for (size_t track = 0; track < tracks; ++track) {
      std::vector<Timeline::Span>& spans = timeline.tracks[track].spans;
      int64_t now = since_first(track) - earliest;
      size_t at = track;
      for (; at + tracks < log.size() && log[at + tracks] != 0; at += tracks) {
        const auto operation = static_cast<size_t>(event_in(log[at]) - Timestamps::first_event);
        if (spans.empty() || spans.back().operation != operation) spans.push_back({operation, now, now});
        spans.back().end = now += static_cast<uint32_t>(log[at + tracks] - log[at]);
      }
      timeline.tracks[track].complete = event_in(log[at]) == Timestamps::end_event;
    }
    return timeline;
  }

 private:
  static constexpr int64_t track_warps = 4;

  static int64_t event_in(uint64_t word) { return as_integer(word >> 32U); }

  Module legalize(const Target& target, Variant variant) const {
    Function function = specialized_;
    function.variant = variant;
    return LowerAndLegalize(module_of(std::move(function)), target);
  }

  void add_tracks(const Launch& legalized) {
    const auto add = [&](const std::string& role, int64_t first_warp, int64_t threads) {
      const int64_t warps = ceil_div(threads, warp_lanes);
      for (int64_t warp = 0; warp < warps; warp += track_warps)
        blank_.tracks.push_back({role, first_warp + warp, std::min(track_warps, warps - warp)});
    };
    for (const Stmt& stmt : legalized.body) {
      if (const auto* role = stmt.as<Role>()) add(role->warps.name, role->warps.first_warp, role->threads);
    }
    if (blank_.tracks.empty()) add("", 0, integer_of(legalized.threads));
  }

  void instrument(Stmt& launch) {
    const Buffer log = make_tile("timeline", DType::UInt64, Scope::Global, {log_words()});
    List<int64_t> recorders;
    for (const Timeline::Track& track : blank_.tracks) recorders.push_back(track.first_warp * warp_lanes);
    Timestamps timestamps(log, recorders);
    launch = timestamps.add_to(launch, options_.block);
    for (Function* function : {&specialized_, &lowered_}) function->parameters.push_back({log});
    for (const TimedEvent& event : timestamps.events()) {
      blank_.operations.push_back({kind_of(event.kind), event.name, event.where.file != nullptr ? event.where.file : "",
                                   event.where.line, source_line(event.where)});
    }
  }

  static Timeline::Operation::Kind kind_of(TimedKind kind) {
    using Kind = Timeline::Operation::Kind;
    return kind == TimedKind::Wait   ? Kind::Wait
           : kind == TimedKind::Gemm ? Kind::Gemm
           : kind == TimedKind::Copy ? Kind::Copy
                                     : Kind::Compute;
  }

  Function specialized_;
  Function lowered_;
  TimelineOptions options_;
  Timeline blank_;  // with no spans yet
};

}  // namespace tile::detail
