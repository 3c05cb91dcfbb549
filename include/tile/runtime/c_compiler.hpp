// The C compiler: $CC, or else cc. Each source is marked as C, which g++ and clang++ would take for C++.
#pragma once

#include <mutex>

#include "tile/runtime/disk_cache.hpp"
#include "tile/support/map.hpp"
#include "tile/support/process.hpp"
#include "tile/target/target.hpp"

namespace tile::detail {

class CCompiler {
 public:
  using Words = std::vector<std::string>;

  struct Built {
    std::string bytes;
    std::string log{};
  };

  /// A shared library, through the disk cache. It has OpenMP if the compiler does.
  Built library(const std::string& source, const Target& target) const {
    Words options = options_for(target);
    options.insert(options.end(), {"-shared", "-lm"});
    const auto build = [&]() -> DiskCache::Parts {
      const TemporaryFolder folder;
      write_file(folder.file("kernel.c"), source);
      Words words = options;
      words.insert(words.begin(),
                   {"-fopenmp", "-xc", folder.file("kernel.c"), "-xnone", "-o", folder.file("kernel.so")});
      const ProcessResult parallel = attempt(words);
      if (!parallel.succeeded()) run({words.begin() + 1, words.end()});
      return {
          read_file(folder.file("kernel.so")),
          parallel.succeeded() ? "" : "The C compiler has no OpenMP, so blocks run on one thread:\n" + parallel.errors};
    };
    Words users = compiler_options(target);
    std::copy_if(command_.begin(), command_.end(), std::back_inserter(users),
                 [](const std::string& word) { return word.starts_with('-'); });
    Words inputs = options;
    inputs.insert(inputs.end(), {"-xc", identity(), source});
    const DiskCache::Parts parts =
        depends_on_more_than(source, users) ? build() : DiskCache::fetch_or_build(inputs, build);
    return {parts.at(0), parts.at(1)};
  }

  /// Whether it can link a program that uses OpenMP.
  bool has_openmp() const {
    const TemporaryFolder folder;
    write_file(folder.file("probe.c"), "#include <omp.h>\nint main(void) { return omp_get_max_threads(); }\n");
    return attempt({"-fopenmp", "-xc", folder.file("probe.c"), "-o", folder.file("probe")}).succeeded();
  }

  /// tile's options, and then the user's.
  static Words options_for(const Target& target) {
    Words options{"-std=gnu11", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fPIC"};
    if (target.architecture() != "generic") options.push_back(formatted("-march={}", cpu_of(target).compiler_march()));
    for (const std::string& option : compiler_options(target)) options.push_back(option);
    return options;
  }

  /// Throws Error, with what the compiler said, if it fails.
  void run(const Words& words) const {
    const ProcessResult result = attempt(words);
    if (!result.succeeded())
      fail({},
           "the C compiler `{}` failed. tile needs GCC 12+ or Clang 12+, and for another kind of processor a cross "
           "compiler in $CC:\n{}",
           command_[0], result.errors);
  }

 private:
  ProcessResult attempt(const Words& words) const {
    Words command = command_;
    command.insert(command.end(), words.begin(), words.end());
    ProcessResult result = run_process(command);
    if (!result.started)
      fail({}, "the C compiler `{}` was not found. Install one (apt install gcc), or set CC", command[0]);
    return result;
  }

  /// Its command, version and machine, and whether it finds OpenMP, which may be installed later. Asked once.
  std::string identity() const {
    static std::mutex mutex;
    static Map<std::string, std::string> known;
    const std::lock_guard lock(mutex);
    const std::string command = join(command_, "\n");
    std::string& identity = known[command];
    if (identity.empty()) {
      identity = command + attempt({"--version"}).output + attempt({"-dumpmachine"}).output +
                 attempt({"-print-file-name=include/omp.h"}).output;
    }
    return identity;
  }

  Words command_ = command_from_environment("CC", "cc");
};

}  // namespace tile::detail
