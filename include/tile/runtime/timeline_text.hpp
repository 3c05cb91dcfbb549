// A timeline as a trace and as a table, and the names and totals that its picture uses too.
#pragma once

#include "tile/runtime/timeline_data.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/json.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

inline std::string track_name(const Timeline::Track& track) {
  const std::string warps = track.warps == 1
                                ? formatted("warp {}", track.first_warp)
                                : formatted("warps {}-{}", track.first_warp, track.first_warp + track.warps - 1);
  return formatted("{}{}{}{}", track.role, track.role.empty() ? "" : ", ", warps, track.complete ? "" : " (cut short)");
}

/// As the report names operations.
inline std::string operation_name(const Timeline::Operation& operation) {
  return formatted("{}@{}", operation.name, operation.line);
}

/// A wait's line is only where lowering put it, so its text would mislead.
inline std::string operation_source(const Timeline::Operation& operation) {
  return operation.kind == Timeline::Operation::Kind::Wait ? "" : operation.source;
}

struct OperationTotal {
  size_t operation;
  int64_t count = 0;
  int64_t cycles = 0;
};

/// Adds the spans to `totals`, which keep the order in which operations first appear.
inline void add_totals(const std::vector<Timeline::Span>& spans, List<OperationTotal>& totals) {
  for (const Timeline::Span& span : spans) {
    auto* total = find_if(totals, [&](const OperationTotal& one) { return one.operation == span.operation; });
    if (total == totals.end()) total = &totals.emplace_back(OperationTotal{span.operation});
    ++total->count;
    total->cycles += span.end - span.start;
  }
}

inline std::string timeline_title(const Timeline& timeline) {
  return formatted("{}, block {}", timeline.device_function, timeline.block);
}

/// JSON must be valid UTF-8, which names of files and lines of source need not be.
inline std::string ascii_json_string(std::string text) {
  for (char& c : text) c = static_cast<unsigned char>(c) < 0x80 ? c : '?';
  return json_string(text);
}

inline std::string timeline_json(const Timeline& timeline) {
  constexpr const char* categories[] = {"compute", "gemm", "copy", "wait"};
  const auto microseconds = [](int64_t cycles) { return formatted("{}.{:03}", cycles / 1000, cycles % 1000); };
  std::string json = formatted(
      R"({{"displayTimeUnit": "ns", "traceEvents": [{}{{"ph": "M", "pid": 1, "name": "process_name", "args": {{"name": {}}}}})",
      '\n', ascii_json_string(timeline_title(timeline) + " (1 ns is 1 cycle)"));
  for (size_t i = 0; i < timeline.tracks.size(); ++i) {
    // Perfetto takes the thread whose number is the process's for its main one.
    const std::string head = formatted(",\n{{\"pid\": 1, \"tid\": {}", i + 2);
    json += formatted(R"({}, "ph": "M", "name": "thread_name", "args": {{"name": {}}}}})", head,
                      ascii_json_string(track_name(timeline.tracks[i])));
    for (const Timeline::Span& span : timeline.tracks[i].spans) {
      const Timeline::Operation& operation = timeline.operations.at(span.operation);
      json += formatted(
          R"({}, "ph": "X", "ts": {}, "dur": {}, "cat": "{}", "name": {}, "args": {{"line": {}, "source": {}}}}})",
          head, microseconds(span.start), microseconds(span.end - span.start),
          categories[static_cast<size_t>(operation.kind)], ascii_json_string(operation_name(operation)),
          ascii_json_string(formatted("{}:{}", operation.file, operation.line)),
          ascii_json_string(operation_source(operation)));
    }
  }
  return json + "\n]}\n";
}

inline std::string timeline_summary(const Timeline& timeline) {
  std::string text = printable(timeline_title(timeline)) + "\n";
  for (const Timeline::Track& track : timeline.tracks) {
    const int64_t cycles = track.spans.empty() ? 0 : track.spans.back().end - track.spans.front().start;
    text += formatted("\n{}: {} cycles\n  {:>6} {:>7} {:>9}  operation\n", printable(track_name(track)), cycles,
                      "share", "count", "mean");
    List<OperationTotal> totals;
    add_totals(track.spans, totals);
    for (const OperationTotal& total : totals) {
      const Timeline::Operation& operation = timeline.operations.at(total.operation);
      const std::string source = operation_source(operation);
      const std::string name = operation_name(operation);
      text += formatted("  {:>5.1f}% {:>7} {:>9}  {}\n",
                        100.0 * static_cast<double>(total.cycles) / static_cast<double>(std::max<int64_t>(cycles, 1)),
                        total.count, total.cycles / total.count,
                        printable(source.empty() ? name : formatted("{:<14} {}", name, source)));
    }
  }
  return text;
}

}  // namespace tile::detail
