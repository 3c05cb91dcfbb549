#pragma once

#include "tile/backend/c/print/print.hpp"
#include "tile/backend/c/print/vector_printer.hpp"

namespace tile::detail::cpu {

/// How threads share a grid. Each starts on a run of its own, which keeps a small grid on the same cores from call to
/// call, and then takes the next that is free, which evens out blocks of different lengths.
inline constexpr const char* c_work_sharing = R"(#ifdef _OPENMP
#include <omp.h>
#define TILE_OMP(directive) _Pragma(directive)
#define TILE_THREAD omp_get_thread_num()
#define TILE_THREADS omp_get_num_threads()
#else
#define TILE_OMP(directive)
#define TILE_THREAD 0
#define TILE_THREADS 1
#endif

typedef struct { int64_t next, end, length; } tile_run;

static inline tile_run tile_first_run(int64_t blocks) {
  const int64_t length = blocks / (32 * (int64_t)TILE_THREADS) + 1;
  const tile_run run = {TILE_THREAD * length, (TILE_THREAD + 1) * length, length};
  return run;
}

static inline void tile_advance(tile_run* run, int64_t* taken) {
  if (++run->next < run->end) return;
  run->next = (TILE_THREADS + __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED)) * run->length;
  run->end = run->next + run->length;
}
)";

/// A loop that copies a short row is faster than the memcpy that compilers would put in its place.
inline constexpr const char* c_keep_loops = R"(#ifdef __clang__
#define TILE_KEEP_LOOPS __attribute__((no_builtin("memcpy", "memmove")))
#else
#define TILE_KEEP_LOOPS __attribute__((optimize("no-tree-loop-distribute-patterns")))
#endif
)";

inline constexpr const char* c_allocation = R"(#ifndef TILE_ALLOCATE
#define TILE_ALLOCATE(bytes) __builtin_malloc(bytes)
#define TILE_RELEASE(memory) __builtin_free(memory)
#endif
)";

class CPrinter final : CVectorPrinter {
 public:
  explicit CPrinter(const Function& function) : CVectorPrinter(function) {}

  /// A static function per launch runs one block, and the entry point spreads blocks over OpenMP's threads.
  std::string result() {
    const Block& launches = function().body;
    define("work sharing", launches.empty() ? "#ifdef _OPENMP\n#include <omp.h>\n#endif\n" : c_work_sharing);
    std::vector<std::string> arguments;
    for (const Parameter& parameter : function().parameters)
      arguments.push_back(parameter.tensor ? name(parameter.tensor) : name(parameter.scalar));
    for (const Variable& variable : function().dynamic) arguments.push_back(name(variable));

    int64_t scratch_bytes = 0;
    for (size_t i = 0; i < launches.size(); ++i) {
      print_block_function(*launches[i].as<Launch>(), i, arguments);
      scratch_bytes = std::max(scratch_bytes, launches[i].as<Launch>()->memory_bytes);
    }
    line("\n#ifdef __cplusplus\nextern \"C\"\n#endif");
    open(formatted("int32_t {}({})", entry_name(function()), arguments.empty() ? "void" : join(declarations(), ", ")));
    for (size_t i = 0; i < launches.size(); ++i) print_launch(*launches[i].as<Launch>(), i, arguments);
    line("return 0;");
    close();
    return finish(formatted(
        "// Returns 0; or 1 if a thread could not allocate its {} bytes of tiles; or 2 if an assertion failed.\n"
        "// Build with -O2 -ffp-contract=fast -fno-math-errno{}, and -fopenmp to use every core.\n",
        scratch_bytes, cpu().unit == VectorUnit::Portable ? "" : formatted(" -march={}", cpu().name)));
  }

