// Generates tokens with a Llama model: llama TARGET CONTEXT TEMPERATURE TOP_K TOP_P SEED
//
// tools/generate runs it, and turns text into tokens and back. The standard input has the model's description, and then
// requests. Each token of a reply is printed on a line as it comes, and then an empty line.
#include <fstream>
#include <iostream>

#include "model.hpp"

namespace {

struct Request {
  int64_t most = 0;
  std::string logits_file;  // if not empty, it gets the floats that each token was drawn from
  std::vector<int32_t> stops;
  std::vector<int32_t> prompt;
};

bool read(std::istream& in, Request& request) {
  in >> request.most >> std::quoted(request.logits_file);
  request.stops = llama::read_list<int32_t>(in);
  request.prompt = llama::read_list<int32_t>(in);
  return !in.fail();
}

void reply(llama::Model& model, const Request& request, bool on_gpu) {
  std::ofstream logits;
  logits.exceptions(std::ios::failbit | std::ios::badbit);
  if (!request.logits_file.empty()) logits.open(request.logits_file, std::ios::binary);
  const int64_t burst = on_gpu && !logits.is_open() ? 8 : 1;  // steps between two waits for the device
  const int64_t end = std::ssize(request.prompt) + request.most;
  model.prefill(request.prompt);
  for (int64_t shown = std::ssize(request.prompt), drawn = shown + 1; shown < end;) {
    if (logits.is_open()) {
      const std::vector<float> row = model.logits();
      logits.write(reinterpret_cast<const char*>(row.data()), std::ssize(row) * int64_t{sizeof(float)}).flush();
    }
    for (const std::vector<int32_t> tokens = model.tokens(); shown < drawn; ++shown) {
      const int32_t token = tokens[static_cast<size_t>(shown)];
      if (std::ranges::count(request.stops, token) > 0) return;
      std::cout << token << std::endl;
    }
    for (; drawn < std::min(shown + burst, end); ++drawn) model.decode();
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 7)
    throw std::runtime_error("Usage: llama TARGET CONTEXT TEMPERATURE TOP_K TOP_P SEED. tools/generate runs it");
  const tile::Target target(argv[1]);
  const int64_t context = std::stoll(argv[2]);
  const llama::Checkpoint checkpoint(std::cin);
  llama::Model model(checkpoint, target, context,
                     {std::stof(argv[3]), std::stoll(argv[4]), std::stof(argv[5]), std::stoull(argv[6])});
  for (Request request; read(std::cin, request); std::cout << std::endl) {
    if (request.prompt.empty() || std::ssize(request.prompt) + request.most > context)
      throw std::runtime_error(fmt::format("a prompt needs a token, and with its reply may have {}", context));
    reply(model, request, target.is_cuda());
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
