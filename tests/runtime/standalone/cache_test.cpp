// The disk cache gives the right result whatever has happened to it.
#include <sys/resource.h>

#include <csignal>

#include "kernels.hpp"
#include "tile/runtime/disk_cache.hpp"
#include "tile/support/process.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::standalone;
using detail::DiskCache;
namespace fs = std::filesystem;

namespace {

struct FreshCache : detail::TemporaryFolder {
  fs::path path = file("cache");
  Setting setting{"TILE_CACHE_DIR", path};

  std::vector<fs::path> files() const { return {fs::directory_iterator(path), fs::directory_iterator()}; }
};

/// Whether it had to be built. The result is checked either way.
bool builds(const std::string& input, size_t bytes = 5000) {
  DiskCache::Parts right{std::string(bytes, input.back()), "", std::string("\n\0", 2) + input};
  bool built = false;
  if (DiskCache::fetch_or_build({input}, [&] { return built = true, right; }) != right) throw Error("a wrong result");
  return built;
}

/// The child's exit code is 0 if `work` gives true.
pid_t start(detail::FunctionRef<bool()> work) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(work() ? 0 : 1);
  } catch (const std::exception&) {
    _exit(2);
  }
}

bool holds_in_child(detail::FunctionRef<bool()> work) { return detail::wait_for_process(start(work)).succeeded(); }

/// Writing more than this to a file raises SIGXFSZ, and then fails as it does on a full disk.
void limit_files_to(rlim_t bytes, void (*handler)(int)) {
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);
}

bool kernel_is_right() {
  std::vector<float> x{1, 2};
  compile(stepped, "c", step = 7)(x);
  return x == std::vector<float>{8, 9};
}

}  // namespace

