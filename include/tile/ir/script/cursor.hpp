// A place in a script, and its smallest pieces. Faults are thrown as SyntaxFault.
#pragma once

#include <span>

#include "tile/support/json.hpp"
#include "tile/support/list.hpp"
#include "tile/support/numbers.hpp"

namespace tile::detail {

class ScriptCursor {
 public:
  /// `file` names the script in the locations of its statements, and must outlive them.
  ScriptCursor(std::string_view text, const char* file) : text_(text), file_(file) {
    for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1))
      line_ends_.push_back(at);
  }

  /// Where the next piece starts, after spaces and comments.
  size_t start() const {
    size_t at = at_;
    for (;; at = std::min(text_.find('\n', at), text_.size())) {
      while (at < text_.size() && is_space(text_[at])) ++at;
      if (!text_.substr(at).starts_with("//")) return at;
    }
  }
  size_t offset() const { return at_; }
  void go_to(size_t offset) { at_ = offset; }
  bool at_end() const { return start() == text_.size(); }
  SourceLocation location() const { return {file_, line_of(start())}; }

  template <class... Args>
  [[noreturn]] static void refuse_at(size_t offset, Pattern<Args...> cause, const Args&... args) {
    throw SyntaxFault{offset, formatted_list(cause, {format_argument(args)...})};
  }
  [[noreturn]] void expected(std::string_view what) const {
    const std::string_view found = !next_word().empty() ? next_word() : text_.substr(start(), 1);
    if (found.empty()) refuse_at(start(), "expected {}, but the script ends", what);
    const bool is_ascii = static_cast<unsigned char>(found[0]) < 0x80;
    refuse_at(start(), "expected {}, but found {}", what,
              is_ascii ? "`" + printable(found.substr(0, 40)) + "`"
                       : "a character that is not ASCII. Only strings and comments may hold one, "
                         "so retype it, even if it looks like a space");
  }

  std::string_view rest() const { return text_.substr(start()); }
  bool sees(std::string_view symbol) const { return rest().starts_with(symbol); }
  /// With no space before it.
  bool touches(char c) const { return at_ < text_.size() && text_[at_] == c; }
  bool sees_number() const {
    const std::string_view digits = rest().substr(sees("-") ? 1 : 0);
    return !digits.empty() && is_digit(digits[0]);
  }
  bool take(std::string_view symbol) { return sees(symbol) && skip(symbol.size()); }
  void expect(std::string_view symbol) {
    if (!take(symbol)) expected(formatted("`{}`", symbol));
  }
  /// A statement ends at the end of its line, or of its block.
  void expect_line_end() const {
    if (!at_end() && !sees("}") && line_of(start()) == line_of(at_)) expected("the end of the line");
  }

  std::string_view next_word() const {
    const size_t first = start();
    size_t end = first;
    while (end < text_.size() && is_identifier_char(text_[end])) ++end;
    return text_.substr(first, end - first);
  }
  bool take_word(std::string_view word) { return next_word() == word && skip(word.size()); }
  void expect_word(std::string_view word) {
    if (!take_word(word)) expected(formatted("`{}`", word));
  }
  /// The word, but only if `symbol` comes next. That is left to be read.
  bool take_word_before(std::string_view word, std::string_view symbol) {
    const size_t before = at_;
    if (take_word(word) && sees(symbol)) return true;
    at_ = before;
    return false;
  }
  std::string_view name() {
    const std::string_view word = next_word();
    if (word.empty() || is_digit(word[0])) expected("a name");
    skip(word.size());
    return word;
  }
  size_t one_of(std::span<const char* const> words) {
    for (size_t i = 0; i < words.size(); ++i) {
      if (take_word(words[i])) return i;
    }
    expected("one of " + join(words, ", "));
  }
  bool truth() {
    constexpr const char* words[] = {"false", "true"};
    return one_of(words) == 1;
  }

  /// `base` is for an integer.
  template <class Number, std::same_as<int>... Base>
  Number number(Base... base) {
    Number value{};
    const auto [end, error] = read_number(text_.data() + start(), text_.data() + text_.size(), value, base...);
    if (error == std::errc::result_out_of_range) refuse_at(start(), "this number is out of its type's range");
    if (error != std::errc()) expected(std::is_integral_v<Number> ? "an integer" : "a number");
    at_ = static_cast<size_t>(end - text_.data());
    return value;
  }
  int64_t integer(int64_t lowest = INT64_MIN, int64_t highest = INT64_MAX) {
    const size_t first = start();
    const auto value = number<int64_t>();
    if (value < lowest || value > highest) refuse_at(first, "this number must be from {} to {}", lowest, highest);
    return value;
  }
  std::string string() {
    JsonReader reader(text_, start());
    std::string value = reader.read_string();
    at_ = reader.offset();
    return value;
  }

  /// Calls `read_item` for each item between the two `brackets`.
  template <std::invocable ReadItem>
  void list(std::string_view brackets, const ReadItem& read_item) {
    expect(brackets.substr(0, 1));
    if (take(brackets.substr(1))) return;
    do read_item();
    while (take(","));
    if (!take(brackets.substr(1))) expected(formatted("`,` or `{}`", brackets[1]));
  }

  /// Up to the comma or bracket that ends an item of a list.
  void skip_item() {
    for (size_t depth = 0; depth > 0 || !(sees(",") || sees(")") || sees("]"));) {
      if (at_end() || sees("{") || sees("}")) expected("`)`");
      if (sees("(") || sees("[")) ++depth;
      if (sees(")") || sees("]")) --depth;
      sees("\"") ? (void)string() : (void)skip(1);
    }
  }

 private:
  bool skip(size_t bytes) {
    at_ = start() + bytes;
    return true;
  }
  int line_of(size_t offset) const {
    return 1 + static_cast<int>(std::lower_bound(line_ends_.begin(), line_ends_.end(), offset) - line_ends_.begin());
  }

  std::string_view text_;
  const char* file_;
  List<size_t> line_ends_;
  size_t at_ = 0;
};

}  // namespace tile::detail
