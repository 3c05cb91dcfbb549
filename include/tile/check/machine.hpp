// The state that the interpreter and the simulator share: threads, their memory, and expressions over them.
// A cohort is the blocks that run at once: one block, a cluster, or with sync_grid the whole grid.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <deque>
#include <utility>

#include <functional>
#include "tile/analysis/effects.hpp"
#include "tile/check/memory.hpp"
#include "tile/check/stretches.hpp"
#include "tile/ir/binding.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// A variable, or an element of a thread's own array.
struct Register {
  Datum datum;
  uint16_t mmas_in_flight = 0;
  uint16_t last_used = 0;  // the thread's count of wgmma fences at the time
};

struct Thread : Agent {
  size_t step = 0;
  List<Register> registers;
  uint16_t warpgroup_fences = 0;
  const Stmt* last_mma = nullptr;
};

/// Where a buffer's elements are: in `memory` from byte `base`, or else in a thread's registers from that one.
struct Storage {
  Buffer buffer;
  Memory* memory = nullptr;
  int64_t base = 0;
  List<int64_t> shape{};
  List<int64_t> strides{};
  int64_t elements = 0;
  bool restricted = false;
};

/// An expression with its variables and buffers looked up. An access is a Load.
struct Code {
  Op op = Op::Literal;
  DType type = index_type;
  Bits bits = 0;  // a literal, or a variable's register
  const Storage* storage = nullptr;
  List<Code> args{};
};

/// One statement, or a part of one. With a `group`, that many neighbouring threads arrive and `together` runs once.
struct Step {
  static constexpr int64_t whole_block = -1;
  static constexpr int64_t whole_cohort = -2;
  static constexpr int64_t whole_warp = -3;  // which may be the block's last, and short
  static constexpr int64_t warpgroup = 4 * warp_lanes;
  const Stmt* site;
  std::function<bool(Thread&)> run{};  // false if the thread must wait
  int64_t group = 1;
  std::function<void(std::span<Thread>)> together{};
  const Stmt* endless_loop = nullptr;  // the outermost While around it
  int64_t first_thread = 0;            // where the groups start
};

/// One launch, compiled to steps. Tensors are accessed by one index per axis, with the rule for their edges, unless the
/// function is lowered: then by flat offsets that must be inside.
class Machine {
 public:
  Machine(const Function& function, const Call& call, const Arguments& arguments, const Launch& launch,
          int64_t cohort_size)
      : lowered_(function.stage == Stage::Optimized),
        threads_(static_cast<size_t>(integer_of(launch.threads))),
        ordering_(cohort_size, integer_of(launch.threads)) {
    const BufferSet written = effects_of(launch.body).written;
    map_tensors(function, call, arguments, written);
    map_address_spaces(address_spaces_in(launch.body));
    // NVRTC extends the promise about one written tensor to the others.
    const bool all = any_of(written, [&](const Buffer& buffer) { return launch.restricts(buffer); });
    for (auto& [tensor, storage] : storages_) storage.restricted = all || launch.restricts(tensor);
    for (size_t i = 0; i < function.parameters.size(); ++i) {
      if (function.parameters[i].scalar) constants_[function.parameters[i].scalar] = call.values[i];
    }
    for (size_t i = 0; i < function.dynamic.size(); ++i)
      constants_[function.dynamic[i]] = call.values[function.parameters.size() + i];
  }
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  Ordering& ordering() { return ordering_; }
  /// Among the threads of the cohort.
  size_t index_of(const Thread& thread) const {
    return static_cast<size_t>(thread.rank) * threads_ + static_cast<size_t>(thread.agent);
  }
  bool lowered() const { return lowered_; }
  List<Step>& steps() { return steps_; }
  const Stmt& site(const Thread& thread) const { return *steps_[thread.step].site; }
  SourceLocation where(const Thread& thread) const { return site(thread).location(); }

  // Compiling.

