// The frame of a C file: a function that runs one block of each launch, and an entry point that shares blocks among
// threads.
#pragma once

#include "tile/backend/c/print/dialect.hpp"
#include "tile/backend/c/print/print.hpp"
#include "tile/backend/c/print/work_sharing.hpp"
#include "tile/backend/print/kernel_file.hpp"

namespace tile::detail::cpu {

/// A loop that copies a short row is faster than the memcpy that compilers would put in its place.
inline constexpr const char* c_keep_loops = R"(#ifdef __clang__
#define TILE_KEEP_LOOPS __attribute__((no_builtin("memcpy", "memmove")))
#else
#define TILE_KEEP_LOOPS __attribute__((optimize("no-tree-loop-distribute-patterns")))
#endif
)";

/// These passes take a quarter of GCC's time for a gemm, and find nothing in its register tiles.
inline constexpr const char* c_with_gemm = R"(#ifdef __clang__
#define TILE_WITH_GEMM TILE_KEEP_LOOPS
#else
#define TILE_WITH_GEMM __attribute__((optimize("no-tree-loop-distribute-patterns", "no-tree-pre", "no-code-hoisting", \
                                               "no-gcse", "no-tree-bit-ccp", "no-tree-vrp", "no-thread-jumps", \
                                               "no-schedule-insns2")))
#endif
)";

inline constexpr const char* c_allocation = R"(#ifndef TILE_ALLOCATE
#define TILE_ALLOCATE(bytes) __builtin_malloc(bytes)
#define TILE_RELEASE(memory) __builtin_free(memory)
#endif
)";

/// Null unless the launch's blocks can be split.
inline const BlockPart* part_of_block(const Launch& launch) {
  const Stmt* found = find_if(launch.body, [](const Stmt& stmt) { return stmt.is<BlockPart>(); });
  return found != launch.body.end() ? found->as<BlockPart>() : nullptr;
}

inline void print_block_function(Printer& p, const Launch& launch, size_t number, std::vector<std::string> arguments) {
  const size_t scope = p.out.names().open_scope();
  std::vector<std::string> parameters = parameter_declarations(p, launch);
  arguments.push_back(p.out.names().declare(launch.blocks[0].get(), launch.blocks[0]->name));
  parameters.push_back("int64_t " + arguments.back());
  const BlockPart* split = part_of_block(launch);
  for (const Variable& count : split != nullptr ? List<Variable>{split->part, split->parts} : List<Variable>()) {
    arguments.push_back(p.out.names().declare(count.get(), count->name));
    parameters.push_back("int64_t " + arguments.back());
  }
  if (launch.memory_bytes > 0) {
    parameters.emplace_back("char* __restrict__ tile_scratch");
    arguments.emplace_back("tile_scratch");
  }
  if (contains<Fail>(launch.body)) parameters.emplace_back("int* tile_status");
  p.out.line("");
  p.out.define("keep loops", c_keep_loops);
  const bool has_gemm = contains<MultiplyAdd>(launch.body) || contains<DotAdd>(launch.body);
  if (has_gemm) p.out.define("with gemm", c_with_gemm);
  p.out.open(formatted("TILE_{} static void tile_block_{}({})", has_gemm ? "WITH_GEMM" : "KEEP_LOOPS", number,
                       join(parameters, ", ")));
  p.out.line(join(arguments, " ", [](const std::string& argument) { return "(void)" + argument + ";"; }));
  print_block(p, launch.body);
  p.out.close();
  p.out.names().close_scope(scope);
}

inline void clear_kept_tiles(Printer& p, const Launch& launch, const char* scratch) {
  BufferSet kept;
  walk(launch.body, [&](const Stmt& stmt) {
    if (stmt.is<KeepTile>()) kept.insert(stmt.as<KeepTile>()->tile.buffer);
  });
  walk(launch.body, [&](const Stmt& stmt) {
    const auto* tile = stmt.as<Allocate>();
    if (tile == nullptr || !kept.contains(tile->buffer)) return;
    p.out.line(formatted("if (tile_memory) __builtin_memset({} + {}, 0, {});", scratch, tile->offset,
                         integer_of(tile->buffer->shape[0]) * bytes_of(tile->buffer->type)));
  });
}