 private:
  void print_block_function(const Launch& launch, size_t number, std::vector<std::string> arguments) {
    const size_t scope = names().open_scope();
    std::vector<std::string> parameters = declarations(launch);
    arguments.push_back(names().declare(launch.blocks[0].get(), launch.blocks[0]->name));
    parameters.push_back("int64_t " + arguments.back());
    if (launch.memory_bytes > 0) {
      parameters.emplace_back("char* __restrict__ tile_scratch");
      arguments.emplace_back("tile_scratch");
    }
    if (contains<Fail>(launch.body)) parameters.emplace_back("int* tile_status");
    line("");
    define("keep loops", c_keep_loops);
    open(formatted("TILE_KEEP_LOOPS static void tile_block_{}({})", number, join(parameters, ", ")));
    line(join(arguments, " ", [](const std::string& argument) { return "(void)" + argument + ";"; }));
    print(launch.body);
    close();
    names().close_scope(scope);
  }

  void print_launch(const Launch& launch, size_t number, std::vector<std::string> arguments) {
    const bool has_tiles = launch.memory_bytes > 0;
    arguments.emplace_back("tile_own.next");
    if (has_tiles) arguments.emplace_back("tile_memory + (-(uintptr_t)tile_memory & 63)");
    if (contains<Fail>(launch.body)) arguments.emplace_back("&tile_status");
    Expr blocks = 1;
    for (const Expr& extent : launch.grid)
      blocks = blocks * (is_literal(extent) ? Expr(std::max<int64_t>(integer_of(extent), 0)) : maximum(extent, 0));

    open("");
    line(formatted("const int64_t tile_blocks = {};", bare(blocks)));
    line("int64_t tile_taken = 0;");
    line("int tile_status = 0;");
    line("TILE_OMP(\"omp parallel if(tile_blocks > 1) reduction(max:tile_status)\")");
    open("");
    line("tile_run tile_own = tile_first_run(tile_blocks);");
    open("if (tile_own.next < tile_blocks)");
    if (has_tiles) {
      define("allocation", c_allocation);
      line(formatted("char* const tile_memory = (char*)TILE_ALLOCATE({} + 63);", launch.memory_bytes));
      line("if (!tile_memory) tile_status = 1;");
    }
    open("for (; tile_own.next < tile_blocks && tile_status <= 0; tile_advance(&tile_own, &tile_taken))");
    line(formatted("tile_block_{}({});", number, join(arguments, ", ")));
    close();
    if (contains<StreamStore>(launch.body)) line(R"(__asm__("sfence" : : : "memory");)");
    if (has_tiles) line("if (tile_memory) TILE_RELEASE(tile_memory);");
    close();
    close();
    line("if (tile_status > 0) return tile_status;");
    close();
  }

  std::string stop_call() override {
    return formatted("{{ *tile_status = {}; return; }}", static_cast<int>(CStatus::FailedAssert));
  }

  bool print_own(const Stmt& stmt) override {
    const auto* tile = stmt.as<Allocate>();
    if (tile == nullptr) return print_vector_statement(stmt);
    const std::string type = type_name(tile->buffer->type, tile->buffer->lanes);
    const std::string& array = names().declare(tile->buffer.get(), tile->buffer->name);
    if (tile->offset >= 0) {
      line(formatted("{0}* const __restrict__ {1} = ({0}*)(tile_scratch + {2});", type, array, tile->offset));
    } else if (tile->buffer->shape.empty()) {
      // Lanes that do not count are read too, so everything on the stack starts with a value.
      line(formatted("{} {} = {};", type, array, tile->buffer->lanes > 1 ? "{0}" : "0"));
    } else {
      line(formatted("{} {}[{}] = {{0}};", type, array, integer_of(tile->buffer->shape[0])));
    }
    return true;
  }
};

}  // namespace tile::detail::cpu

namespace tile::detail {

TILE_API std::string print_c(const Function& function) { return cpu::CPrinter(function).result(); }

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
  constexpr const char* text = R"(#include <stdint.h>
static void* (*tile_allocate)(int64_t);
static void (*tile_release)(void*);
#define TILE_ALLOCATE(bytes) tile_allocate(bytes)
#define TILE_RELEASE(memory) tile_release(memory)
void tile_bind(void* (*allocate)(int64_t), void (*release)(void*)) {{ tile_allocate = allocate, tile_release = release; }}
{}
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
  return formatted(text, source, entry_name(function), join(arguments, ", "));
}

}  // namespace tile::detail
