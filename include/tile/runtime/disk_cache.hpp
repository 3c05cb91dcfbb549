// Compilers' outputs, kept between runs. Whatever goes wrong here costs a compilation, and nothing else.
//
// An entry is the file KEY.kernel: a line with the format's version, a line with the SHA-256 of the key and the rest,
// and then each part as a line with its length, followed by its bytes.
#pragma once

#include <algorithm>
#include <charconv>
#include <ctime>
#include <vector>

#include "tile/runtime/cache_folder.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/function_ref.hpp"
#include "tile/support/list.hpp"
#include "tile/support/optional.hpp"
#include "tile/support/sha256.hpp"

namespace tile::detail {

class DiskCache {
 public:
  using Parts = std::vector<std::string>;

  /// What `build` gives, which may depend on nothing but `inputs`.
  static Parts fetch_or_build(const Parts& inputs, FunctionRef<Parts()> build) {
    const uintmax_t limit = size_limit();
    const std::optional<std::filesystem::path> folder = limit > 0 ? cache_folder() : std::nullopt;
    if (!folder) return build();
    const DiskCache cache(*folder, sha256(std::string(format_line) + packed(inputs)));
    if (Optional<Parts> kept = cache.load()) return std::move(*kept);
    Parts built = build();
    cache.store(built, limit);
    return built;
  }

 private:
  static constexpr std::string_view format_line = "tile cache 1\n";
  static constexpr std::string_view suffix = ".kernel";
  static constexpr size_t digits = 64;

  DiskCache(std::filesystem::path folder, std::string key) : folder_(std::move(folder)), key_(std::move(key)) {}

  static uintmax_t size_limit() {
    const std::string text = environment_or("TILE_CACHE_MIB", "256");
    uint32_t mebibytes = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), mebibytes);
    if (error != std::errc() || stop != text.data() + text.size())
      fail({}, "TILE_CACHE_MIB must be a whole number, such as 256, or 0 for no cache");
    return uintmax_t{mebibytes} << 20U;
  }

  static std::string packed(const Parts& parts) {
    std::string bytes;
    for (const std::string& part : parts) bytes.append(std::to_string(part.size())).append("\n").append(part);
    return bytes;
  }

  static Optional<Parts> unpacked(std::string_view bytes) {
    Parts parts;
    while (!bytes.empty()) {
      size_t size = 0;
      const auto length = static_cast<size_t>(std::from_chars(bytes.begin(), bytes.end(), size).ptr - bytes.begin());
      if (length >= bytes.size() || size >= bytes.size() - length) return std::nullopt;
      parts.emplace_back(bytes.substr(length + 1, size));
      bytes.remove_prefix(length + 1 + size);
    }
    return parts;
  }

  std::string path() const { return (folder_ / key_).string().append(suffix); }
  std::string heading(std::string_view body) const {
    return std::string(format_line) + sha256(std::string(key_).append(body)) + '\n';
  }

  /// The open file is what is checked, so nobody can put another in its place meanwhile.
  Optional<Parts> load() const try {
    const OpenFile file(path(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    struct stat status {};
    if (!file.is_open() || fstat(file.descriptor(), &status) != 0 || !S_ISREG(status.st_mode) || !is_private(status))
      return std::nullopt;
    const std::string entry = file.contents();
    const std::string_view body =
        std::string_view(entry).substr(std::min(entry.size(), format_line.size() + digits + 1));
    if (!entry.starts_with(heading(body))) return std::nullopt;
    futimens(file.descriptor(), nullptr);
    return unpacked(body);
  } catch (const Error&) {
    return std::nullopt;
  }

  void store(const Parts& parts, uintmax_t limit) const {
    const std::string body = packed(parts);
    const std::string entry = heading(body) + body;
    if (entry.size() > limit) return;
    std::string draft = path() + "-XXXXXX";
    const int descriptor = mkostemp(draft.data(), O_CLOEXEC);
    if (descriptor < 0) return;
    const bool written = write_all(descriptor, entry);
    if (close(descriptor) != 0 || !written || std::rename(draft.c_str(), path().c_str()) != 0) unlink(draft.c_str());
    shrink_to(limit);
  }

  /// Removes the entries that were used longest ago, and the drafts of writers that died. Other files are not ours.
  void shrink_to(uintmax_t limit) const {
    struct Entry {
      std::pair<time_t, int64_t> used;
      uintmax_t bytes;
      std::string path;
    };
    constexpr time_t hour = 3600;
    List<Entry> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator file(folder_, error), end; !error && file != end; file.increment(error)) {
      const std::string name = file->path().filename();
      struct stat status {};
      if (name.find_first_not_of("0123456789abcdef") != digits || !name.substr(digits).starts_with(suffix) ||
          lstat(file->path().c_str(), &status) != 0)
        continue;
      if (name.size() == digits + suffix.size()) {
        entries.push_back(
            {{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, static_cast<uintmax_t>(status.st_size), file->path()});
      } else if (name[digits + suffix.size()] == '-' && status.st_mtime < std::time(nullptr) - hour) {
        unlink(file->path().c_str());
      }
    }
    sort_stably(entries, [](const Entry& a, const Entry& b) { return a.used > b.used; });
    uintmax_t total = 0;
    for (const Entry& entry : entries) {
      total += entry.bytes;
      if (total > limit) unlink(entry.path.c_str());
    }
  }

  std::filesystem::path folder_;
  std::string key_;
};

/// Whether a compiler's output may depend on more than this text, such as on a user's header or on the processor.
inline bool depends_on_more_than(std::string_view source, const std::vector<std::string>& users_options) {
  const auto reaches_out = [](const std::string& option) {
    return !option.starts_with('-') || option.starts_with("-I") || option.starts_with("-L") ||
           option.find('/') != std::string::npos || option.find("include") != std::string::npos ||
           option.find("native") != std::string::npos;
  };
  return source.find("include \"") != std::string_view::npos || source.find("include </") != std::string_view::npos ||
         any_of(users_options, reaches_out);
}

}  // namespace tile::detail
