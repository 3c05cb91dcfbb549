#include <cstdio>

#include "bench.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::pair<std::string, void (*)()>> sections{
      {"launch", bench::launch},        {"cpu", bench::cpu},          {"compile", bench::compile_time},
      {"scaling", bench::scaling},      {"driver", bench::driver},    {"checkers", bench::checkers},
      {"onednn", bench::beside_onednn}, {"ggml", bench::beside_ggml}, {"threads", bench::sharing_blocks}};
  const std::vector<std::string> chosen(argv + 1, argv + argc);
  for (const std::string& name : chosen) {
    if (std::any_of(sections.begin(), sections.end(), [&](const auto& section) { return section.first == name; }))
      continue;
    throw std::runtime_error(
        "Usage: tile_bench [launch] [cpu] [onednn] [ggml] [threads] [compile] [scaling] [driver] [checkers]");
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (const auto& [name, run] : sections) {
    if (!chosen.empty() && std::find(chosen.begin(), chosen.end(), name) == chosen.end()) continue;
    fmt::print("\n## {}\n", name);
    try {
      run();
    } catch (const bench::Unavailable& missing) {
      fmt::print("skipped: {}\n", missing.what());
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
