// A layout as an SVG picture, with one cell for each element.
#pragma once

#include <vector>

#include "tile/layout/algebra.hpp"
#include "tile/support/function_ref.hpp"
#include "tile/support/list.hpp"

namespace tile::detail {

/// How many threads a picture shows side by side, and colours as one warp.
inline constexpr int64_t picture_lanes = 32;

/// As XML text. Only ASCII is kept, since a file's name need not be valid UTF-8.
inline std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool shown = c >= ' ' && c <= '~';
    escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string{shown ? c : '?'};
  }
  return escaped;
}

struct PictureCell {
  std::string upper;
  std::string lower;
  int64_t colour;  // an index into the palette, which repeats
};

/// Arranges a tile of any rank in rows. A vector is wrapped, and the axes before the last are stacked.
class TilePicture {
 public:
  /// A larger tile shows its top left corner, since viewers give up on the rest.
  static constexpr int64_t column_limit = 256;
  static constexpr int64_t cell_limit = 65536;

  explicit TilePicture(List<int64_t> shape)
      : shape_(std::move(shape)),
        elements_(product(shape_)),
        pitch_(std::max<int64_t>(1, shape_.size() < 2 ? std::min(elements_, picture_lanes) : shape_.back())),
        columns_(std::min(pitch_, column_limit)),
        rows_(std::min(ceil_div(elements_, pitch_), cell_limit / columns_)) {}

  std::string draw(const std::string& title, std::vector<std::string> captions,
                   FunctionRef<PictureCell(const List<int64_t>&)> cell_at) const {
    if (rows_ * columns_ < elements_)
      captions.push_back(formatted("Only the first {} rows and {} columns are shown.", rows_, columns_));
    const int64_t left = margin + letter_width * std::ssize(row_label(rows_ - 1)) + 6;
    const int64_t top = margin + line_height * (std::ssize(captions) + 2) + 4;
    int64_t width = std::max(left + columns_ * cell_width, margin + (letter_width + 2) * std::ssize(title));
    for (const std::string& caption : captions) width = std::max(width, margin + letter_width * std::ssize(caption));

    std::string svg =
        formatted(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
                  R"(font-family="monospace" font-size="11">{4}<rect width="{0}" height="{1}" fill="#fff"/>{4})"
                  R"(<text x="{2}" y="{2}" dy="11" font-size="14" font-weight="bold">{3}</text>{4})",
                  width + margin, top + rows_ * cell_height + margin, margin, xml_text(title), '\n');
    for (int64_t i = 0; i < std::ssize(captions); ++i)
      svg += text(margin, margin + line_height * (i + 2) - 4, captions[i]) + '\n';
    svg += "<g text-anchor=\"end\" fill=\"#555\">\n";
    for (int64_t row = 0; row < rows_; ++row) svg += text(left - 6, top + row * cell_height + 18, row_label(row));
    svg += "\n</g>\n<g text-anchor=\"middle\" fill=\"#555\">\n";
    for (int64_t column = 0; column < columns_; ++column)
      svg += text(left + column * cell_width + cell_width / 2, top - 5, std::to_string(column));
    svg += "\n</g>\n<g text-anchor=\"middle\" font-size=\"10\">\n";
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t column = 0; column < columns_ && row * pitch_ + column < elements_; ++column)
        svg += cell(left + column * cell_width, top + row * cell_height, cell_at(coordinate(row * pitch_ + column)));
    }
    return svg + "</g>\n</svg>\n";
  }

 private:
  static constexpr int64_t margin = 10;
  static constexpr int64_t letter_width = 7;
  static constexpr int64_t line_height = 17;
  static constexpr int64_t cell_width = 42;
  static constexpr int64_t cell_height = 28;

  static std::string text(int64_t x, int64_t y, const std::string& words) {
    return formatted(R"(<text x="{}" y="{}">{}</text>)", x, y, xml_text(words));
  }

  static std::string cell(int64_t x, int64_t y, const PictureCell& content) {
    constexpr const char* palette[] = {"#a6cee3", "#fdbf6f", "#b2df8a", "#fb9a99",
                                       "#cab2d6", "#f5ee8c", "#8dd3c7", "#d9d9d9"};
    return formatted(R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}"/>{}{}{})", x, y, cell_width - 1,
                     cell_height - 1, palette[floor_mod(content.colour, std::ssize(palette))],
                     text(x + cell_width / 2, y + 12, content.upper), text(x + cell_width / 2, y + 23, content.lower),
                     '\n');
  }

  List<int64_t> coordinate(int64_t element) const {
    List<int64_t> at(shape_.size());
    for (size_t axis = at.size(); axis-- > 0; element /= shape_[axis]) at[axis] = element % shape_[axis];
    return at;
  }

  std::string row_label(int64_t row) const {
    List<int64_t> first = coordinate(row * pitch_);
    if (first.size() > 1) first.pop_back();
    return join(first, ",");
  }

  List<int64_t> shape_;
  int64_t elements_;
  int64_t pitch_;
  int64_t columns_;
  int64_t rows_;
};

inline std::string layout_picture(const std::string& title, const FragmentLayout& layout) {
  std::vector<std::string> captions{to_string(layout), "T is the thread that holds an element, and r its register."};
  if (replicas(layout) > 1)
    captions.push_back(formatted("Each element is in {} threads, of which T is the first.", replicas(layout)));
  return TilePicture(layout.shape).draw(title, captions, [&](const List<int64_t>& at) -> PictureCell {
    const int64_t thread = linear_offset(layout.threads, at);
    // Lanes 4 apart and neighbouring warps both differ in colour, so that the pattern shows from afar.
    return {formatted("T{}", thread), formatted("r{}", linear_offset(layout.registers, at)),
            thread % 4 + 4 * ((thread / 4 + thread / picture_lanes) % 2)};
  });
}

inline std::string layout_picture(const std::string& title, const SharedLayout& layout, const List<int64_t>& shape,
                                  int64_t element_bytes) {
  const std::vector<std::string> captions{
      to_string(layout), "B is an element's bank, counted from the tile's first, and below it is its offset in bytes.",
      "A colour is four neighbouring banks, which one 16-byte access covers."};
  return TilePicture(shape).draw(title, captions, [&](const List<int64_t>& at) -> PictureCell {
    const int64_t byte = swizzled(linear_offset(layout.digits, at) * element_bytes, layout.swizzle_bytes);
    return {formatted("B{}", byte / 4 % 32), std::to_string(byte), byte / 16};
  });
}

}  // namespace tile::detail