  size_t new_registers(int64_t count) {
    return std::exchange(register_count_, register_count_ + static_cast<size_t>(count));
  }
  size_t bind(const Variable& variable) { return variables_[variable] = new_registers(1); }

  /// Each block's memory. Tiles are declared in it afterwards.
  void reserve_block_memory(int64_t bytes, int64_t granule) {
    block_size_ = bytes;
    block_bytes_.resize(static_cast<size_t>(bytes * ordering_.cohort_size()));
    block_memory_ = &memories_.emplace_back(ordering_, block_bytes_.data(), std::ssize(block_bytes_), granule, true);
  }
  Memory& block_memory() { return *block_memory_; }

  /// In the block's memory at `offset`, or in registers if that is negative.
  const Storage& declare(const Buffer& tile, int64_t offset) {
    const List<int64_t> shape = integers_of(tile->shape);
    List<int64_t> strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
    if (const auto* found = storages_.find(tile); found != nullptr) return *found;
    const int64_t base = offset >= 0 ? offset : static_cast<int64_t>(new_registers(product(shape)));
    return storages_[tile] = {tile, offset >= 0 ? block_memory_ : nullptr, base, shape, strides, product(shape)};
  }

  Code compile(const Access& access) { return compile(load(access)); }
  Code compile(const Expr& value) {
    Code code{value->op, value->type, value->bits};
    if (value->variable) {
      const auto* constant = constants_.find(value->variable);
      return constant != nullptr ? Code{Op::Literal, value->type, *constant}
                                 : Code{Op::Variable, value->type, variables_.at(value->variable)};
    }
    if (value->buffer) code.storage = &storages_.at(value->buffer);
    for (const Expr& arg : value->args) code.args.push_back(compile(arg));
    return code;
  }

  // Running.

  /// Gives `per_block` threads for each block.
  List<Thread> start_cohort(int64_t first_block, size_t per_block) {
    ordering_.start_cohort(first_block);
    block_memory_->forget_everything();
    List<Thread> threads(per_block * static_cast<size_t>(ordering_.cohort_size()));
    proxy_fences_.assign(threads.size(), {});
    for (size_t i = 0; i < threads.size(); ++i) {
      threads[i].agent = static_cast<int64_t>(i % per_block);
      threads[i].rank = static_cast<int32_t>(i / per_block);
      threads[i].block = static_cast<int32_t>(first_block) + threads[i].rank;
      threads[i].registers.resize(register_count_);
    }
    return threads;
  }
  /// What messages call an agent.
  void name_agents(const char* noun) { agent_noun_ = noun; }
  void proxy_fence(const Thread& thread) { proxy_fences_[index_of(thread)].push_back(ordering_.now(thread)); }
  uint32_t fence_count(const Thread& thread) const {
    return lowered_ ? static_cast<uint32_t>(proxy_fences_[index_of(thread)].size()) : 0;
  }

  // Half of all values are leaves, which then cost no call.
  [[gnu::always_inline]] Datum evaluate(Thread& thread, const Code& code) {
    if (code.op == Op::Literal) return {code.bits};
    return code.op == Op::Variable ? thread.registers[code.bits].datum : evaluate_operation(thread, code);
  }

  Datum evaluate_operation(Thread& thread, const Code& code) {
    switch (code.op) {
      case Op::Load: {
        const int64_t element = locate(thread, code);
        return element == outside ? Datum() : read(thread, *code.storage, element);
      }
      case Op::Address: return {to_bits(address_of(*code.storage, locate(thread, code)))};
      default: break;
    }
    const Datum first = evaluate(thread, code.args[0]);
    if (code.op == Op::Select) {
      const Datum chosen = evaluate(thread, code.args[first.bits != 0 ? 1 : 2]);
      return {chosen.bits, std::max(first.unwritten, chosen.unwritten)};
    }
    if ((code.op == Op::And && first.bits == 0) || (code.op == Op::Or && first.bits != 0)) return first;
    const Datum second = code.args.size() > 1 ? evaluate(thread, code.args[1]) : Datum();
    const uint32_t unwritten = std::max(first.unwritten, second.unwritten);
    const std::optional<Bits> result = apply_op(code.op, code.type, code.args[0].type, first.bits, second.bits);
    if (!result && unwritten == 0)
      fail(where(thread), "this {}",
           is_division(code.op) ? "divides by zero" : "shifts by a negative amount, or by the type's width or more");
    return {result.value_or(0), unwritten};
  }