/// What each thread of a launch does. A task is a block, or a part of one. The same part of every block comes together.
inline void print_work_function(Printer& p, const Launch& launch, size_t number, std::vector<std::string> arguments) {
  const bool has_tiles = launch.memory_bytes > 0;
  for (std::string& argument : arguments) argument.insert(0, "tile_on->");
  const bool splits = part_of_block(launch) != nullptr;
  constexpr const char* scratch = "tile_memory + (-(uintptr_t)tile_memory & 63)";
  arguments.emplace_back(splits ? "tile_own.next % tile_blocks, tile_own.next / tile_blocks, tile_parts"
                                : "tile_own.next");
  if (has_tiles) arguments.emplace_back(scratch);
  if (contains<Fail>(launch.body)) arguments.emplace_back("&tile_status");

  p.out.line("");
  p.out.open(formatted("static void tile_work_{}(void* tile_data, int tile_thread, int tile_threads)", number));
  p.out.line("tile_launch* const tile_on = (tile_launch*)tile_data;");
  p.out.line("const int64_t tile_blocks = tile_on->tile_blocks;");
  if (splits) {
    p.out.define("count parts", c_count_parts);
    p.out.line("const int64_t tile_parts = tile_count_parts(tile_blocks, tile_threads, tile_on->tile_most_parts);");
  }
  p.out.line(formatted("tile_cursor tile_own = tile_start(tile_blocks{}, tile_thread, tile_threads);",
                       splits ? " * tile_parts" : ""));
  p.out.line("if (!tile_claim(&tile_own, tile_on->tile_ranges)) return;");
  p.out.line("int tile_status = 0;");
  if (has_tiles) {
    p.out.define("allocation", c_allocation);
    p.out.line(formatted("char* const tile_memory = (char*)TILE_ALLOCATE({} + 63);", launch.memory_bytes));
    p.out.line("if (!tile_memory) tile_status = 1;");
    clear_kept_tiles(p, launch, scratch);
  }
  if (contains<AmxMove>(launch.body)) p.out.line("tile_amx_start();");
  p.out.open("for (; tile_status == 0 && tile_claim(&tile_own, tile_on->tile_ranges); ++tile_own.next)");
  p.out.line(formatted("tile_block_{}({});", number, join(arguments, ", ")));
  p.out.close();
  if (contains<AmxMove>(launch.body)) p.out.line("tile_amx_finish();");
  if (contains<StreamStore>(launch.body)) p.out.line(R"(__asm__("sfence" : : : "memory");)");
  if (has_tiles) p.out.line("if (tile_memory) TILE_RELEASE(tile_memory);");
  p.out.line("if (tile_status != 0) __atomic_store_n(&tile_on->tile_status, tile_status, __ATOMIC_RELAXED);");
  p.out.close();
}

inline void print_launch(Printer& p, const Launch& launch, size_t number, std::vector<std::string> arguments) {
  Expr blocks = 1;
  for (const Expr& extent : launch.grid)
    blocks = blocks * (is_literal(extent) ? Expr(std::max<int64_t>(integer_of(extent), 0)) : maximum(extent, 0));
  const BlockPart* split = part_of_block(launch);
  arguments.insert(arguments.begin(),
                   {p.bare(blocks), split != nullptr ? p.bare(maximum(split->most, 1)) : "1", "0", "0"});
  p.out.open("");
  p.out.line(formatted("tile_launch tile_on = {{{}}};", join(arguments, ", ")));
  p.out.line("const int64_t tile_tasks = tile_on.tile_blocks * tile_on.tile_most_parts;");
  p.out.line(formatted("if (tile_tasks == 1) tile_work_{}(&tile_on, 0, 1);", number));
  p.out.open("if (tile_tasks > 1)");
  p.out.line("tile_range tile_ranges[tile_most_ranges];");
  p.out.line("for (int tile_i = 0; tile_i < tile_most_ranges; ++tile_i) tile_ranges[tile_i].taken = 0;");
  p.out.line("tile_on.tile_ranges = tile_ranges;");
  p.out.line(formatted("TILE_POOL(tile_work_{}, &tile_on, tile_tasks);", number));
  p.out.close();
  p.out.line("if (tile_on.tile_status != 0) return tile_on.tile_status;");
  p.out.close();
}

