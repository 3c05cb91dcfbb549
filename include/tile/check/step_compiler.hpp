// Turns a launch into the flat list of steps that each thread of a Machine runs. It knows the statements that mean the
// same before and after lowering; the interpreter and the simulator emit the steps of their own statements through it.
#pragma once

#include <cstdio>

#include "tile/check/scheduler.hpp"
#include "tile/ir/call_grid.hpp"
#include "tile/ir/host_functions.hpp"

namespace tile::detail {

/// Where a launch has only as many as the GPU holds at once, the checkers hold two, so that each gets several tiles.
inline int64_t running_clusters(const Function& function, const Call& call, const Stmt& launch) {
  const int64_t asked = block_count(function, call, launch);
  return launch.as<Launch>()->clusters ? std::min<int64_t>(asked, 2) : asked;
}

class StepCompiler {
 public:
  /// Compiles a statement, or gives false to leave it to the StepCompiler. It must take each Allocate.
  using CompileOwn = FunctionRef<bool(const Stmt&)>;

  StepCompiler(const Function& function, const Call& call, const Arguments& arguments, const Stmt& launch)
      : blocks_(running_clusters(function, call, launch) * launch.as<Launch>()->cluster_size),
        machine_(function, call, arguments, *launch.as<Launch>(),
                 contains<GridBarrier>({launch}) ? blocks_ : launch.as<Launch>()->cluster_size),
        scheduler_(machine_, arguments.step_limit()),
        site_(&launch) {}

  int64_t blocks() const { return blocks_; }
  Machine& machine() { return machine_; }
  Scheduler& scheduler() { return scheduler_; }

  /// A step that never waits.
  template <CallableObject<Thread&> Run>
  void emit(Run run) {
    emit_waiting([run = std::move(run)](Thread& thread) { return run(thread), true; });
  }
  /// A step that is tried again until it gives true.
  void emit_waiting(std::function<bool(Thread&)> run) {
    machine_.steps().push_back({site_, std::move(run), 1, {}, endless_loop_});
  }
  /// A step that runs once for `group` neighbouring threads, when all of them have reached it.
  void emit_together(int64_t group, std::function<void(std::span<Thread>)> run, int64_t first_thread = 0) {
    machine_.steps().push_back({site_, {}, group, std::move(run), nullptr, first_thread});
  }
  void emit_end() { machine_.steps().push_back({site_}); }

  /// A place to jump to, which may be known only after the jump is compiled.
  struct Label {
    size_t* step = nullptr;
  };
  Label new_label() { return {&labels_.emplace_back()}; }
  void mark(Label label) { *label.step = machine_.steps().size(); }
  static void jump(Thread& thread, Label label) { thread.step = *label.step - 1; }

  void compile_launch(const Block& body, CompileOwn compile_own) {
    compile_own_ = &compile_own;
    exit_ = new_label();
    compile(body);
    mark(exit_);
    emit_end();
    compile_own_ = nullptr;
  }

  void compile(const Block& block) {
    const Stmt* outer = site_;
    for (const Stmt& stmt : block) {
      site_ = &stmt;
      if (!(*compile_own_)(stmt)) compile_common(stmt);
    }
    site_ = outer;
  }

  /// Counts `variable` up to `extent` around what `body` compiles.
  void compile_counted(const Variable& variable, const Expr& extent, FunctionRef<void()> body) {
    const Code iterations = machine_.compile(extent);
    const size_t counter = machine_.bind(variable);
    const size_t limit = machine_.new_registers(1);
    const Label start = new_label();
    const Label end = new_label();
    emit([=, this](Thread& thread) {
      thread.registers[counter].datum = {};
      thread.registers[limit].datum = {to_bits(machine_.decide(thread, iterations))};
      if (as_integer(thread.registers[limit].datum.bits) <= 0) jump(thread, end);
    });
    mark(start);
    const Label outer = std::exchange(break_, end);
    body();
    break_ = outer;
    emit([=](Thread& thread) {
      if (++thread.registers[counter].datum.bits < thread.registers[limit].datum.bits) jump(thread, start);
    });
    mark(end);
  }

  /// A tile at `offset` in the block's memory, or with -1 in each thread's registers.
  void compile_allocate(const Buffer& tile, int64_t offset) {
    const Storage& storage = machine_.declare(tile, offset);
    // Once lowered, each thread passes a shared tile's declaration at its own time, so that does nothing.
    if (storage.memory != nullptr && machine_.lowered()) return;
    emit([this, &storage](Thread& thread) {
      if (storage.memory != nullptr)
        return storage.memory->forget(machine_.place_of(thread, storage, 0),
                                      storage.elements * bytes_of(storage.buffer->type));
      for (int64_t i = 0; i < storage.elements; ++i)
        thread.registers[static_cast<size_t>(storage.base + i)].datum = {0, Datum::never_written};
    });
  }

