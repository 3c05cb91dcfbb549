// generate FOLDER FIRST END: writes the fuzzer's kernel for each of those seeds as a script, FOLDER/seed_N.tile.
#include "../../tests/fuzz/fuzz.hpp"
#include "tile/ir/script/script.hpp"

#include <fstream>

int main(int argc, char** argv) try {
  if (argc != 4) throw tile::Error("Usage: generate FOLDER FIRST END");
  for (uint64_t seed = std::stoull(argv[2]); seed < std::stoull(argv[3]); ++seed) {
    std::ofstream file;
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.open(fmt::format("{}/seed_{}.tile", argv[1], seed));
    file << tile::detail::to_script(tile::testing::generate(seed).function);
    file.close();
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
