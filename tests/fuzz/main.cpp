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
#include "tile/ir/script/script.hpp"

namespace {

using namespace tile;
using namespace tile::testing;
using Clock = std::chrono::steady_clock;

constexpr const char* usage = R"(Usage: tile_fuzz [OPTION...]
Compares the interpreter with C and simulated sm_80, sm_90 and sm_120, or with a real GPU.
  --first SEED        the first seed (0)
  --count N           how many kernels (10000)
  --family NAME       only the seeds of one family
  --seconds N         start no kernel after that long
  --jobs N            processes (1)
  --patience N        the seconds after which a lowering or a run counts as hung (120)
  --slow N            the seconds from which a build is reported (20)
  --build-patience N  the seconds after which a build is given up (900)
  --gpu               on the GPU: its own code, sm_90's without wgmma, sm_80's, and for an eighth sm_75's
  --no-c              without C
  --print             show the kernels)";

struct Options {
  uint64_t first = 0;
  uint64_t count = 10000;
  uint64_t seconds = UINT32_MAX;
  uint64_t jobs = 1;
  uint64_t patience = 120;
  uint64_t slow = 20;
  uint64_t build_patience = 900;
  const Family* family = nullptr;
  bool gpu = false;
  bool no_c = false;
  bool print = false;
};

/// Shared by the jobs, which are processes so that a crash ends only one.
struct Tally {
  std::atomic<uint64_t> taken;
  std::atomic<uint64_t> finished;
  std::atomic<uint64_t> verdicts[4];
  std::atomic<uint64_t> slow_builds;
  std::atomic<uint64_t> microseconds[3];  // by RunPhase
};

/// What a job is doing, for the report of its death.
struct Activity {
  uint64_t seed;
  RunPhase phase;
  char way[64];
};

/// A job's exit code when its GPU's context is lost, so that every later kernel would fail too.
constexpr int needs_restart = 3;

const Family& family_named(const std::string& name) {
  std::string names;
  for (const Family& family : families()) {
    if (family.name == name) return family;
    names += fmt::format(" {}", family.name);
  }
  throw Error(fmt::format("no family is named `{}`. Choose one of:{}", name, names));
}

Options parse(const std::vector<std::string>& words) {
  Options options;
  const std::map<std::string, uint64_t*> numbers{{"--first", &options.first},
                                                 {"--count", &options.count},
                                                 {"--seconds", &options.seconds},
                                                 {"--jobs", &options.jobs},
                                                 {"--patience", &options.patience},
                                                 {"--slow", &options.slow},
                                                 {"--build-patience", &options.build_patience}};
  const std::map<std::string, bool*> flags{
      {"--gpu", &options.gpu}, {"--no-c", &options.no_c}, {"--print", &options.print}};
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const bool has_value = i + 1 < words.size() && !words[i + 1].empty();
    if (flags.contains(word)) {
      *flags.at(word) = true;
    } else if (word == "--family" && has_value) {
      options.family = &family_named(words[++i]);
    } else if (numbers.contains(word) && has_value &&
               words[i + 1].find_first_not_of("0123456789") == std::string::npos) {
      *numbers.at(word) = std::stoull(words[++i]);
    } else {
      throw Error(usage);
    }
  }
  if (options.jobs == 0) throw Error(usage);
  return options;
}

/// The seed of the run's kernel `number`.
uint64_t seed_of(const Options& options, uint64_t number) {
  if (options.family == nullptr) return options.first + number;
  const uint64_t in_period = options.family->remainders.size();
  uint64_t seed = options.first + number / in_period * family_period;
  for (uint64_t left = number % in_period; &family_of(seed) != options.family || left-- > 0;) ++seed;
  return seed;
}

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// Times the phases of one kernel, and ends the process in one that takes too long.
class Stopwatch {
 public:
  Stopwatch(const Options& options, Tally& tally, Activity& activity)
      : options_(options), tally_(tally), activity_(activity) {}

  void start(const std::string& way, RunPhase phase) {
    stop();
    activity_.phase = phase;
    std::snprintf(activity_.way, sizeof activity_.way, "%s", way.c_str());
    started_ = Clock::now();
    alarm(phase == RunPhase::Building ? options_.build_patience : options_.patience);
  }

  void stop() {
    alarm(0);
    if (!started_) return;
    const double seconds = seconds_since(*started_);
    started_.reset();
    tally_.microseconds[static_cast<int>(activity_.phase)] += static_cast<uint64_t>(seconds * 1e6);
    if (activity_.phase != RunPhase::Building || seconds < static_cast<double>(options_.slow)) return;
    ++tally_.slow_builds;
    fmt::print("seed {} is slow to build for {}: {:.0f} s\n", activity_.seed, activity_.way, seconds);
  }

 private:
  const Options& options_;
  Tally& tally_;
  Activity& activity_;
  std::optional<Clock::time_point> started_;
};

/// Each base set that this processor runs, alone and with each feature that it has.
std::vector<Target> runnable_sets() {
  std::vector<Target> sets;
  for (detail::CpuArchitecture cpu : detail::cpu_architectures) {
    if (detail::runs_on_host(cpu)) sets.emplace_back("c -march=" + cpu.full_name());
    for (const detail::CpuFeatureRow& row : detail::cpu_features) {
      cpu.features = row.feature;
      if (row.unit == cpu.unit && detail::runs_on_host(cpu)) sets.emplace_back("c -march=" + cpu.full_name());
    }
  }
  return sets;
}

