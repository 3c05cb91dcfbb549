// A model's sizes, and its tensors in their files, as checkpoint.py describes them.
#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <iomanip>
#include <istream>
#include <map>
#include <memory>
#include <vector>

namespace llama {

/// A matrix as its file has it. A vector is one row.
struct StoredTensor {
  std::string type;  // as GGUF names it
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_bytes = 0;
  const uint8_t* bytes = nullptr;
};

/// A count, and then so many values.
template <class T>
std::vector<T> read_list(std::istream& in) {
  size_t count = 0;
  std::vector<T> values;
  in >> count;
  for (T value{}; values.size() < count && in >> value;) values.push_back(value);
  return values;
}

class Checkpoint {
 public:
  explicit Checkpoint(std::istream& in) {
    size_t count = 0;
    in >> layers >> heads >> kv_heads >> epsilon >> pairs_are_neighbours;
    frequencies = read_list<float>(in);
    for (in >> count; in && tensors.size() < count;) {
      std::string name;
      std::string path;
      StoredTensor tensor;
      size_t offset = 0;
      if (!(in >> name >> tensor.type >> tensor.rows >> tensor.columns >> tensor.row_bytes >> std::quoted(path) >>
            offset))
        break;
      if (offset + static_cast<size_t>(tensor.rows * tensor.row_bytes) > std::filesystem::file_size(path))
        throw std::runtime_error(fmt::format("{} is cut short: it ends inside {}", path, name));
      tensor.bytes = mapped(path) + offset;
      tensors[name] = tensor;
    }
    if (!in) throw std::runtime_error("the model's description is cut short. Run this program through tools/generate");
  }

  int64_t dim() const { return 2 * std::ssize(frequencies); }

  int layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  float epsilon = 0;
  bool pairs_are_neighbours = false;  // in the rows of queries and keys that RoPE turns together
  std::vector<float> frequencies;
  std::map<std::string, StoredTensor> tensors;  // by GGUF's names

 private:
  const uint8_t* mapped(const std::string& path) {
    std::shared_ptr<void>& file = files_[path];
    if (!file) {
      const size_t size = std::filesystem::file_size(path);
      const int handle = open(path.c_str(), O_RDONLY);
      void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, handle, 0);
      close(handle);
      if (memory == MAP_FAILED) throw std::runtime_error(fmt::format("cannot read {}", path));
      file.reset(memory, [size](void* start) { munmap(start, size); });
    }
    return static_cast<const uint8_t*>(file.get());
  }

  std::map<std::string, std::shared_ptr<void>> files_;
};

}  // namespace llama