/// A static function per launch runs one block, and the entry point spreads blocks over threads.
inline std::string print_file(Printer& p) {
  const CpuArchitecture& cpu = cpu_of(p.function.target.value());
  name_parameters(p);
  include_basic_types(p);
  if (!cpu.feature_test.empty())
    p.out.define("features", formatted("#if !({})\n#error \"Build this file with -march={}\"\n#endif\n",
                                       cpu.feature_test, cpu.compiler_march()));
  const Block& launches = p.function.body;
  p.out.define("work sharing", launches.empty() ? "#ifdef _OPENMP\n#include <omp.h>\n#endif\n" : c_thread_pool);
  if (!launches.empty()) p.out.define("work stealing", c_work_stealing);
  std::vector<std::string> arguments;
  for (const Parameter& parameter : p.function.parameters)
    arguments.push_back(parameter.tensor ? p.out.name(parameter.tensor) : p.out.name(parameter.scalar));
  for (const Variable& variable : p.function.dynamic) arguments.push_back(p.out.name(variable));

  p.out.line("");
  p.out.open("typedef struct");
  p.out.line("int64_t tile_blocks, tile_most_parts;");
  if (!launches.empty()) p.out.line("tile_range* tile_ranges;");
  p.out.line("int tile_status;");
  for (const std::string& declaration : parameter_declarations(p)) p.out.line(declaration + ";");
  p.out.close("} tile_launch;");

  int64_t scratch_bytes = 0;
  for (size_t i = 0; i < launches.size(); ++i) {
    print_block_function(p, *launches[i].as<Launch>(), i, arguments);
    print_work_function(p, *launches[i].as<Launch>(), i, arguments);
    scratch_bytes = std::max(scratch_bytes, launches[i].as<Launch>()->memory_bytes);
  }
  p.out.line("\n#ifdef __cplusplus\nextern \"C\"\n#endif");
  p.out.open(formatted("int32_t {}({})", entry_name(p.function),
                       arguments.empty() ? "void" : join(parameter_declarations(p), ", ")));
  const bool uses_amx = contains<AmxMove>(launches);
  if (uses_amx) p.out.line(formatted("if (!tile_amx_allowed()) return {};", static_cast<int>(CStatus::NoAmx)));
  for (size_t i = 0; i < launches.size(); ++i) print_launch(p, *launches[i].as<Launch>(), i, arguments);
  p.out.line("return 0;");
  p.out.close();
  return file_text(
      p, formatted(
             "// Returns 0; or 1 if a thread could not allocate its {} bytes of tiles; or 2 if an assertion failed.\n{}"
             "// Build with -O2 -ffp-contract=fast -fno-math-errno{}, and -fopenmp to use every core.\n",
             scratch_bytes, uses_amx ? "// Returns 3 if the system refuses the use of AMX.\n" : "",
             cpu.unit == VectorUnit::Portable ? "" : " -march=" + cpu.compiler_march()));
}

}  // namespace tile::detail::cpu

namespace tile::detail {

TILE_API std::string print_c(const Function& function) {
  const cpu::CDialect dialect;
  Printer p(dialect, function);
  return cpu::print_file(p);
}

TILE_API std::string with_c_adapter(const Function& function, const std::string& source) {
  std::vector<std::string> arguments;
  const auto add = [&](const std::string& member, const std::string& cast = "") {
    arguments.push_back(formatted("{}values[{}].{}", cast, arguments.size(), member));
  };
  for (const Parameter& parameter : function.parameters) {
    const DType type = parameter.tensor ? parameter.tensor->type : parameter.scalar->type;
    if (parameter.tensor) add("pointer", formatted("({}*)", cpu::scalar_type_name(type)));
    if (!parameter.tensor) add(type == DType::Float ? "single" : type == DType::Double ? "real" : "integer");
  }
  for (size_t i = 0; i < function.dynamic.size(); ++i) add("integer");
  constexpr const char* on_pool = R"(
__attribute__((visibility("hidden"))) void tile_on_pool(tile_work work, void* launch, int64_t blocks) {
  const int outcome = tile_pool ? tile_pool(work, launch, blocks) : 0;
  if (outcome == 0) tile_on_openmp(work, launch, blocks);
  if (outcome < 0) ((tile_launch*)launch)->tile_status = outcome;
})";
  constexpr const char* text = R"(#include <stdint.h>
static void* (*tile_allocate)(int64_t);
static void (*tile_release)(void*);
#define TILE_ALLOCATE(bytes) tile_allocate(bytes)
#define TILE_RELEASE(memory) tile_release(memory)
void tile_bind(void* (*allocate)(int64_t), void (*release)(void*)) {{ tile_allocate = allocate, tile_release = release; }}
static int (*tile_pool)(void (*)(void*, int, int), void*, int64_t);
void tile_bind_pool(int (*pool)(void (*)(void*, int, int), void*, int64_t)) {{ tile_pool = pool; }}
#undef TILE_POOL
#define TILE_POOL tile_on_pool
{}{}
typedef union {{ void* pointer; int64_t integer; float single; double real; }} tile_value;
int32_t tile_call(const tile_value* values, int tile_count) {{
  (void)values, (void)tile_count;
#ifdef _OPENMP
  const int tile_usual = omp_get_max_threads();
  if (tile_count > 0) omp_set_num_threads(tile_count);
#endif
  const int32_t tile_status = {}({});
#ifdef _OPENMP
  if (tile_count > 0) omp_set_num_threads(tile_usual);
#endif
  return tile_status;
}}
)";
  return formatted(text, source, function.body.empty() ? "" : on_pool, entry_name(function), join(arguments, ", "));
}

}  // namespace tile::detail
