// Runs printed C as a program of its own, so that any compiler, sanitizer or emulator can have it.
#pragma once

#include "../testing.hpp"
#include "tile/backend/c/print/print.hpp"
#include "tile/check/host_data.hpp"
#include "tile/support/process.hpp"

namespace tile::testing {

using Command = std::vector<std::string>;

inline void require_success(const Command& command) {
  const detail::ProcessResult result = detail::run_process(command);
  INFO(detail::join(command, " ") << "\n" << result.errors.substr(0, 3000));
  REQUIRE(result.succeeded());
}

/// Prints the line by which CTest reports a skip, if one of the programs is missing.
inline bool has_programs(std::initializer_list<const char*> programs) {
  return std::all_of(programs.begin(), programs.end(), [](const char* program) {
    const bool found = detail::run_process({program, "--version"}).succeeded();
    if (!found) fmt::print("skipped: this machine has no {}\n", program);
    return found;
  });
}

/// Each stretch of the arguments' memory gets an allocation of exactly its size, and passes through a file.
inline void run_standalone(const Module& lowered, const Arguments& arguments, Command compiler, Command launcher = {}) {
  using namespace detail;
  const TemporaryFolder folder;
  const Function& function = ir_of(lowered);
  const List<Stretch> stretches = stretches_of(arguments);
  const Call call = bind_call(function, written_parameters(function), arguments);
  std::string before;
  std::string after;
  for (size_t i = 0; i < stretches.size(); ++i) {
    const std::string bytes(reinterpret_cast<const char*>(stretches[i].first),
                            reinterpret_cast<const char*>(stretches[i].end));
    const std::string path = folder.file(std::to_string(i));
    write_file(path, bytes);
    before += fmt::format("char* m{} = (char*)malloc({});\n", i, bytes.size());
    before += fmt::format("f = fopen(\"{}\", \"rb\"), ok &= fread(m{}, 1, {}, f) == {}, fclose(f);\n", path, i,
                          bytes.size(), bytes.size());
    after += fmt::format("f = fopen(\"{0}\", \"wb\"), fwrite(m{1}, 1, {2}, f), fclose(f), free(m{1});\n", path, i,
                         bytes.size());
  }
  std::vector<std::string> values;
  for (size_t i = 0; i < call.values.size(); ++i) {
    values.push_back(fmt::format("{}ULL", call.values[i]));
    for (size_t s = 0; i < function.parameters.size() && function.parameters[i].tensor && s < stretches.size(); ++s) {
      const auto* address = static_cast<std::byte*>(call.address(i));
      if (address >= stretches[s].first && address < stretches[s].end)
        values.back() = fmt::format("(uintptr_t)(m{} + {})", s, address - stretches[s].first);
    }
    before += fmt::format("values[{}].integer = (int64_t){};\n", i, values.back());
  }
  write_file(folder.file("main.c"),
             fmt::format("{}\n#include <stdio.h>\n#include <stdlib.h>\n"
                         "static void* allocate(int64_t bytes) {{ return malloc((size_t)bytes); }}\n"
                         "int main(void) {{\nFILE* f;\nint ok = 1;\ntile_value values[{}];\n{}"
                         "tile_bind(allocate, free);\nok &= tile_call(values, 3) == 0;\n{}return !ok;\n}}\n",
                         with_c_adapter(function, print_source(lowered)), values.size(), before, after));
  compiler.insert(compiler.end(), {"-Wall", "-Wextra", "-Wpedantic", "-Werror", folder.file("main.c"), "-o",
                                   folder.file("main"), "-lm"});
  require_success(compiler);
  launcher.push_back(folder.file("main"));
  require_success(launcher);
  for (size_t i = 0; i < stretches.size(); ++i) {
    const std::string bytes = read_file(folder.file(std::to_string(i)));
    std::memcpy(stretches[i].first, bytes.data(), bytes.size());
  }
}

}  // namespace tile::testing
