// A timeline as an SVG picture: the whole run, a stretch of it enlarged, and a key to that stretch's operations.
#pragma once

#include "tile/layout/picture.hpp"
#include "tile/runtime/timeline_text.hpp"

namespace tile::detail {

class TimelinePicture {
 public:
  explicit TimelinePicture(const Timeline& timeline) : timeline_(timeline) {
    for (const Timeline::Track& track : timeline.tracks) {
      if (!track.spans.empty()) whole_.to = std::max(whole_.to, track.spans.back().end);
      left_ = std::max(left_, margin + letter_width * std::ssize(track_name(track)) + 8);
    }
  }

  std::string draw(int64_t from, int64_t to) {
    if (from < 0 || from >= whole_.to || (to != 0 && to <= from)) {
      fail({}, "the picture cannot show the cycles from {} to {}. Choose a stretch between 0 and {}", from, to,
           whole_.to);
    }
    const Stretch shown = from == 0 && to == 0 ? middle_iterations() : Stretch{from, to == 0 ? whole_.to : to};
    text(margin, y_ += 14, timeline_title(timeline_), R"( font-size="14" font-weight="bold")");
    if (shown.from > 0 || shown.to < whole_.to) {
      text(margin, y_ += 24, formatted("All {} cycles", whole_.to));
      const int64_t top = y_ + 6;
      draw_tracks(whole_, thin_track);
      body_ += formatted(R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="{}" fill="none" stroke="#000"/>{})",
                         x_of(whole_, shown.from), top, x_of(whole_, shown.to) - x_of(whole_, shown.from),
                         std::ssize(timeline_.tracks) * (thin_track + gap), '\n');
    }
    text(margin, y_ += 24, formatted("Cycles {} to {}", shown.from, shown.to));
    draw_tracks(shown, thick_track);
    draw_key(shown);
    return formatted(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
                     R"(font-family="monospace" font-size="11">{3}<rect width="{0}" height="{1}" fill="#fff"/>{3})"
                     R"({2}</svg>{3})",
                     left_ + plot_width + 3 * margin, y_ + margin, body_, '\n');
  }

 private:
  struct Stretch {
    int64_t from = 0;
    int64_t to = 1;
  };
  using Spans = std::vector<Timeline::Span>;

  static constexpr int64_t margin = 10;
  static constexpr int64_t letter_width = 7;
  static constexpr int64_t line_height = 15;
  static constexpr int64_t plot_width = 900;
  static constexpr int64_t thin_track = 14;
  static constexpr int64_t thick_track = 30;
  static constexpr int64_t gap = 4;

  /// Between four starts of the operation that takes longest in all, among those that repeat in the busiest track.
  Stretch middle_iterations() const {
    constexpr int64_t iterations = 3;
    const Spans* busiest = nullptr;
    for (const Timeline::Track& track : timeline_.tracks)
      busiest = busiest == nullptr || track.spans.size() > busiest->size() ? &track.spans : busiest;
    List<OperationTotal> totals;
    if (busiest != nullptr) add_totals(*busiest, totals);
    totals.erase_if([](const OperationTotal& total) { return total.count <= iterations + 1; });
    if (totals.empty()) return whole_;
    sort_stably(totals, [](const OperationTotal& a, const OperationTotal& b) { return a.cycles > b.cycles; });
    List<int64_t> starts;
    for (const Timeline::Span& span : *busiest) {
      if (span.operation == totals[0].operation) starts.push_back(span.start);
    }
    const size_t first = (starts.size() - iterations) / 2;
    return {starts[first], std::max(starts[first + iterations], starts[first] + 1)};
  }

  double x_of(Stretch stretch, int64_t cycle) const {
    const int64_t offset = std::clamp(cycle, stretch.from, stretch.to) - stretch.from;
    return static_cast<double>(left_) +
           static_cast<double>(offset) * plot_width / static_cast<double>(stretch.to - stretch.from);
  }

  const char* colour_of(size_t operation) const {
    constexpr const char* colours[] = {"#f5c26b", "#7db4e8", "#8fd1a4", "#e2e2e2"};
    return colours[static_cast<size_t>(timeline_.operations.at(operation).kind)];
  }

  static Spans within(const Spans& spans, Stretch stretch) {
    Spans seen = spans;
    std::erase_if(seen,
                  [&](const Timeline::Span& span) { return span.end <= stretch.from || span.start >= stretch.to; });
    return seen;
  }