  /// A value that decides something, and so must come from written memory.
  int64_t decide(Thread& thread, const Code& code) {
    return as_integer(expect_written(thread, evaluate(thread, code)).bits);
  }

  static constexpr int64_t outside = -1;

  /// The first of `count` neighbouring elements, or `outside` where a tensor's rule applies.
  int64_t locate(Thread& thread, const Code& access, int64_t count = 1) {
    const Storage& storage = *access.storage;
    if (lowered_) {
      const int64_t offset = access.args.empty() ? 0 : decide(thread, access.args[0]);
      if (offset >= 0 && offset + count <= storage.elements) return offset;
      fail(where(thread), "out of bounds: thread {} accesses element {} of `{}`, which has {}", thread.agent,
           offset + (offset < 0 ? 0 : count - 1), storage.buffer->name, storage.elements);
    }
    int64_t element = 0;
    bool inside = true;
    for (size_t axis = 0; axis < access.args.size(); ++axis) {
      const int64_t index = decide(thread, access.args[axis]);
      if (index >= 0 && index < storage.shape[axis]) {
        element += index * storage.strides[axis];
      } else if (storage.buffer->scope == Scope::Global) {
        inside = false;
      } else {
        fail(where(thread), "out of bounds: index {} on axis {} of `{}`, which has extent {}. Stay inside the tile",
             index, axis, storage.buffer->name, storage.shape[axis]);
      }
    }
    return inside ? element : outside;
  }

  /// The first of `count` elements that one access moves, and that must be aligned to their total size.
  int64_t locate_aligned(Thread& thread, const Code& access, int64_t count) {
    const Storage& storage = *access.storage;
    const int64_t element = locate(thread, access, count);
    const int64_t bytes = bytes_of(storage.buffer->type);
    const int64_t start = storage.buffer->scope == Scope::Global
                              ? reinterpret_cast<int64_t>(storage.memory->at(storage.base))
                          : storage.memory != nullptr ? storage.base
                                                      : 0;
    if ((start + element * bytes) % (count * bytes) == 0) return element;
    fail(where(thread), "misaligned: thread {} accesses {} bytes at element {} of `{}`", thread.agent, count * bytes,
         element, storage.buffer->name);
  }

  /// `count` elements that start at a whole 32-bit register.
  int64_t locate_words(Thread& thread, const Code& registers, int64_t count) {
    const int64_t first = locate(thread, registers, count);
    if (first * bytes_of(registers.type) % 4 != 0)
      fail(where(thread), "misaligned: a matrix operand starts at the odd register {} of `{}`", first,
           registers.storage->buffer->name);
    return first;
  }

  static int64_t address_of(const Storage& storage, int64_t element) {
    return storage.base + element * bytes_of(storage.buffer->type);
  }

  /// Like address_of, but in the memory of all the cohort's blocks.
  int64_t place_of(const Thread& thread, const Storage& storage, int64_t element) const {
    return address_of(storage, element) + (storage.memory == block_memory_ ? thread.rank * block_size_ : 0);
  }
  /// The tile of the cohort's block `rank`, for `thread` to use as its own.
  Storage in_block(const Thread& thread, const Storage& tile, int64_t rank) const {
    return {tile.buffer, tile.memory, tile.base + (rank - thread.rank) * block_size_, {}, {}, tile.elements};
  }