TEST_CASE("SHA-256 gives the standard's values") {
  CHECK(detail::sha256("") == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  CHECK(detail::sha256("abc") == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK(detail::sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq") ==
        "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  CHECK(detail::sha256(std::string(1000000, 'a')) ==
        "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST_CASE("a kernel is compiled once, until the compiler's version changes") {
  const FreshCache cache;
  const auto compiler = [&](const char* name) {
    detail::write_file(cache.file(name),
                       "#!/bin/sh\ncase $* in *kernel.c*) echo built >>\"$0.log\";; --version) cat \"$0.version\"; "
                       "exit;; esac\nexec cc \"$@\"\n");
    fs::permissions(cache.file(name), fs::perms::owner_all);
    return cache.file(name);
  };
  const Setting chosen("CC", compiler("cc"));
  for (const auto& [version, builds_so_far] : {std::pair{"1", 1}, {"1", 1}, {"2", 2}}) {
    detail::write_file(cache.file("cc.version"), version);
    CHECK(holds_in_child(kernel_is_right));
    CHECK(occurrences(detail::read_file(cache.file("cc.log")), "built") == builds_so_far);
  }
}

TEST_CASE("a C++ compiler serves as CC") {
  const FreshCache cache;
  const Setting chosen("CC", TILE_CXX);
  CHECK(kernel_is_right());
}

TEST_CASE("the C compiler runs, and fails, whatever the process does with SIGCHLD") {
  const auto reap = [](int) {
    const int interrupted = errno;
    while (waitpid(-1, nullptr, WNOHANG) > 0) continue;
    errno = interrupted;
  };
  for (const auto action : {SIG_IGN, +reap}) {
    const FreshCache cache;
    const auto holds = [&](detail::FunctionRef<bool()> work) {
      return holds_in_child([&] { return std::signal(SIGCHLD, action), work(); });
    };
    const auto refuses = [](const char* compiler, const char* words) {
      const Setting chosen("CC", compiler);
      return occurrences(error_of([] { compile(stepped, "c"); }), words) == 1;
    };
    CHECK(holds(kernel_is_right));
    CHECK(holds([&] { return refuses("false", "`false` failed"); }));
    CHECK(holds([&] { return refuses("no-such-compiler", "was not found"); }));
    CHECK(holds([] { return detail::run_process({"echo", "$(exit 1); '\" *"}).output == "$(exit 1); '\" *\n"; }));
  }
}

TEST_CASE("each instruction set has its own entry") {
  const FreshCache cache;
  compile(stepped, "c -march=generic", step = 7);
  const size_t portable = cache.files().size();
  compile(stepped, "c", step = 7);
  CHECK(cache.files().size() == (detail::host_cpu().name == "generic" ? 1 : 2) * portable);
}

TEST_CASE("16 processes that race on one entry all get the right result") {
  const FreshCache cache;
  int gate[2];
  REQUIRE(pipe(gate) == 0);
  std::vector<pid_t> children(16);
  for (pid_t& child : children) {
    child = start([&] {
      char none = 0;
      close(gate[1]);
      return read(gate[0], &none, 1) == 0 && (builds("large", 200000), kernel_is_right());
    });
  }
  close(gate[1]);
  close(gate[0]);
  for (const pid_t child : children) CHECK(detail::wait_for_process(child).succeeded());
  CHECK(cache.files().size() == 3);
  CHECK_FALSE(builds("large", 200000));
  CHECK(kernel_is_right());
}

TEST_CASE("a writer that is killed halfway leaves no entry, and its draft is cleared later") {
  const FreshCache cache;
  const pid_t writer = start([] { return limit_files_to(1000, [](int) { raise(SIGKILL); }), builds("a"); });
  CHECK(detail::wait_for_process(writer).signal == SIGKILL);
  const fs::path draft = cache.files().at(0);
  CHECK(fs::file_size(draft) == 1000);
  CHECK(builds("a"));
  CHECK_FALSE(builds("a"));
  CHECK(fs::exists(draft));
  fs::last_write_time(draft, fs::last_write_time(draft) - std::chrono::hours(2));
  builds("b");
  CHECK_FALSE(fs::exists(draft));
}

TEST_CASE("an entry that is truncated, altered, of another version or another's is built again") {
  const FreshCache cache;
  builds("other");
  const std::string other = detail::read_file(cache.files().at(0));
  fs::remove(cache.files().at(0));
  builds("a");
  const fs::path entry = cache.files().at(0);
  const std::string whole = detail::read_file(entry);
  REQUIRE(whole.starts_with("tile cache 1\n"));
  std::vector<std::string> damaged{other, whole + "0\n", "tile cache 2" + whole.substr(12)};
  for (const size_t at : {size_t{0}, size_t{20}, size_t{78}, size_t{79}, size_t{3000}, whole.size() - 1}) {
    damaged.push_back(whole.substr(0, at));
    damaged.push_back(whole);
    ++damaged.back()[at];
  }
  for (const std::string& bytes : damaged) {
    detail::write_file(entry, bytes);
    CHECK(builds("a"));
    CHECK_FALSE(builds("a"));
  }
}

TEST_CASE("a folder that is full, read-only or impossible costs only a compilation") {
  const FreshCache cache;
  CHECK(holds_in_child([] { return limit_files_to(1000, SIG_IGN), builds("a") && builds("a"); }));
  CHECK(cache.files().empty());

  // Nothing is read-only to root, so the child then becomes the user who has no rights.
  constexpr uid_t nobody = 65534;
  const bool is_root = geteuid() == 0;
  if (is_root) REQUIRE(chown(cache.path.c_str(), nobody, nobody) + chmod(cache.file("").c_str(), 0755) == 0);
  CHECK(holds_in_child([&] {
    return (!is_root || setuid(nobody) == 0) && builds("a") && chmod(cache.path.c_str(), 0500) == 0 && !builds("a") &&
           builds("b") && builds("b");
  }));
  fs::permissions(cache.path, fs::perms::owner_all);

  const Setting impossible("TILE_CACHE_DIR", "/dev/null/cache");
  CHECK(kernel_is_right());
}

TEST_CASE("nothing is loaded that another user could have written") {
  const FreshCache cache;
  builds("a");
  CHECK(fs::status(cache.path).permissions() == fs::perms::owner_all);
  for (const fs::path& path : {cache.path, cache.files().at(0)}) {
    for (const fs::perms open : {fs::perms::group_write, fs::perms::others_write}) {
      fs::permissions(path, open, fs::perm_options::add);
      CHECK(builds("a"));
      fs::permissions(path, open, fs::perm_options::remove);
      CHECK_FALSE(builds("a"));
    }
    if (geteuid() != 0) continue;
    REQUIRE(chown(path.c_str(), 65534, 65534) == 0);
    CHECK(builds("a"));
    REQUIRE(chown(path.c_str(), 0, 0) == 0);
  }
}

TEST_CASE("beyond its size the cache drops what was used longest ago, and only its own files") {
  const FreshCache cache;
  const Setting small("TILE_CACHE_MIB", "1");
  constexpr size_t third = 340000;
  for (const char* name : {"a", "b", "c"}) builds(name, third);
  detail::write_file(cache.path / "notes.kernel", std::string(4 * third, 'x'));
  for (const fs::path& file : cache.files())
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(2));
  CHECK_FALSE(builds("a", third));
  CHECK_FALSE(builds("c", third));
  CHECK(builds("d", third));
  for (const char* name : {"a", "c", "d"}) CHECK_FALSE(builds(name, third));
  CHECK(builds("b", third));
  CHECK(cache.files().size() == 4);
  CHECK(fs::exists(cache.path / "notes.kernel"));

  const Setting wrong("TILE_CACHE_MIB", "1G");
  check_contains(error_of([] { builds("a"); }), {"TILE_CACHE_MIB must be a whole number"});
}

TEST_CASE("the cache is in the user's cache folder") {
  const FreshCache place;
  const Setting unset("TILE_CACHE_DIR", "");
  const Setting home("HOME", place.file("home"));
  const Setting relative("XDG_CACHE_HOME", "ignored");
  CHECK(detail::cache_folder() == fs::path(place.file("home/.cache/tile")));
  const Setting caches("XDG_CACHE_HOME", place.file("caches"));
  CHECK(detail::cache_folder() == fs::path(place.file("caches/tile")));
}
