// The user's code runs in a child process. Whatever it prints, and however it ends, the parent keeps the driver's
// promises about standard error, the exit code and the output file.
#pragma once

#include <sys/prctl.h>

#include <csignal>
#include <cstdio>

#include "tile/driver/failure.hpp"
#include "tile/support/function_ref.hpp"
#include "tile/support/process.hpp"

namespace tile::detail {

class Worker {
 public:
  /// Returns twice, as fork does.
  Worker() {
    const pid_t parent = getpid();
    std::signal(SIGCHLD, SIG_DFL);  // were it ignored, the child's status would be lost
    std::fflush(nullptr);
    child_ = fork();
    if (child_ < 0) fail({}, "cannot start a process: {}", std::strerror(errno));
    if (!is_child()) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    dup2(printed_.descriptor(), STDOUT_FILENO);
    dup2(printed_.descriptor(), STDERR_FILENO);
  }

  bool is_child() const { return child_ == 0; }

  /// In the child: sends the parent what `work` gives or throws. Gives the child's exit code.
  int answer(FunctionRef<std::string()> work) const {
    std::string reply;
    try {
      reply = result_mark + work();
    } catch (const std::exception& error) {
      reply = error_mark + std::string(error.what());
    } catch (...) {
      reply = error_mark + std::string("the input threw something that is not a std::exception");
    }
    std::signal(SIGXFSZ, SIG_IGN);
    return write_all(reply_.descriptor(), reply) ? 0 : unsent_code;
  }

  /// In the parent: the child's result, or else an Error. What the child printed goes to standard error after a
  /// success, and after a failure only if `verbose`.
  std::string await(bool verbose) const {
    const ProcessResult end = wait_for_process(child_);
    const std::string reply = reply_.contents();
    const std::string printed = printed_.contents();
    const bool succeeded = end.succeeded() && reply.starts_with(result_mark);
    if (succeeded || verbose) relay_to_stderr(printed);
    if (succeeded) return reply.substr(1);

    if (reply.starts_with(error_mark)) {
      const std::string error = reply.substr(1);
      if (verbose && first_line(error) != error) relay_to_stderr(error);
      throw Error(error);
    }
    const List<std::string_view> lines = split_text(printed, "\r\n");
    const std::string last_words = lines.empty() ? "" : formatted(". It last printed: {}", lines.back().substr(0, 300));
    if (end.signal != 0) fail({}, "the input crashed: {}{}", strsignal(end.signal), last_words);
    if (!reply.empty() && end.exit_code == unsent_code) fail({}, "cannot write the result to a temporary file");
    fail({}, "the input exited by itself, with code {}{}", end.exit_code, last_words);
  }

 private:
  static constexpr int unsent_code = 74;
  static constexpr char result_mark = '+';
  static constexpr char error_mark = '-';

  OpenFile reply_;
  OpenFile printed_;
  pid_t child_ = 0;
};

}  // namespace tile::detail