  /// Records an access to `count` elements in memory.
  void touch(const Thread& thread, const Storage& storage, int64_t element, int64_t count, Touch kind,
             const Flight* flight = nullptr) {
    if (storage.memory == nullptr) return;
    if (storage.buffer->addressed) {
      for (const int64_t end : {element, element + count - 1})
        expect_reachable(thread, storage.memory->at(address_of(storage, end)));
    }
    if (storage.restricted && (kind == Touch::Atomic || (kind == Touch::Write && flight != nullptr))) {
      fail(where(thread), "broken promise: `{}` is printed as __restrict__, but this {} writes it for all to see",
           storage.buffer->name, site(thread).keyword());
    }
    const Event event{&site(thread), storage.buffer.get(), flight, ordering_.now(thread), fence_count(thread),
                      kind,          storage.restricted};
    storage.memory->touch(place_of(thread, storage, element), count * bytes_of(storage.buffer->type), thread, event,
                          agent_noun_, [&](const Event& before) {
                            if (flight != nullptr && flight->by_proxy && storage.memory == block_memory_)
                              expect_fenced(thread, before);
                          });
  }

  /// An element, without recording the access.
  Datum get(Thread& thread, const Storage& storage, int64_t element) {
    Datum datum = storage.memory != nullptr ? storage.memory->get(place_of(thread, storage, element), *storage.buffer)
                                            : use_register(thread, storage, element).datum;
    if (datum.unwritten == Datum::never_written) {
      if (!lowered_)
        fail(where(thread),
             "this reads an element of `{}`, declared at {}, that nothing wrote. Clear or fill it first, or if "
             "another thread writes it, wait for that with sync_threads()",
             storage.buffer->name, to_string(storage.buffer->location));
      datum.unwritten = static_cast<uint32_t>(thread.step) + 1;
    }
    return datum;
  }

  void set(Thread& thread, const Storage& storage, int64_t element, Datum datum) {
    if (storage.buffer->scope == Scope::Global) expect_written(thread, datum);
    if (storage.memory != nullptr)
      return storage.memory->set(place_of(thread, storage, element), storage.buffer->type, datum);
    use_register(thread, storage, element).datum = datum;
  }

  Datum read(Thread& thread, const Storage& storage, int64_t element) {
    touch(thread, storage, element, 1, Touch::Read);
    return get(thread, storage, element);
  }

  void write(Thread& thread, const Storage& storage, int64_t element, Datum datum) {
    touch(thread, storage, element, 1, Touch::Write);
    set(thread, storage, element, datum);
  }

 private:
  /// Tensors that overlap share one Memory, so that races between them are seen.
  void map_tensors(const Function& function, const Call& call, const Arguments& arguments, const BufferSet& written) {
    for (const Stretch& stretch : stretches_of(arguments)) {
      int64_t granule = 8;
      bool tracked = false;
      for (const size_t i : stretch.tensors) {
        granule = std::min(granule, bytes_of(function.parameters[i].tensor->type));
        tracked = tracked || written.contains(function.parameters[i].tensor);
      }
      Memory& memory = memories_.emplace_back(ordering_, stretch.first, stretch.end - stretch.first, granule, tracked);
      for (const size_t i : stretch.tensors) {
        const Buffer& tensor = function.parameters[i].tensor;
        const View& view = arguments.positional()[i].tensor.value();
        Storage storage{tensor, &memory, static_cast<std::byte*>(view.data()) - stretch.first,
                        {},     {},      view.span_bytes() / bytes_of(tensor->type)};
        for (const Expr& extent : tensor->shape) storage.shape.push_back(evaluate_in(function, call, extent));
        for (const Expr& stride : strides_of(tensor)) storage.strides.push_back(evaluate_in(function, call, stride));
        storages_.insert(tensor, std::move(storage));
      }
    }
  }