/// A family's seeds recur with its period, so the rarer ways are dealt out by whole periods.
std::vector<Way> ways_for(const Options& options, uint64_t seed, std::vector<Way> ways) {
  const uint64_t round = seed / family_period;
  if (options.gpu && ways.size() > 2 && round % 8 != 0) ways.pop_back();
  if (!options.gpu && round % 5 == 4) ways[1].target = "c -march=generic";
  if (!options.gpu && round % 5 >= 2 && round % 5 < 4) {
    static const std::vector<Target> sets = runnable_sets();
    ways[1].target = sets[(round / 5 * 2 + round % 5) % sets.size()];
  }
  if (options.no_c) std::erase_if(ways, [](const Way& way) { return way.is_c(); });
  return ways;
}

/// Gives the job's exit code.
int work(const Options& options, Clock::time_point began, Tally& tally, Activity& activity) {
  const std::vector<Way> ways = options.gpu ? gpu_ways() : host_ways();
  Stopwatch stopwatch(options, tally, activity);
  while (seconds_since(began) < static_cast<double>(options.seconds)) {
    const uint64_t next = tally.taken++;
    if (next >= options.count) break;
    const uint64_t seed = activity.seed = seed_of(options, next);
    stopwatch.start("the generator", RunPhase::Running);
    const Case generated = generate(seed);
    if (options.print) fmt::print("{}", detail::to_script(generated.function));
    const Verdict verdict = judge(generated.function, generated.data.arguments(), ways_for(options, seed, ways),
                                  [&](const Way& way, RunPhase phase) { stopwatch.start(way.name(), phase); });
    stopwatch.stop();
    ++tally.verdicts[verdict.kind];
    if (verdict.kind == Verdict::DoesNotFit) fmt::print("seed {} does not fit on {}\n", seed, verdict.way.name());
    if (verdict.kind == Verdict::Invalid || verdict.kind == Verdict::Fails) {
      fmt::print("{}\n", options.gpu ? fmt::format("seed {} ({}) fails on {}: {}", seed, family_of(seed).name,
                                                   verdict.way.name(), verdict.reason)
                                     : explain(seed, generated, verdict));
    }
    if (const uint64_t finished = ++tally.finished; finished % (options.gpu ? 100 : 500) == 0)
      fmt::print("{} are done after {:.0f} s\n", finished, seconds_since(began));
    if (options.gpu && verdict.reason.find("failed:") != std::string::npos) return needs_restart;
  }
  return 0;
}

void report_death(const Options& options, const Activity& activity, int signal) {
  constexpr const char* doing[] = {"lowering for", "building for", "running on"};
  const std::string where = fmt::format("while {} {}", doing[static_cast<int>(activity.phase)], activity.way);
  if (signal != SIGALRM) return fmt::print("seed {} crashes {}: {}\n", activity.seed, where, strsignal(signal));
  if (activity.phase != RunPhase::Building) return fmt::print("seed {} hangs {}\n", activity.seed, where);
  fmt::print("seed {} is slow to build for {}: given up after {} s\n", activity.seed, activity.way,
             options.build_patience);
}

/// Gives the program's exit code.
int summarize(const Options& options, const Tally& tally) {
  const uint64_t tried = std::min<uint64_t>(tally.taken, options.count);
  const uint64_t agree = tally.verdicts[Verdict::Agrees];
  const uint64_t misfits = tally.verdicts[Verdict::DoesNotFit];
  const auto seconds = [&](RunPhase phase) {
    return static_cast<double>(tally.microseconds[static_cast<int>(phase)]) / 1e6;
  };
  fmt::print("{:.0f} s lowering, {:.0f} s building with {} slow builds, {:.0f} s running\n",
             seconds(RunPhase::Lowering), seconds(RunPhase::Building), tally.slow_builds.load(),
             seconds(RunPhase::Running));
  fmt::print(
      "{} kernels: {} agree everywhere, {} agree wherever they fit in shared memory, {} fail, {} are invalid, "
      "{} did not finish\n",
      tried, agree, misfits, tally.verdicts[Verdict::Fails].load(), tally.verdicts[Verdict::Invalid].load(),
      tried - tally.finished);
  if (misfits > misfits_allowed(tried)) fmt::print("at most {} may not fit\n", misfits_allowed(tried));
  return tried > 0 && agree + misfits == tried && misfits <= misfits_allowed(tried) ? 0 : 1;
}

template <class T>
T* shared_zeros(size_t count) {
  return static_cast<T*>(mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options = parse({argv + 1, argv + argc});
  setenv("OMP_NUM_THREADS", "2", 0);
  // Through a pipe too, a line is then seen at once, and is not lost with a job that is killed.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Tally& tally = *shared_zeros<Tally>(1);
  auto* activities = shared_zeros<Activity>(options.jobs);
  const auto began = Clock::now();
  std::map<pid_t, size_t> running;
  const auto start = [&](size_t job) {
    const pid_t child = fork();
    if (child == 0) std::exit(work(options, began, tally, activities[job]));
    if (child > 0) running[child] = job;
  };
  for (size_t job = 0; job < options.jobs; ++job) start(job);
  for (int status = 0; !running.empty();) {
    const size_t job = running.extract(wait(&status)).mapped();
    if (WIFSIGNALED(status)) report_death(options, activities[job], WTERMSIG(status));
    if (WIFSIGNALED(status) || WEXITSTATUS(status) == needs_restart) start(job);
  }
  return summarize(options, tally);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
