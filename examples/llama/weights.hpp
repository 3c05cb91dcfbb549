// Brings a checkpoint's tensors into the forms that the kernels read.
#pragma once

#include <cstring>

#include "checkpoint.hpp"
#include "engine.hpp"

namespace llama {

/// A matrix on the device.
struct Weights {
  std::string form;
  int64_t rows;
  int64_t columns;
  tile::View codes;
  tile::View scales;

  tile::Arguments tensors() const { return tile::Arguments::of(codes, scales); }
};

class Loader {
 public:
  Loader(const Checkpoint& checkpoint, Engine& engine) : checkpoint_(checkpoint), engine_(engine) {}

  tile::View vector(const std::string& name) {
    const StoredTensor& stored = checkpoint_.tensors.at(name);
    return engine_.kept(converted<float>(stored).data(), {stored.columns});
  }

  /// A CPU reads bfloat16 where the file has it.
  Weights matrix(const std::string& name) {
    const StoredTensor& stored = checkpoint_.tensors.at(name);
    if (engine_.device.is_cuda() || stored.type != "BF16" || reinterpret_cast<uintptr_t>(stored.bytes) % 2 != 0)
      return copied(stored);
    return dense(stored,
                 tile::View(reinterpret_cast<const tile::bfloat16*>(stored.bytes), {stored.rows, stored.columns}));
  }

  /// The rows of the queries, keys and values, with neighbours of one type joined. RoPE's pairs are half a head apart.
  std::vector<Weights> projections(const std::string& layer) {
    const int64_t dim = checkpoint_.dim();
    std::vector<Weights> all;
    std::vector<uint8_t>& bytes = joined_bytes_;
    bytes.clear();
    StoredTensor joined;
    for (const std::string part : {"q", "k", "v"}) {
      const StoredTensor& stored = checkpoint_.tensors.at(fmt::format("{}attn_{}.weight", layer, part));
      if (stored.type != joined.type && joined.rows > 0) {
        all.push_back(copied(std::exchange(joined, {})));
        bytes.clear();
      }
      for (int64_t row = 0; row < stored.rows; ++row) {
        const int64_t i = row % dim;
        const bool moves = checkpoint_.pairs_are_neighbours && part != "v";
        const int64_t source = moves ? row - i + i % (dim / 2) * 2 + i / (dim / 2) : row;
        bytes.insert(bytes.end(), stored.bytes + source * stored.row_bytes,
                     stored.bytes + (source + 1) * stored.row_bytes);
      }
      joined = {stored.type, joined.rows + stored.rows, stored.columns, stored.row_bytes, bytes.data()};
    }
    all.push_back(copied(joined));
    return all;
  }

 private:
  /// How one of GGUF's types is packed.
  struct Packing {
    int64_t bits;
    int64_t group;
    int64_t parts;
  };

  template <class T>
  static std::vector<T> converted(const StoredTensor& stored) {
    std::vector<T> values(static_cast<size_t>(stored.rows * stored.columns));
    const auto convert = [&](auto element) {
      for (size_t i = 0; i < values.size(); ++i) {
        std::memcpy(static_cast<void*>(&element), stored.bytes + i * sizeof element, sizeof element);
        values[i] = T(static_cast<float>(element));
      }
    };
    stored.type == "F32" ? convert(0.0F) : (stored.type == "F16" ? convert(tile::half()) : convert(tile::bfloat16()));
    return values;
  }

  static Weights dense(const StoredTensor& stored, const tile::View& elements) {
    return {"dense", stored.rows, stored.columns, elements,
            tile::View(static_cast<const tile::bfloat16*>(nullptr), {0})};
  }

  Weights copied(const StoredTensor& stored) {
    const std::map<std::string, Packing> packings{
        {"Q8_0", {8, 32, 1}}, {"Q4_0", {4, 32, 1}}, {"Q4_K", {4, 32, 2}}, {"Q6_K", {8, 16, 1}}};
    if (packings.contains(stored.type)) return packed(stored, packings.at(stored.type));
    const tile::Dims shape{stored.rows, stored.columns};
    if (stored.type == "BF16")
      return dense(stored, engine_.kept(reinterpret_cast<const tile::bfloat16*>(stored.bytes), shape));
    return dense(stored, engine_.kept(converted<tile::bfloat16>(stored).data(), shape));
  }

  Weights packed(const StoredTensor& stored, const Packing& packing) {
    const auto [bits, group, parts] = packing;
    const bool on_gpu = engine_.device.is_cuda();
    const std::string form = on_gpu ? "mma" : "lanes";
    const int64_t steps = tile::ceildiv(stored.columns, 128);
    const int64_t panels = tile::ceildiv(stored.rows, 32);
    const tile::View codes = engine_.allocate<uint32_t>(on_gpu ? tile::Dims{steps, stored.rows, 4 * bits}
                                                               : tile::Dims{panels, stored.columns * bits / 32, 32});
    const tile::View scales = on_gpu ? engine_.allocate<tile::bfloat16>({steps, 128 / group, parts, stored.rows})
                                     : engine_.allocate<tile::half>({panels, stored.columns / group, parts, 32});
    const tile::Array<uint8_t> file = engine_.copied(stored.bytes, {stored.rows, stored.row_bytes});
    engine_.run({{fmt::format("repack_{}_{}", stored.type, form),
                  tile::Arguments::of(file, codes, scales, tile::set<"K">(stored.columns))}});
    engine_.synchronize();
    return {form, stored.rows, stored.columns, read_only(codes), read_only(scales)};
  }

  const Checkpoint& checkpoint_;
  Engine& engine_;
  std::vector<uint8_t> joined_bytes_;  // kept from layer to layer, since fresh pages cost more than the copy
};

}  // namespace llama