  void map_address_spaces(const BufferSet& spaces) {
    if (spaces.empty()) return;
    int64_t granule = 8;
    for (const Buffer& space : spaces) granule = std::min(granule, bytes_of(space->type));
    Memory& memory = memories_.emplace_back(ordering_, granule);
    for (const Buffer& space : spaces)
      storages_.insert(space, {space, &memory, 0, integers_of(space->shape), {0, 1}, integer_of(space->shape[1])});
  }

  void expect_reachable(const Thread& thread, std::byte* address) {
    const auto number = reinterpret_cast<uintptr_t>(address);
    for (const auto& [tensor, storage] : storages_) {
      if (tensor->scope != Scope::Global || tensor->may_alias) continue;
      if (number - reinterpret_cast<uintptr_t>(storage.memory->at(storage.base)) <
          to_bits(storage.elements * bytes_of(tensor->type)))
        fail(where(thread),
             "this element of a tensor_at lies in `{0}`. Use `{0}` itself, or name it in annotate_restrict_buffers",
             tensor->name);
    }
    const auto page_bytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    if (mapped_pages_.insert(number / page_bytes) && msync(address - number % page_bytes, page_bytes, MS_ASYNC) != 0)
      fail(where(thread),
           "this reaches the address {:#x}, which is not the host's memory. Check the pointer and the extents of its "
           "tensor_at",
           number);
  }

  Datum expect_written(const Thread& thread, Datum datum) const {
    if (datum.unwritten == 0) return datum;
    fail(steps_[datum.unwritten - 1].site->location(),
         "read of unwritten memory: thread {} uses, at {}, a value that this read before anything wrote it",
         thread.agent, to_string(where(thread)));
  }

  Register& use_register(Thread& thread, const Storage& storage, int64_t element) const {
    Register& used = thread.registers[static_cast<size_t>(storage.base + element)];
    if (used.mmas_in_flight > 0) {
      fail(where(thread),
           "data in flight: thread {} uses a register of `{}` before the wgmma at {} has been waited for", thread.agent,
           storage.buffer->name, to_string(thread.last_mma->location()));
    }
    used.last_used = thread.warpgroup_fences;
    return used;
  }

  /// An ordinary access reaches the other proxy by its thread's next fence, and another thread by a barrier after that.
  /// An asynchronous one counts as the access of any thread that has waited for it.
  void expect_fenced(const Thread& thread, const Event& before) const {
    if (before.flight != nullptr && before.flight->by_proxy) return;
    const auto is_fenced = [&](const Moment& by, uint32_t next) {
      const List<Moment>& fences = proxy_fences_[static_cast<size_t>(by.block - thread.block + thread.rank) * threads_ +
                                                 static_cast<size_t>(by.agent)];
      return next < fences.size() && (ordering_.precedes(fences[next], thread) ||
                                      (before.site->is<MbarrierInit>() && ordering_.has_met_since(fences[next])));
    };
    if (before.flight == nullptr && is_fenced(before.when, before.fences)) return;
    for (size_t i = 0; before.flight != nullptr && i < before.flight->waits.size(); ++i) {
      if (is_fenced(before.flight->waits[i], before.flight->fences[i])) return;
    }
    fail(where(thread),
         "missing proxy fence: this {} uses bytes of `{}` that thread {} {} at {}, with no fence and barrier "
         "between",
         site(thread).keyword(), before.buffer->name, before.when.agent,
         before.touch == Touch::Read ? "loaded" : "stored", to_string(before.site->location()));
  }

  bool lowered_;
  Set<uintptr_t> mapped_pages_;
  size_t threads_;
  Ordering ordering_;
  List<Step> steps_;
  Map<Variable, Bits> constants_;
  Map<Variable, size_t> variables_;
  Map<Buffer, Storage> storages_;
  std::deque<Memory> memories_;
  List<std::byte> block_bytes_;
  Memory* block_memory_ = nullptr;
  size_t register_count_ = 0;
  int64_t block_size_ = 0;
  List<List<Moment>> proxy_fences_;  // per thread
  const char* agent_noun_ = "thread";
};

}  // namespace tile::detail