 private:
  void compile_common(const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) {
      const Code value = machine_.compile(let->value);
      emit([this, value, target = machine_.bind(let->variable)](Thread& thread) {
        thread.registers[target].datum = machine_.evaluate(thread, value);
      });
    } else if (const auto* store = stmt.as<Store>()) {
      emit([this, target = machine_.compile(store->target), value = machine_.compile(store->value)](Thread& thread) {
        const Datum datum = machine_.evaluate(thread, value);
        if (const int64_t element = machine_.locate(thread, target); element != Machine::outside)
          machine_.write(thread, *target.storage, element, datum);
      });
    } else if (const auto* atomic = stmt.as<Atomic>()) {
      compile_atomic(*atomic);
    } else if (const auto* loop = stmt.as<For>()) {
      compile_counted(loop->variable, loop->extent, [&] { compile(loop->body); });
    } else if (const auto* endless = stmt.as<Loop>()) {
      compile_endless(stmt, endless->body);
    } else if (const auto* branch = stmt.as<Branch>()) {
      compile_branch(*branch);
    } else if (stmt.is<BreakLoop>() || stmt.is<ExitBlock>()) {
      emit([target = stmt.is<BreakLoop>() ? break_ : exit_](Thread& thread) { jump(thread, target); });
    } else if (!Modelled::dispatch(stmt, [&](const auto& kind) { this->compile_one(kind); })) {
      internal_error("there is no model of `{}`", stmt.keyword());
    }
  }

  using Modelled = KindList<Barrier, GridBarrier, MemoryFence, Shuffle, Ballot, Print, Fail, Assume, CallFunction>;

  void compile_one(const Barrier& barrier) {
    if (barrier.id == 0)
      return emit_together(Step::whole_block,
                           [this](std::span<Thread> block) { machine_.ordering().block_barrier(block); });
    emit_together(
        barrier.threads, [this](std::span<Thread> group) { machine_.ordering().meet(group); }, barrier.first_thread);
  }
  void compile_one(const GridBarrier& /*barrier*/) {
    emit_together(Step::whole_cohort, [this](std::span<Thread>) { machine_.ordering().cohort_barrier(); });
  }
  void compile_one(const MemoryFence& /*fence*/) {
    emit([this](Thread& thread) { machine_.ordering().memory_fence(thread); });
  }
  void compile_one(const Shuffle& shuffle) {
    const Code value = machine_.compile(shuffle.value);
    const Code source = machine_.compile(shuffle.lane);
    emit_together(
        shuffle.lanes != 0 ? shuffle.lanes : Step::whole_warp,
        [=, this, by_index = shuffle.by_index, result = machine_.bind(shuffle.result)](std::span<Thread> lanes) {
          std::array<Datum, warp_lanes> values;
          for (size_t lane = 0; lane < lanes.size(); ++lane) values[lane] = machine_.evaluate(lanes[lane], value);
          for (size_t lane = 0; lane < lanes.size(); ++lane) {
            const size_t other = (by_index ? 0 : lane) ^ static_cast<size_t>(machine_.decide(lanes[lane], source));
            if (other >= lanes.size())
              fail(machine_.where(lanes[lane]), "lane {} shuffles from lane {}, which does not take part", lane, other);
            lanes[lane].registers[result].datum = values[other];
          }
        });
  }
  void compile_one(const Ballot& ballot) {
    const Code condition = machine_.compile(ballot.condition);
    emit_together(Step::whole_warp, [=, this, result = machine_.bind(ballot.result)](std::span<Thread> lanes) {
      Bits votes = 0;
      for (size_t lane = 0; lane < lanes.size(); ++lane)
        votes |= to_bits(machine_.decide(lanes[lane], condition)) << lane;
      for (Thread& thread : lanes) thread.registers[result].datum = {votes};
    });
  }

