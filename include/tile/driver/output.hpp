// Where the driver's result goes.
#pragma once

#include <linux/magic.h>
#include <sys/vfs.h>
#include <vector>

#include <csignal>

#include "tile/support/files.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

/// After a failure it holds nothing, and after a success everything.
class DriverOutput {
 public:
  /// Removes an earlier regular file at `name`, unless it is one of the `inputs`, which is an Error.
  DriverOutput(std::string name, const std::vector<std::string>& inputs) : name_(std::move(name)) {
    namespace fs = std::filesystem;
    if (name_ == "-") return;
    std::error_code error;
    for (const std::string& input : inputs) {
      if (fs::equivalent(input, name_, error))
        fail({}, "the output file is the input, {}. Choose another", printable(input));
    }
    follow_links();
    const fs::file_status status = fs::status(path_, error);
    if (fs::is_directory(status)) refuse("it is a directory");
    is_stream_ = is_stream_ || (fs::exists(status) && !fs::is_regular_file(status));
    if (is_stream_) return;
    if (fs::exists(status) && !fs::remove(path_, error) && error) refuse(error.message());
    if (access(folder_of(path_).c_str(), W_OK | X_OK) != 0) refuse(std::strerror(errno));
  }

  void write(std::string_view text) const {
    // A closed pipe or a limit on file sizes should be an error like any other.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    if (name_ != "-") return is_stream_ ? write_file(path_, text, O_APPEND) : publish_file(path_, text);
    if (!write_all(STDOUT_FILENO, text)) fail({}, "cannot write to standard output: {}", std::strerror(errno));
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const { fail({}, "cannot write {}: {}", printable(name_), cause); }

  static std::filesystem::path folder_of(const std::filesystem::path& file) {
    return file.has_parent_path() ? file.parent_path() : ".";
  }

  /// A symbolic link stays, and what it points to is replaced. One in /proc, as /dev/stdout leads to, stands for a
  /// file that somebody has open.
  void follow_links() {
    constexpr int link_limit = 40;
    std::error_code error;
    path_ = name_;
    for (int links = 0; !is_stream_ && std::filesystem::is_symlink(path_, error); ++links) {
      if (links == link_limit) refuse(std::strerror(ELOOP));
      struct statfs file_system {};
      is_stream_ = statfs(folder_of(path_).c_str(), &file_system) == 0 && file_system.f_type == PROC_SUPER_MAGIC;
      if (!is_stream_) path_ = folder_of(path_) / std::filesystem::read_symlink(path_);
    }
  }

  std::string name_;
  std::filesystem::path path_;
  bool is_stream_ = false;  // a device or a pipe: written to, and never removed
};

}  // namespace tile::detail
