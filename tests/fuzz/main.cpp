// tile_fuzz: runs generated kernels for long, on several cores or on a GPU.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <csignal>
#include <map>

#include <atomic>
#include <chrono>
#include <cstring>

#include "fuzz.hpp"
#include "tile/ir/script.hpp"

namespace {

using namespace tile;
using namespace tile::testing;

constexpr const char* usage =
    "Usage: tile_fuzz [--first SEED] [--count N] [--seconds N] [--patience N] [--jobs N] [--gpu | --no-c] [--print]\n"
    "Compares the interpreter with C and simulated sm_80 and sm_90, or with a real GPU. --print shows the kernels.";

struct Options {
  uint64_t first = 0;
  uint64_t count = 10000;
  uint64_t seconds = UINT32_MAX;  // after which no further kernel starts
  uint64_t patience = 120;        // the seconds after which one kernel counts as hung
  uint64_t jobs = 1;
  bool gpu = false;
  bool c = true;
  bool print = false;
};

/// Shared by the jobs, which are processes so that a crash ends only one.
struct Tally {
  std::atomic<uint64_t> taken;
  std::atomic<uint64_t> finished;
  std::atomic<uint64_t> verdicts[4];
};

Options parse(const std::vector<std::string>& words) {
  Options options;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    uint64_t* number = word == "--first"      ? &options.first
                       : word == "--count"    ? &options.count
                       : word == "--seconds"  ? &options.seconds
                       : word == "--patience" ? &options.patience
                       : word == "--jobs"     ? &options.jobs
                                              : nullptr;
    if (number != nullptr && i + 1 < words.size() &&
        words[i + 1].find_first_not_of("0123456789") == std::string::npos) {
      *number = std::stoull(words[++i]);
    } else if (word == "--gpu" || word == "--print") {
      (word == "--gpu" ? options.gpu : options.print) = true;
    } else if (word == "--no-c") {
      options.c = false;
    } else {
      throw Error(usage);
    }
  }
  return options;
}

void work(const Options& options, std::chrono::steady_clock::time_point deadline, Tally& tally,
          std::atomic<uint64_t>& current) {
  std::vector<Way> ways = options.gpu ? gpu_ways() : host_ways();
  if (!options.c) std::erase_if(ways, [](const Way& way) { return !way.target.is_cuda(); });

  while (std::chrono::steady_clock::now() < deadline) {
    const uint64_t next = tally.taken++;
    if (next >= options.count) break;
    const uint64_t seed = current = options.first + next;
    const Case generated = generate(seed);
    if (options.print) fmt::print("{}", detail::to_script(generated.function));
    std::vector<Way> chosen = ways;
    if (options.gpu && chosen.size() > 2 && seed % 8 != 0) chosen.pop_back();
    if (!options.gpu && options.c && seed % 5 == 0) chosen[1].target = "c -march=generic";
    alarm(options.patience);
    const Verdict verdict = judge(generated.function, generated.data.arguments(), chosen);
    alarm(0);
    if (++tally.finished % 500 == 0) fmt::print("{} are done\n", tally.finished.load());
    ++tally.verdicts[verdict.kind];
    if (verdict.kind == Verdict::Invalid || verdict.kind == Verdict::Fails) {
      fmt::print("{}\n", options.gpu ? fmt::format("seed {} fails on {}: {}", seed, verdict.way.name(), verdict.reason)
                                     : explain(seed, generated, verdict));
      // After a fault a GPU's context is lost, and every later kernel would fail too.
      if (options.gpu && verdict.reason.find("failed:") != std::string::npos) return;
    }
    std::fflush(stdout);
  }
}

template <class T>
T* shared_zeros(size_t count) {
  return static_cast<T*>(mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options = parse({argv + 1, argv + argc});
  setenv("OMP_NUM_THREADS", "2", 0);
  Tally& tally = *shared_zeros<Tally>(1);
  auto* current = shared_zeros<std::atomic<uint64_t>>(options.jobs);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(options.seconds);
  std::map<pid_t, size_t> running;
  const auto start = [&](size_t job) {
    std::fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
      work(options, deadline, tally, current[job]);
      std::exit(0);
    }
    if (child > 0) running[child] = job;
  };
  for (size_t job = 0; job < options.jobs; ++job) start(job);
  for (int status = 0; !running.empty();) {
    const size_t job = running.extract(wait(&status)).mapped();
    if (!WIFSIGNALED(status)) continue;
    fmt::print("seed {} {}\n", current[job].load(),
               WTERMSIG(status) == SIGALRM ? "hangs" : fmt::format("crashes: {}", strsignal(WTERMSIG(status))));
    start(job);
  }
  const uint64_t tried = std::min<uint64_t>(tally.taken, options.count);
  const uint64_t agree = tally.verdicts[Verdict::Agrees];
  const uint64_t too_large = tally.verdicts[Verdict::DoesNotFit];
  fmt::print("{} kernels: {} agree everywhere, {} agree wherever they fit in shared memory, {} do not\n", tried, agree,
             too_large, tried - agree - too_large);
  return agree + too_large == tried ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
