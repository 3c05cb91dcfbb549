#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "tile/support/files.hpp"
#include "tile/support/list.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

struct ProcessResult {
  bool started = false;
  int exit_code = -1;
  int signal = 0;
  std::string output{};
  std::string errors{};

  bool succeeded() const { return exit_code == 0; }
};

/// How a child ended, without what it printed.
inline ProcessResult wait_for_process(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail({}, "cannot wait for a child process: {}", std::strerror(errno));
  }
  return {true, WIFEXITED(status) ? WEXITSTATUS(status) : -1, WIFSIGNALED(status) ? WTERMSIG(status) : 0};
}

/// Runs a program from PATH to its end. No shell is involved, so arguments stay text.
inline ProcessResult run_process(std::vector<std::string> command, void (*on_start)(pid_t) = nullptr) {
  const OpenFile output;
  const OpenFile errors;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  List<char*> argv;
  argv.reserve(command.size() + 1);
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);

  pid_t child = 0;
  const bool started = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  if (!started) return {};
  if (on_start != nullptr) on_start(child);

  ProcessResult result = wait_for_process(child);
  result.output = output.contents();
  result.errors = errors.contents();
  return result;
}

/// The words of a variable such as $CC, which may hold a launcher or flags beside the program.
inline std::vector<std::string> command_from_environment(const char* name, const std::string& fallback) {
  const std::string value = environment_or(name, fallback);
  if (access(value.c_str(), X_OK) == 0) return {value};
  const List<std::string_view> words = split_text(value, " \t\r\n");
  if (words.empty()) return {fallback};
  return {words.begin(), words.end()};
}

}  // namespace tile::detail
