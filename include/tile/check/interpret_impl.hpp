// The interpreter: runs a kernel as it was written, before any lowering, and so defines what the language means.
#pragma once

#include "tile/check/interpret.hpp"
#include "tile/check/step_compiler.hpp"
#include "tile/ir/call_grid.hpp"
#include "tile/passes/expand_private_locals.hpp"
#include "tile/passes/lower_l2_persistence.hpp"
#include "tile/passes/run_as_written.hpp"
#include "tile/passes/truncate_tf32.hpp"
#include "tile/passes/unpack_nibbles.hpp"
#include "tile/support/stack.hpp"

namespace tile::detail {

/// One thread runs a block's statements in order. It takes on a new identity for each iteration of a Parallel, and
/// forks only for Threads().
class Interpreter {
 public:
  Interpreter(const Function& function, const Call& call, const Arguments& arguments, const Stmt& stmt)
      : launch_(*stmt.as<Launch>()), steps_(function, call, arguments, stmt) {
    int64_t bytes = 0;
    int64_t granule = 8;
    lay_out(launch_.body, false, bytes, granule);
    machine_.reserve_block_memory(bytes, granule);
    for (size_t axis = 0; axis < launch_.grid.size(); ++axis) {
      grid_.emplace_back(machine_.bind(launch_.blocks[axis]), evaluate_in(function, call, launch_.grid[axis]));
    }
    thread_index_ = machine_.bind(launch_.thread);
    steps_.compile_launch(launch_.body, [this](const Stmt& inner) { return compile_own(inner); });
  }

  void run() {
    for (int64_t first = 0; first < steps_.blocks(); first += machine_.ordering().cohort_size()) {
      List<Thread> cohort = machine_.start_cohort(first, 1);
      for (Thread& thread : cohort) {
        int64_t rest = thread.block;
        for (const auto& [index, extent] : grid_) {
          thread.registers[index].datum = {to_bits(rest % extent)};
          rest /= extent;
        }
      }
      steps_.scheduler().start_cohort();
      steps_.scheduler().run(cohort, 1);
    }
  }

 private:
  void lay_out(const Block& block, bool per_thread, int64_t& bytes, int64_t& granule) {
    for (const Stmt& stmt : block) {
      if (const auto* tile = stmt.as<Allocate>(); tile != nullptr && !per_thread && !tile->buffer->shape.empty()) {
        offsets_[tile->buffer] = bytes;
        bytes += round_up(product(integers_of(tile->buffer->shape)) * bytes_of(tile->buffer->type), 8);
        granule = std::min(granule, bytes_of(tile->buffer->type));
      }
      for_blocks(stmt, [&](const Block& inner) { lay_out(inner, per_thread || stmt.is<PerThread>(), bytes, granule); });
    }
  }

  bool compile_own(const Stmt& stmt) {
    if (const auto* tile = stmt.as<Allocate>()) {
      steps_.compile_allocate(tile->buffer, offsets_.contains(tile->buffer) ? offsets_.at(tile->buffer) : -1);
    } else if (const auto* loop = stmt.as<ParallelFor>()) {
      emit_boundary("iteration");
      compile_iterations(*loop, 0);
      emit_boundary("iteration");
    } else if (const auto* region = stmt.as<PerThread>()) {
      emit_boundary("thread");
      compile_threads(region->body);
      emit_boundary("thread");
    } else if (const auto* gemm = stmt.as<Gemm>()) {
      compile_gemm(*gemm);
    } else if (const auto* tiles = stmt.as<For>(); tiles != nullptr && has_unordered_tiles(*tiles)) {
      compile_tiles(*tiles);
    } else {
      return false;
    }
    return true;
  }

  void emit_boundary(const char* agent_noun) {
    steps_.emit([this, agent_noun](Thread& thread) {
      machine_.ordering().next_epoch(thread);
      machine_.name_agents(agent_noun);
      thread.agent = -1;
    });
  }

  void compile_iterations(const ParallelFor& loop, size_t axis) {
    if (axis < loop.variables.size())
      return steps_.compile_counted(loop.variables[axis], loop.extents[axis],
                                    [&] { compile_iterations(loop, axis + 1); });
    steps_.emit([](Thread& thread) { ++thread.agent; });
    steps_.compile(loop.body);
  }

  /// Tiles that order themselves are checked only where they fall to different blocks.
  static bool has_unordered_tiles(const For& loop) {
    return loop.kind == LoopKind::Persistent && !contains<MemoryFence>(loop.body) && !contains<GridBarrier>(loop.body);
  }

