// The compile report: the passes' notes, and what can be read from the lowered IR.
#pragma once

#include <map>

#include "tile/analysis/warp_accesses.hpp"
#include "tile/backend/print/kernel_file.hpp"
#include "tile/engine/laid_out_tiles.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/layout/standard.hpp"
#include "tile/passes/pack_memory.hpp"

namespace tile::detail {

using ReportLines = std::vector<std::string>;

/// Facts about lines of the user's source, in the order of the lines.
template <class Facts>
using FactsByLine = std::map<std::pair<std::string, int>, Facts>;

inline std::pair<std::string, int> line_key(SourceLocation where) {
  return {where.file != nullptr ? where.file : "", where.line};
}

template <class Facts, class Describe>
ReportLines describe_lines(const FactsByLine<Facts>& lines, const Describe& describe) {
  ReportLines described;
  for (const auto& [line, facts] : lines) {
    const SourceLocation where{line.first.empty() ? nullptr : line.first.c_str(), line.second};
    described.push_back(located(where, join(facts, ", ", describe)));
  }
  return described;
}

inline ReportLines report_notes(const Function& function) {
  ReportLines lines;
  for (const Note& note : function.report) lines.push_back(located(note.location, note.text));
  return lines;
}

inline std::string describe_layout(const Allocate& tile) {
  if (!tile.fragment) return formatted("shared {}, {}", type_and_shape(tile.buffer), to_string(*tile.shared));
  const FragmentLayout& layout = *tile.fragment;
  return formatted("fragment {}, {} per thread{}{}, {}", type_and_shape(tile.buffer), span(layout.registers),
                   replicas(layout) > 1 ? formatted(", each element in {} threads", replicas(layout)) : "",
                   is_padded(layout) ? ", padded" : "", to_string(layout));
}

inline ReportLines report_layouts(const Module& module) {
  ReportLines lines;
  for (const NamedTile& named : laid_out_tiles(module))
    lines.push_back(located(named.location, formatted("`{}` is a {}", named.name, describe_layout(named.tile))));
  return lines;
}

/// Whatever is not plain C. An unrolled loop counts as often as it is unrolled, and any other once.
inline void count_instructions(const Block& block, int64_t copies,
                               FactsByLine<std::map<std::string, int64_t>>& counts) {
  for (const Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    int64_t inner_copies = copies;
    if (loop != nullptr && loop->kind == LoopKind::Unrolled && is_literal(loop->extent) &&
        __builtin_mul_overflow(copies, integer_of(loop->extent), &inner_copies))
      inner_copies = copies;
    for_blocks(stmt, [&](const Block& inner) { count_instructions(inner, inner_copies, counts); });
    const bool plain = has_blocks(stmt) || stmt.is<Let>() || stmt.is<Allocate>() || stmt.is<Store>() ||
                       stmt.is<Move>() || stmt.is<BreakLoop>() || stmt.is<ExitBlock>();
    if (!plain) counts[line_key(stmt.location())][stmt.keyword()] += copies;
  }
}

inline ReportLines report_instructions(const Function& function) {
  FactsByLine<std::map<std::string, int64_t>> counts;
  count_instructions(function.body, 1, counts);
  return describe_lines(counts, [](const auto& count) { return formatted("{} x {}", count.second, count.first); });
}

inline bool is_placed(const Allocate& tile) { return tile.offset >= 0; }

/// How many bytes each thread's loads and stores of memory move at a time.
inline ReportLines report_vector_widths(const Function& function) {
  FactsByLine<Set<std::string>> widths;

  Names names;  // as in the map of memory
  named_tiles(function.body, names, is_placed);
  walk(function.body, [&](const Stmt& stmt) {
    const auto add = [&](const char* verb, const Buffer& buffer, int64_t count) {
      if (buffer->scope == Scope::Local) return;
      widths[line_key(stmt.location())].insert(
          formatted("{} `{}` by {} bytes", verb, names.of(buffer.get(), buffer->name), count * bytes_of(buffer->type)));
    };
    const auto add_move = [&](const auto* move) {
      if (move == nullptr) return;
      add("loads", move->source.buffer, move->count);
      add("stores", move->target.buffer, move->count);
    };
    add_move(stmt.as<Move>());
    add_move(stmt.as<AsyncMove>());
    if (const auto* store = stmt.as<Store>()) add("stores", store->target.buffer, store->value->lanes);
    for_own_exprs(stmt, [&](const Expr& root) {
      walk(root, [&](const Expr& value) {
        if (value->op == Op::Load) add("loads", value->buffer, value->lanes);
      });
    });
  });
  return describe_lines(widths, [](const std::string& width) { return width; });
}

/// The accesses of a warp that meet in banks, or use little of the sectors that they touch.
inline ReportLines report_slow_accesses(const Function& function) {
  constexpr int64_t poor_use = 25;
  FactsByLine<Set<std::string>> faults;
  Names names;  // as in the map of memory
  named_tiles(function.body, names, is_placed);
  for (const Stmt& stmt : function.body) {
    const auto add = [&](const WarpAccess& access, const std::string& how) {
      faults[line_key(access.where)].insert(formatted("{} `{}` {}", access.stores ? "stores" : "loads",
                                                      names.of(access.buffer.get(), access.buffer->name), how));
    };
    for (const WarpAccess& access : WarpSampler::accesses(*stmt.as<Launch>(), Scope::Shared, warp_lanes)) {
      if (const int64_t ways = bank_cost(access, row_major_layout(integers_of(access.buffer->shape))).ways; ways > 1)
        add(access, formatted("with {}-way bank conflicts", ways));
    }
    for (const WarpAccess& access : WarpSampler::accesses(*stmt.as<Launch>(), Scope::Global, warp_lanes)) {
      if (const int64_t use = sector_use(access); use <= poor_use)
        add(access, formatted("using {}% of each sector, since neighbouring threads go far apart", use));
    }
  }
  return describe_lines(faults, [](const std::string& fault) { return fault; });
}

inline ReportLines report_memory(const Function& function, const TileMemory& memory) {
  ReportLines lines;
  Names names;
  for (size_t number = 0; number < function.body.size(); ++number) {
    const Launch& launch = *function.body[number].as<Launch>();
    List<NamedTile> tiles = named_tiles(launch.body, names, is_placed);
    if (tiles.empty()) continue;

    lines.push_back(formatted("{} uses {} bytes{}", entry_name(function, number), launch.memory_bytes,
                              memory.limit ? formatted(" of {}", *memory.limit) : " per thread"));
    sort_stably(tiles, [](const NamedTile& a, const NamedTile& b) { return a.tile.offset < b.tile.offset; });
    const auto end_of = [](const NamedTile& named) { return named.tile.offset + byte_count(named.tile); };
    for (const NamedTile& named : tiles) {
      std::vector<std::string> sharers;
      for (const NamedTile& other : tiles) {
        if (&other != &named && other.tile.offset < end_of(named) && named.tile.offset < end_of(other))
          sharers.push_back("`" + other.name + "`");
      }
      lines.push_back(formatted("  {:>6} to {:>6}  `{}` from {}{}", named.tile.offset, end_of(named), named.name,
                                to_string(named.location),
                                sharers.empty() ? "" : ", in turn with " + join(sharers, ", ")));
    }
  }
  return lines;
}

inline std::string compile_report(const Module& module) {
  const Function& function = ir_of(module);
  if (function.stage < Stage::Legalized)
    fail({}, "only a lowered module has a report. Call lower(module, target) first");
  std::string text = formatted("{} for {}\n", to_identifier(function.name), function.target.value().str());
  const auto section = [&](const char* title, const ReportLines& lines) {
    if (!lines.empty()) text += formatted("\n{}\n  {}\n", title, join(lines, "\n  ", printable));
  };
  section("Choices and fallbacks", report_notes(function));
  section("Layouts", report_layouts(module));
  section("Instructions", report_instructions(function));
  section("Vector widths", report_vector_widths(function));
  const Capabilities capabilities = capabilities_for(function);
  if (capabilities.has_layouts && function.stage == Stage::Optimized)
    section("Slow accesses", report_slow_accesses(function));
  const TileMemory& memory = capabilities.memory;
  section(memory.title, report_memory(function, memory));
  return text;
}

}  // namespace tile::detail
