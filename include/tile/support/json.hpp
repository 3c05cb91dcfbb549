// JSON as in RFC 8259, for the small documents that configure a target.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <vector>

#include "tile/support/error.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

struct Json {
  enum class Kind : uint8_t { Scalar, String, Array, Object };

  Kind kind = Kind::Scalar;
  std::string text{};         // a string's value, or the spelling of a number, true, false or null
  std::vector<Json> items{};  // an array's elements, or an object's members in order
  std::string key{};          // if this is a member

  const Json* member(std::string_view name) const {
    const auto found = std::find_if(items.begin(), items.end(), [&](const Json& item) { return item.key == name; });
    return kind == Kind::Object && found != items.end() ? &*found : nullptr;
  }
};

/// What is wrong with a text, and at which byte.
struct SyntaxFault {
  size_t offset;
  std::string cause;
};

/// Reads JSON from the middle of a text. Throws SyntaxFault.
class JsonReader {
 public:
  static constexpr int depth_limit = 32;
  static constexpr size_t size_limit = 65536;

  explicit JsonReader(std::string_view text, size_t offset = 0) : text_(text), at_(offset) {}

  size_t offset() const { return at_; }

  Json read_document() {
    Json document = read_value(1);
    skip_space();
    if (at_ < text_.size()) refuse("expected the end of the text");
    return document;
  }

  std::string read_string() {
    if (!take('"')) refuse("expected a string in double quotes");
    std::string value;
    while (!take('"')) {
      if (at_ == text_.size() || text_[at_] == '\n' || text_[at_] == '\r') refuse("the string has no closing quote");
      if (static_cast<unsigned char>(text_[at_]) < ' ') refuse("a control character must be escaped");
      value += take('\\') ? read_escape() : std::string{text_[at_++]};
    }
    return value;
  }

 private:
  [[noreturn]] void refuse(std::string cause) const { throw SyntaxFault{at_, std::move(cause)}; }

  bool take(char c) {
    const bool found = at_ < text_.size() && text_[at_] == c;
    if (found) ++at_;
    return found;
  }
  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }
  bool take_after_space(char c) {
    skip_space();
    return take(c);
  }

  Json read_value(int depth) {
    skip_space();
    if (depth > depth_limit) refuse(formatted("values are nested more than {} deep", depth_limit));
    if (text_.substr(at_).starts_with('"')) return {Json::Kind::String, read_string()};
    if (take('[')) return read_items(Json::Kind::Array, ']', depth);
    if (take('{')) return read_items(Json::Kind::Object, '}', depth);
    for (const std::string_view word : {"true", "false", "null"}) {
      if (!text_.substr(at_).starts_with(word)) continue;
      at_ += word.size();
      return {Json::Kind::Scalar, std::string(word)};
    }
    return {Json::Kind::Scalar, read_number()};
  }

  Json read_items(Json::Kind kind, char closer, int depth) {
    Json list{kind};
    if (take_after_space(closer)) return list;
    do {
      std::string key = kind == Json::Kind::Object ? read_key(list) : "";
      list.items.push_back(read_value(depth + 1));
      list.items.back().key = std::move(key);
    } while (take_after_space(','));
    if (!take(closer)) refuse(formatted("expected `,` or `{}`", closer));
    return list;
  }

  std::string read_key(const Json& object) {
    skip_space();
    const size_t start = at_;
    std::string key = read_string();
    if (object.member(key) != nullptr) throw SyntaxFault{start, formatted("the key `{}` is repeated", printable(key))};
    if (!take_after_space(':')) refuse("expected `:`");
    return key;
  }

  std::string read_number() {
    const size_t start = at_;
    const auto digits = [&] {
      if (at_ == text_.size() || !is_digit(text_[at_])) refuse(at_ == start ? "expected a value" : "expected a digit");
      while (at_ < text_.size() && is_digit(text_[at_])) ++at_;
    };
    take('-');
    if (!take('0')) digits();
    if (take('.')) digits();
    if (take('e') || take('E')) {
      if (!take('+')) take('-');
      digits();
    }
    return std::string(text_.substr(start, at_ - start));
  }

  std::string read_escape() {
    constexpr std::string_view letters = "\"\\/bfnrt";
    constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; i < letters.size(); ++i) {
      if (take(letters[i])) return {meanings[i]};
    }
    uint32_t code = read_code_unit();
    if (code / 0x800 != 0xd800 / 0x800) return utf8(code);
    const uint32_t low = code < 0xdc00 && take('\\') ? read_code_unit() : 0;
    if (low / 0x400 != 0xdc00 / 0x400) refuse("a surrogate lacks its other half");
    code = 0x10000 + code % 0x400 * 0x400 + low % 0x400;
    return utf8(code);
  }

  uint32_t read_code_unit() {
    if (!take('u')) refuse("unknown escape; write a backslash as \\\\");
    const std::string_view digits = text_.substr(at_, 4);
    uint32_t code = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr - digits.data() != 4)
      refuse("expected four hexadecimal digits");
    at_ += 4;
    return code;
  }

  static std::string utf8(uint32_t code) {
    constexpr uint32_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    const size_t followers = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    std::string bytes(followers + 1, '\0');
    for (size_t i = followers; i > 0; --i, code /= 64) bytes[i] = static_cast<char>(0x80 + code % 64);
    bytes[0] = static_cast<char>(leads[followers] + code);
    return bytes;
  }

  std::string_view text_;
  size_t at_;
};

/// Throws Error with the position of a fault. `subject` says what the text is.
inline Json parse_json(std::string_view text, std::string_view subject) {
  if (text.size() > JsonReader::size_limit)
    fail({}, "{} has {} bytes, and the limit is {}", subject, text.size(), JsonReader::size_limit);
  text = without_byte_order_mark(text);
  try {
    return JsonReader(text).read_document();
  } catch (const SyntaxFault& fault) {
    const TextPosition where = position_in(text, fault.offset);
    fail({}, "malformed JSON in {} at line {}, column {}: {}", subject, where.line, where.column, fault.cause);
  }
}

/// In double quotes, and on one line.
inline std::string json_string(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return '"' + printable(escaped) + '"';
}

}  // namespace tile::detail