  List<Code> compile_all(const Exprs& values) {
    List<Code> codes;
    codes.reserve(values.size());
    for (const Expr& value : values) codes.push_back(machine_.compile(value));
    return codes;
  }
  void compile_one(const Print& print) {
    emit([this, text = print.text, place = compile_all(print.place),
          value = compile_all(print.value.defined() ? Exprs{print.value} : Exprs())](Thread& thread) {
      const auto spell = [&](const Code& code) {
        const Bits bits = to_bits(machine_.decide(thread, code));
        if (is_float(code.type))
          return formatted("{:.{}g}", to_double(code.type, bits), code.type == DType::Float ? 9 : 17);
        return is_signed(code.type) ? std::to_string(as_integer(bits)) : std::to_string(bits);
      };
      const std::string indices = place.empty() ? "" : "(" + join(place, ", ", spell) + ")";
      std::puts((text + indices + (text.empty() || value.empty() ? "" : " = ") + join(value, "", spell)).c_str());
    });
  }
  void compile_one(const Fail& stop) {
    emit([this, text = stop.explanation()](Thread& thread) {
      fail(machine_.where(thread), "{} (in block {})", text, thread.block);
    });
  }
  void compile_one(const Assume& assume) {
    emit([this, breach = assume.breach, condition = machine_.compile(assume.condition)](Thread& thread) {
      if (machine_.decide(thread, condition) != 0) return;
      if (!breach.empty()) fail(machine_.where(thread), "{} (in block {})", breach, thread.block);
      fail(machine_.where(thread), "this assumption is false (in block {}). Correct the data, or assume less",
           thread.block);
    });
  }
  void compile_one(const CallFunction& call) {
    const HostFunctions::Body body = HostFunctions::find(call);
    if (!body)
      fail(site_->location(), "the function `{}` cannot run on the host. Give its DeviceFunction the member `host`",
           call.name);
    emit([this, body, target = machine_.compile(call.target), arguments = compile_all(call.arguments)](Thread& thread) {
      List<Bits> values;
      values.reserve(arguments.size());
      for (const Code& argument : arguments) values.push_back(to_bits(machine_.decide(thread, argument)));
      machine_.write(thread, *target.storage, machine_.locate(thread, target), {body(values.data())});
    });
  }

  void compile_atomic(const Atomic& atomic) {
    const Code target = machine_.compile(atomic.target);
    const Code value = machine_.compile(atomic.value);
    const size_t result = atomic.result ? machine_.bind(atomic.result) : machine_.new_registers(1);
    const List<Code> expected = compile_all(atomic.expected.defined() ? Exprs{atomic.expected} : Exprs());
    emit([=, this, op = atomic.op, is_read = atomic.result != nullptr](Thread& thread) {
      const Datum operand = machine_.evaluate(thread, value);
      const int64_t element = machine_.locate(thread, target);
      Datum& old = thread.registers[result].datum = {};
      if (element == Machine::outside) return;
      const Storage& storage = *target.storage;
      if (storage.buffer->scope == Scope::Global)
        machine_.ordering().atomic(thread, storage.memory->at(Machine::address_of(storage, element)), op != Op::Keep);
      machine_.touch(thread, storage, element, 1, Touch::Atomic);
      // What an exchange overwrites may be unwritten, as long as nothing uses it.
      if (op != Op::Exchange || is_read) old = machine_.get(thread, storage, element);
      if (op == Op::Keep) return;
      if (!expected.empty() && old.unwritten == 0 && old.bits != to_bits(machine_.decide(thread, expected[0]))) return;
      machine_.set(thread, *target.storage, element,
                   {apply_op(op, value.type, value.type, old.bits, operand.bits).value(),
                    std::max(op == Op::Exchange ? 0 : old.unwritten, operand.unwritten)});
    });
  }

  void compile_endless(const Stmt& stmt, const Block& body) {
    const Label start = new_label();
    const Label outer_break = std::exchange(break_, new_label());
    const Stmt* outer_loop = std::exchange(endless_loop_, endless_loop_ != nullptr ? endless_loop_ : &stmt);
    mark(start);
    compile(body);
    emit([start](Thread& thread) { jump(thread, start); });
    mark(std::exchange(break_, outer_break));
    endless_loop_ = outer_loop;
  }

  void compile_branch(const Branch& branch) {
    const Label otherwise = new_label();
    const Label end = new_label();
    emit([this, otherwise, condition = machine_.compile(branch.condition)](Thread& thread) {
      if (machine_.decide(thread, condition) == 0) jump(thread, otherwise);
    });
    compile(branch.then);
    if (!branch.otherwise.empty()) emit([end](Thread& thread) { jump(thread, end); });
    mark(otherwise);
    compile(branch.otherwise);
    mark(end);
  }

  int64_t blocks_;
  Machine machine_;
  Scheduler scheduler_;
  const CompileOwn* compile_own_ = nullptr;  // during compile_launch
  const Stmt* site_;
  const Stmt* endless_loop_ = nullptr;
  std::deque<size_t> labels_;
  Label break_;
  Label exit_;
};

}  // namespace tile::detail
