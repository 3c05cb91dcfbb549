// The file of autotune()'s winners: a line with the format's version, and then a JSON object on each line.
#pragma once

#include <sys/file.h>
#include <optional>

#include "tile/support/algorithms.hpp"
#include "tile/support/files.hpp"
#include "tile/support/function_ref.hpp"
#include "tile/support/json.hpp"

namespace tile::detail {

struct TuningKey {
  std::string kernel;
  std::string digest;  // of the kernel's text, the target, the fixed constants and the space
  std::string shapes;
  std::string device;
};

class TuningRecords {
 public:
  static constexpr std::string_view heading = "tile tuning 1";

  /// Throws Error, and leaves the file alone, if it is of another kind or a later version.
  explicit TuningRecords(std::filesystem::path path) : path_(std::move(path)) {
    std::error_code unknown;
    if (!std::filesystem::exists(path_, unknown)) return;
    text_ = without_byte_order_mark(read_file(path_));
    const List<std::string_view> lines = split_text(text_, "\r\n");
    const auto* first = find_if(lines, [](std::string_view line) { return !is_blank(line); });
    if (first != lines.end() && join(split_text(*first, " \t"), " ") != heading) {
      fail({}, "{} starts with `{}`, but this version of tile reads `{}`. Give TuningSpace other records",
           path_.string(), printable(first->substr(0, 40)), heading);
    }
  }

  /// Shows the shapes and the winner of each record. A line that was cut short, or is not understood, is passed over.
  void for_each(const std::string& digest, const std::string& device,
                FunctionRef<void(const std::string&, const std::string&)> visit) const {
    for (const std::string_view line : split_text(text_, "\r\n")) {
      if (line.find(digest) == std::string_view::npos) continue;
      try {
        const Json record = JsonReader(line).read_document();
        const auto has = [&](const char* name, const std::string& value) {
          return record.member(name) != nullptr && record.member(name)->text == value;
        };
        if (has("digest", digest) && has("device", device) && record.member("shapes") != nullptr &&
            record.member("winner") != nullptr)
          visit(record.member("shapes")->text, record.member("winner")->text);
      } catch (const SyntaxFault&) {
        continue;
      }
    }
  }

  /// The last winner for the key.
  std::optional<std::string> find(const TuningKey& key) const {
    std::optional<std::string> found;
    for_each(key.digest, key.device, [&](const std::string& shapes, const std::string& winner) {
      if (shapes == key.shapes) found = winner;
    });
    return found;
  }

  /// Appends under a lock, so processes may share the file.
  void add(const TuningKey& key, const std::string& winner, double seconds) const {
    OpenFile file(path_, O_RDWR | O_CREAT | O_APPEND);
    if (!file.is_open()) fail({}, "cannot write {}: {}", path_.string(), std::strerror(errno));
    flock(file.descriptor(), LOCK_EX);
    const std::string before = file.contents(path_.string());
    const bool is_new = is_blank(without_byte_order_mark(before));
    const std::string start = is_new ? std::string(heading) + "\n" : before.ends_with('\n') ? "" : "\n";
    const std::string line =
        formatted(R"({{"kernel": {}, "digest": "{}", "shapes": {}, "device": {}, "winner": {}, "seconds": {:.4g}}})",
                  json_string(key.kernel), key.digest, json_string(key.shapes), json_string(key.device),
                  json_string(winner), seconds);
    if (!write_all(file.descriptor(), start + line + "\n") || !file.close())
      fail({}, "cannot write {}: {}", path_.string(), std::strerror(errno));
  }

 private:
  static bool is_blank(std::string_view text) { return all_of(text, is_space); }

  std::filesystem::path path_;
  std::string text_;
};

}  // namespace tile::detail