  /// A span for each run of pixel columns whose middles have the same colour.
  Spans coarsened(const Spans& spans, Stretch stretch) const {
    Spans coarse;
    const auto cycle_at = [&](int64_t halves) {
      return stretch.from + (stretch.to - stretch.from) * halves / (2 * plot_width);
    };
    auto span = spans.begin();
    for (int64_t column = 0; column < plot_width; ++column) {
      const int64_t middle = cycle_at(2 * column + 1);
      while (span != spans.end() && span->end <= middle) ++span;
      if (span == spans.end() || span->start > middle) continue;
      if (coarse.empty() || colour_of(coarse.back().operation) != colour_of(span->operation))
        coarse.push_back({span->operation, cycle_at(2 * column), 0});
      coarse.back().end = cycle_at(2 * column + 2);
    }
    return coarse;
  }

  void text(int64_t x, int64_t y, const std::string& words, const char* style = "") {
    body_ += formatted("<text x=\"{}\" y=\"{}\"{}>{}</text>\n", x, y, style, xml_text(words));
  }

  void draw_span(const Timeline::Span& span, Stretch stretch, int64_t height, bool named) {
    const double x = x_of(stretch, span.start);
    const double width = x_of(stretch, span.end) - x;
    body_ += formatted(R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="{}" fill="{}")", x, y_, width, height,
                       colour_of(span.operation));
    if (!named) return void(body_ += "/>\n");
    const Timeline::Operation& operation = timeline_.operations[span.operation];
    body_ += formatted(R"( stroke="#fff" stroke-width="0.7"><title>{}: {} cycles</title></rect>{})",
                       xml_text(operation_name(operation)), span.end - span.start, '\n');
    // A wait is known by its name's last words, and other operations by their lines.
    const bool waits = operation.kind == Timeline::Operation::Kind::Wait;
    const std::string brief =
        waits ? operation.name.substr(operation.name.rfind(' ') + 1) : std::to_string(operation.line);
    for (const std::string& label : {waits ? operation.name : operation_name(operation), brief}) {
      if (static_cast<double>(letter_width * std::ssize(label)) > width) continue;
      return text(std::llround(x + width / 2), y_ + height / 2 + 4, label, R"( text-anchor="middle")");
    }
  }

  void draw_tracks(Stretch stretch, int64_t height) {
    y_ += 8;
    for (const Timeline::Track& track : timeline_.tracks) {
      text(margin, y_ + height / 2 + 4, track_name(track));
      const Spans spans = within(track.spans, stretch);
      const bool named = height == thick_track && std::ssize(spans) <= plot_width;
      for (const Timeline::Span& span : named ? spans : coarsened(spans, stretch))
        draw_span(span, stretch, height, named);
      y_ += height + gap;
    }
    draw_axis(stretch);
  }

  /// With ticks at multiples of 1, 2 or 5 times a power of ten.
  void draw_axis(Stretch stretch) {
    constexpr int64_t most_ticks = 10;
    int64_t step = 1;
    for (int round = 0; step * most_ticks < stretch.to - stretch.from; ++round)
      step = round % 3 == 1 ? step / 2 * 5 : step * 2;
    for (int64_t cycle = round_up(stretch.from, step); cycle <= stretch.to; cycle += step) {
      const int64_t x = std::llround(x_of(stretch, cycle));
      body_ += formatted(R"(<path d="M{} {}v4" stroke="#666"/>)", x, y_);
      text(x, y_ + line_height, std::to_string(cycle), R"( text-anchor="middle" fill="#666")");
    }
    y_ += line_height;
  }

  void draw_key(Stretch stretch) {
    List<OperationTotal> totals;
    for (const Timeline::Track& track : timeline_.tracks) add_totals(within(track.spans, stretch), totals);
    const auto place = [&](const OperationTotal& total) {
      const Timeline::Operation& operation = timeline_.operations[total.operation];
      return std::pair{operation.kind == Timeline::Operation::Kind::Wait, operation.line};
    };
    sort_stably(totals, [&](const OperationTotal& a, const OperationTotal& b) { return place(a) < place(b); });
    constexpr int64_t mean_x = 280;
    constexpr size_t longest_source = 100;
    text(mean_x, y_ += 24, "mean cycles", R"( text-anchor="end" fill="#666")");
    for (const OperationTotal& total : totals) {
      const Timeline::Operation& operation = timeline_.operations[total.operation];
      y_ += line_height;
      body_ += formatted(R"(<rect x="{}" y="{}" width="11" height="11" fill="{}"/>)", margin, y_ - 10,
                         colour_of(total.operation));
      text(margin + 17, y_, operation_name(operation));
      text(mean_x, y_, std::to_string(total.cycles / total.count), R"( text-anchor="end")");
      if (const std::string source = operation_source(operation); !source.empty())
        text(mean_x + 16, y_, source.size() > longest_source ? source.substr(0, longest_source) + "..." : source);
    }
  }

  const Timeline& timeline_;
  Stretch whole_;
  int64_t left_ = 0;
  int64_t y_ = margin;
  std::string body_;
};

}  // namespace tile::detail
