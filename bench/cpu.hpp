// What the benchmarks of the C target share.
#pragma once

#include <ctime>
#include <future>
#include <thread>

#include "bench.hpp"
#include "tile/support/files.hpp"
#include "tile/support/shared_library.hpp"
#include "tile/support/text.hpp"

namespace bench {

void cpu_matmul(const tile::Target& target);
void cpu_bandwidth(const tile::Target& target);
void cpu_beside_pytorch(const tile::Target& target);

inline constexpr int cpu_pairs = 9;

/// TILE_BENCH_MARCH picks an instruction set below the host's.
inline tile::Target cpu_target() {
  tile::Target target = "c -march=" + tile::detail::environment_or("TILE_BENCH_MARCH", "native");
  fmt::print("{}\n", target.str());
  return target;
}

/// One, and all. TILE_BENCH_THREADS gives a single count instead.
inline std::vector<int> thread_counts() {
  const std::string given = tile::detail::environment_or("TILE_BENCH_THREADS", "");
  if (!given.empty()) return {std::stoi(given)};
  return {1, static_cast<int>(std::thread::hardware_concurrency())};
}

/// A library that is loaded at run time, from where the environment's `variable` says or else by its usual name.
class Peer {
 public:
  Peer(const char* variable, const char* name) : library_({tile::detail::environment_or(variable, name)}) {
    if (!library_.loaded()) throw Unavailable(fmt::format("{}. {} can name the library", library_.failure(), variable));
  }

  /// The arguments must have the types that the function takes.
  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    Result (*function)(Arguments...) = nullptr;
    library_.bind(function, name);
    return function(arguments...);
  }

 private:
  tile::detail::SharedLibrary library_;
};

struct Race {
  double peer;  // the best seconds of each side
  double own;
  double ratio;  // the median over the pairs

  std::string ratios() const { return fmt::format("ratio {:.2f}, of the best times {:.2f}", ratio, peer / own); }
};

/// Alternates two sides that share OpenMP's threads, for 10 ms each. On one thread, only that thread's time counts.
template <std::invocable First, std::invocable Second>
Race race(int threads, const First& peer, const Second& own) {
  const auto now = [&] {
    timespec time{};
    clock_gettime(threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  Race result{INFINITY, INFINITY, 0};
  const auto timed = [&](const auto& work, double& best) {
    const double start = now();
    double taken = 0;
    int calls = 0;
    for (int batch = 1; taken < 0.01; batch = calls / 4 + 1, taken = now() - start) {
      for (int i = 0; i < batch; ++i, ++calls) work();
    }
    best = std::min(best, taken / calls);
    return taken / calls;
  };
  result.ratio = paired(
                     cpu_pairs, [&] { return timed(peer, result.peer); }, [&] { return timed(own, result.own); })
                     .ratio;
  return result;
}

/// Idle threads spin for a while after their work, which would slow the other side of a pair.
inline void wait_until_idle() {
  for (int tries = 0; tries < 200; ++tries) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (std::clock() - before < CLOCKS_PER_SEC / 2000) return;
  }
}

/// The mean time of calls that last `seconds` together, after calls for half as long. One that lasts twice as long
/// needs no warming up.
template <std::invocable Work>
double steady_seconds(const Work& work, double seconds = 0.02) {
  double total = seconds_of(work);
  if (total > 2 * seconds) return total;
  while (total < seconds / 2) total += seconds_of(work);
  int calls = 0;
  for (total = 0; total < seconds; ++calls) total += seconds_of(work);
  return total / calls;
}

template <std::invocable Work>
double seconds_alone(const Work& work) {
  wait_until_idle();
  return steady_seconds(work);
}

/// `build(candidate)` for each candidate, on all cores.
template <class Candidate, std::invocable<Candidate> Build>
std::vector<tile::Executable> build_all(const std::vector<Candidate>& candidates, const Build& build) {
  std::vector<std::future<tile::Executable>> builds;
  builds.reserve(candidates.size());
  for (const Candidate& candidate : candidates) builds.push_back(std::async(std::launch::async, build, candidate));
  std::vector<tile::Executable> built;
  built.reserve(builds.size());
  for (std::future<tile::Executable>& one : builds) built.push_back(one.get());
  return built;
}

/// The number of the candidate that `run` is fastest with: all get one trial, and the best three get two more.
template <std::invocable<size_t> Run>
size_t fastest(size_t candidates, const Run& run) {
  std::vector<std::pair<double, size_t>> times;
  const auto trial = [&](size_t candidate) { return steady_seconds([&] { run(candidate); }, 0.01); };
  for (size_t candidate = 0; candidate < candidates; ++candidate) times.emplace_back(trial(candidate), candidate);
  std::sort(times.begin(), times.end());
  times.resize(std::min<size_t>(3, candidates));
  for (auto& [seconds, candidate] : times) seconds = median({seconds, trial(candidate), trial(candidate)});
  return std::min_element(times.begin(), times.end())->second;
}

}  // namespace bench
