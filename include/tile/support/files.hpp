// Reading and writing whole files, atomic replacement, temporary folders and environment variables.
#pragma once

#include <fcntl.h>
#include <ftw.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "tile/support/error.hpp"

namespace tile::detail {

/// An open file, which programs started later do not inherit.
class OpenFile {
 public:
  /// Check is_open(); errno has the cause of a failure.
  OpenFile(const std::filesystem::path& path, int flags) : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  /// A file with no name, which lasts until the last process closes it.
  OpenFile() : descriptor_(memfd_create("tile", MFD_CLOEXEC)) {
    // Were a standard stream closed, this would take its number and be mistaken for it.
    if (is_open() && descriptor_ <= STDERR_FILENO)
      ::close(std::exchange(descriptor_, fcntl(descriptor_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
    if (!is_open()) fail({}, "cannot make a temporary file: {}", std::strerror(errno));
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (is_open()) close();
  }

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  /// Some file systems report a failed write only here.
  bool close() { return ::close(std::exchange(descriptor_, -1)) == 0; }

  /// From the start, if the file has one. `name` is for the error.
  std::string contents(const std::string& name = "a temporary file") const {
    lseek(descriptor_, 0, SEEK_SET);
    std::string text;
    char piece[16384];
    for (ssize_t count = 0; (count = read(descriptor_, piece, sizeof piece)) != 0;) {
      if (count > 0) text.append(piece, static_cast<size_t>(count));
      if (count < 0 && errno != EINTR) fail({}, "cannot read {}: {}", name, std::strerror(errno));
    }
    return text;
  }

 private:
  int descriptor_;
};

/// False, with the cause in errno, unless every byte was written.
inline bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) text.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

inline std::string read_file(const std::filesystem::path& path) {
  const OpenFile file(path, O_RDONLY);
  if (!file.is_open()) fail({}, "cannot read {}: {}", path.string(), std::strerror(errno));
  return file.contents(path.string());
}

inline void write_file(const std::filesystem::path& path, std::string_view text, int flags = O_CREAT | O_TRUNC) {
  OpenFile file(path, O_WRONLY | flags);
  if (!file.is_open() || !write_all(file.descriptor(), text) || !file.close())
    fail({}, "cannot write {}: {}", path.string(), std::strerror(errno));
}

/// Like write_file, but a reader sees the whole text or none of it.
inline void publish_file(const std::filesystem::path& path, std::string_view text) {
  for (int attempt = 0;; ++attempt) {
    const std::filesystem::path draft = path.parent_path() / formatted(".tile-{}-{}.partial", getpid(), attempt);
    OpenFile file(draft, O_WRONLY | O_CREAT | O_EXCL);
    const bool created = file.is_open();
    if (!created && errno == EEXIST) continue;
    if (created && write_all(file.descriptor(), text) && file.close() && std::rename(draft.c_str(), path.c_str()) == 0)
      return;
    const std::string cause = std::strerror(errno);
    if (created) unlink(draft.c_str());
    fail({}, "cannot write {}: {}", path.string(), cause);
  }
}

inline std::string environment_or(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

/// A private folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    const std::string parent = environment_or("TMPDIR", "/tmp");
    std::string name = parent + "/tile-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      fail({}, "cannot make a folder in {}: {}. Set TMPDIR to a writable folder", parent, std::strerror(errno));
    }
    path_ = std::filesystem::absolute(name);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  /// The libtorch of PyTorch's wheels puts a std::filesystem::remove_all that crashes in place of the real one.
  ~TemporaryFolder() {
    constexpr int open_folders = 8;
    const auto remove_one = [](const char* path, const struct stat*, int, FTW*) { return std::remove(path), 0; };
    nftw(path_.c_str(), remove_one, open_folders, FTW_DEPTH | FTW_PHYS);
  }

  std::string file(const std::string& name) const { return (path_ / name).string(); }

 private:
  std::filesystem::path path_;
};

}  // namespace tile::detail
