// tile::main. If it is linked with --wrap=main, the input may have a main of its own, which never runs.
#include "tile/driver/driver.hpp"

namespace {

// The earliest priority that a program may use. glibc passes main's arguments to constructors too.
[[gnu::constructor(101)]] void before_static_initialisers(int argc, char** argv) {
  tile::detail::start_driver(argc, argv);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the linker's name
extern "C" [[gnu::used]] int __wrap_main() { return tile::detail::finish_driver(); }

[[gnu::weak]] int main() { return tile::detail::finish_driver(); }
