// Running another program, such as the C compiler, and collecting its output and status.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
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

/// Whether waitpid can be relied on. A process that ignores SIGCHLD loses each status, and a handler may take it first.
inline bool keeps_statuses_of_children() {
  struct sigaction action {};
  sigaction(SIGCHLD, nullptr, &action);
  return action.sa_handler == SIG_DFL && (action.sa_flags & SA_NOCLDWAIT) == 0;
}

/// Starts a program with `files` as its descriptors from 1 on. Gives 0 if it cannot.
inline pid_t start_process(std::vector<std::string>& command, const List<const OpenFile*>& files) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  int number = STDOUT_FILENO;
  for (const OpenFile* file : files) posix_spawn_file_actions_adddup2(&actions, file->descriptor(), number++);
  // A compiler waits for children of its own.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t defaults;
  sigemptyset(&defaults);
  sigaddset(&defaults, SIGCHLD);
  posix_spawnattr_setsigdefault(&attributes, &defaults);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  List<char*> argv;
  argv.reserve(command.size() + 1);
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);

  pid_t child = 0;
  const bool started = posix_spawnp(&child, argv[0], &actions, &attributes, argv.data(), environ) == 0;
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return started ? child : 0;
}

/// Has a shell wait for the program, and write down how it ended. The words are arguments of a fixed script.
inline ProcessResult run_under_shell(std::vector<std::string> command, const OpenFile& output, const OpenFile& errors) {
  const OpenFile status;
  command.insert(command.begin(), {"/bin/sh", "-c", R"((exec "$@" 3>&-); echo $? >&3)", "sh"});
  const pid_t shell = start_process(command, {&output, &errors, &status});
  if (shell == 0) return {};
  // Even where it then fails, this lasts until the shell has ended.
  while (waitpid(shell, nullptr, 0) < 0 && errno == EINTR) continue;
  const std::string text = status.contents();
  if (text.empty()) return {.started = true};
  const int code = std::stoi(text);
  if (code == 126 || code == 127) return {};
  return {true, code > 128 ? -1 : code, code > 128 ? code - 128 : 0};
}

/// Runs a program from PATH to its end. Arguments stay text. `on_start` needs SIGCHLD to have its default action.
inline ProcessResult run_process(std::vector<std::string> command, void (*on_start)(pid_t) = nullptr) {
  const OpenFile output;
  const OpenFile errors;
  ProcessResult result;
  if (!keeps_statuses_of_children()) {
    result = run_under_shell(std::move(command), output, errors);
  } else if (const pid_t child = start_process(command, {&output, &errors}); child != 0) {
    if (on_start != nullptr) on_start(child);
    result = wait_for_process(child);
  }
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
