// Softmax and attention through C, beside PyTorch, which runs in cpu_pytorch.py and takes turns with this process.
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cpu.hpp"
#include "tile/support/files.hpp"

namespace bench {
namespace {

using namespace tile;

class PyTorch {
 public:
  explicit PyTorch(const Target& target) {
    if (detail::cpu_of(target).unit == detail::VectorUnit::Avx2) {
      setenv("ATEN_CPU_CAPABILITY", "avx2", 1);
      setenv("MKL_ENABLE_INSTRUCTIONS", "AVX2", 1);
      setenv("ONEDNN_MAX_CPU_ISA", "AVX2", 1);
    }
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
      throw std::runtime_error("cannot make a socket pair");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
    std::string python = "python3";
    std::string script = TILE_SOURCE_FOLDER "/bench/cpu_pytorch.py";
    std::string folder = folder_.file("");
    char* const command[] = {python.data(), script.data(), folder.data(), nullptr};
    if (posix_spawnp(&child_, command[0], &actions, nullptr, command, environ) != 0) child_ = 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    socket_ = ends[0];
  }
  PyTorch(const PyTorch&) = delete;
  PyTorch& operator=(const PyTorch&) = delete;
  ~PyTorch() {
    close(socket_);
    if (child_ != 0) waitpid(child_, nullptr, 0);
  }

  /// Its answer to a line, or nothing if it has ended.
  std::string ask(const std::string& request) const {
    const std::string line = request + "\n";
    std::string answer;
    if (send(socket_, line.data(), line.size(), MSG_NOSIGNAL) < 0) return answer;
    for (char c = 0; read(socket_, &c, 1) == 1 && c != '\n';) answer += c;
    return answer;
  }

  void give(const std::string& name, const Array<float>& tensor) const {
    detail::write_file(folder_.file(name),
                       {reinterpret_cast<const char*>(tensor.begin()), reinterpret_cast<const char*>(tensor.end())});
  }

  /// Checks `run` against the operation of that name, and gives the paired times.
  template <std::invocable Run>
  Paired compare(const std::string& operation, int threads, Array<float>& result, double scale, const Run& run) const {
    std::fill(result.begin(), result.end(), NAN);
    run();
    if (ask(fmt::format("save {} {}", operation, threads)).empty()) throw std::runtime_error("PyTorch failed");
    const std::string bytes = detail::read_file(folder_.file("result"));
    Array<float> expected(result.shape());
    if (std::ssize(bytes) != 4 * result.size()) throw std::runtime_error("PyTorch's result has another size");
    std::memcpy(expected.data(), bytes.data(), bytes.size());
    expect_close(
        result, [&](int64_t i) { return expected[i]; }, 1e-5, scale);
    const auto peer = [&] {
      wait_until_idle();
      return std::stod(ask(fmt::format("time {} {}", operation, threads)));
    };
    return paired(cpu_pairs, peer, [&] { return seconds_alone(run); });
  }

 private:
  detail::TemporaryFolder folder_;
  pid_t child_ = 0;
  int socket_ = -1;
};

void print(const char* work, int threads, const Paired& times) {
  fmt::print("{}, {} threads: {:.2f} ms, PyTorch {:.2f}, ratio {:.3f}\n", work, threads, 1e3 * times.second,
             1e3 * times.first, times.ratio);
}

}  // namespace

void cpu_beside_pytorch(const Target& target) {
  const PyTorch torch(target);
  const Array<float> x = normal_array<float>({4096, 4096}, 1);
  Array<float> y(x.shape());
  const Array<float> q = normal_array<float>({8, 2048, 64}, 2);
  const Array<float> k = normal_array<float>(q.shape(), 3);
  const Array<float> v = normal_array<float>(q.shape(), 4);
  Array<float> out(q.shape());
  for (const auto& [name, tensor] : {std::pair{"x", &x}, {"q", &q}, {"k", &k}, {"v", &v}}) torch.give(name, *tensor);
  const std::string version = torch.ask("load");
  if (version.empty()) throw Unavailable("python3 with PyTorch was not found");
  fmt::print("{}\n", version);

  const Executable softmax = compile(find_kernel("cpu_softmax"), target, x, y);
  const Executable attention = compile(find_kernel("cpu_attention"), target, q, k, v, out);
  for (const int threads : thread_counts()) {
    set_cpu_threads(threads);
    print("softmax 4096x4096", threads, torch.compare("softmax", threads, y, 0, [&] { softmax(x, y); }));
    print("attention 8x2048x64", threads,
          torch.compare("attention", threads, out, 0.1, [&] { attention(q, k, v, out); }));
  }
}

}  // namespace bench