  void compile_tiles(const For& loop) {
    steps_.compile_counted(loop.variable, loop.extent, [&] {
      steps_.emit([this](Thread& thread) { machine_.ordering().start_tile(thread); });
      steps_.compile(loop.body);
    });
    steps_.emit([this](Thread& thread) { machine_.ordering().end_tiles(thread); });
  }

  void compile_threads(const Block& body) {
    const StepCompiler::Label after = steps_.new_label();
    steps_.emit([this, after](Thread& parent) {
      List<Thread> threads(static_cast<size_t>(integer_of(launch_.threads)), parent);
      for (size_t i = 0; i < threads.size(); ++i) {
        threads[i].agent = static_cast<int64_t>(i);
        threads[i].registers[thread_index_].datum = {i};
        ++threads[i].step;
      }
      steps_.scheduler().run(threads, threads.size());
      StepCompiler::jump(parent, after);
    });
    steps_.compile(body);
    steps_.emit_end();
    steps_.mark(after);
  }

  /// A gemm's meaning with the operands read once, since step by step it would take most of the time.
  void compile_gemm(const Gemm& gemm) {
    const Variable row = make_variable("row");
    const Variable column = make_variable("column");
    const size_t first = machine_.bind(row);
    const size_t second = machine_.bind(column);
    const DType type = gemm.sum_type();
    const Code a = machine_.compile(cast_to(type, load(gemm.a_at(row, column))));
    const Code b = machine_.compile(cast_to(type, load(gemm.b_at(row, column))));
    const Code sums = machine_.compile(element_of(gemm.accumulator, {row, column}));
    steps_.emit([=, this, rows = gemm.rows(), columns = gemm.columns(), depth = gemm.depth(),
                 clears = gemm.clears](Thread& thread) {
      const auto each = [&](int64_t height, int64_t width, FunctionRef<void(size_t)> visit) {
        for (int64_t i = 0; i < height * width; ++i) {
          thread.registers[first].datum = {to_bits(i / width)};
          thread.registers[second].datum = {to_bits(i % width)};
          visit(static_cast<size_t>(i));
        }
      };
      const auto multiply = [&]<class T>(T /*type*/) {
        List<T> left(rows * depth);
        List<T> right(depth * columns);
        List<T> total(rows * columns);
        const auto value = [&](const Code& code) {
          const Bits bits = convert(code.type, type, machine_.evaluate(thread, code).bits);
          return std::bit_cast<T>(static_cast<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>(bits));
        };
        each(rows, depth, [&](size_t i) { left[i] = value(a); });
        each(depth, columns, [&](size_t i) { right[i] = value(b); });
        if (!clears) each(rows, columns, [&](size_t i) { total[i] = value(sums); });
        for (int64_t i = 0; i < rows * depth; ++i) {
          for (int64_t j = 0; j < columns; ++j)
            total[i / depth * columns + j] += left[i] * right[i % depth * columns + j];
        }
        each(rows, columns, [&](size_t i) {
          machine_.write(thread, *sums.storage, machine_.locate(thread, sums),
                         {convert(type, sums.type, wrap(type, to_bits(total[i])))});
        });
      };
      type == DType::Double ? multiply(0.0) : type == DType::Float ? multiply(0.0F) : multiply(0U);
    });
  }

  const Launch& launch_;
  StepCompiler steps_;
  Machine& machine_ = steps_.machine();
  Map<Buffer, int64_t> offsets_;
  List<std::pair<size_t, int64_t>> grid_;  // per axis its register and extent
  size_t thread_index_ = 0;
};

TILE_API Outputs interpret_function(const Function& specialized, const Arguments& given) {
  if (stack_is_short()) return on_own_stack([&] { return interpret_function(specialized, given); });
  const CompletedCall completed = complete_call(specialized, given, provide_on_host);
  const Arguments& arguments = completed.arguments;
  const Call call = bind_checked_call(specialized, arguments);
  Function function = specialized;
  function.body = expand_operations(function.body, KindList<Combine, Sort>::holds);
  function = truncate_tf32(RunAsWritten::run(LowerL2Persistence::run(UnpackNibbles::run(std::move(function)), false)));
  function = ExpandPrivateLocals::run(LegalizeFrontend::run(std::move(function)));
  function.body = expand_operations(function.body, [](const Stmt& stmt) { return !stmt.is<Gemm>(); });
  for (const size_t place : launches_to_run(function, call, checked_sm_count))
    Interpreter(function, call, arguments, function.body[place]).run();
  return completed.outputs;
}

}  // namespace tile::detail
