// The example kernels behind a C interface, so that Python can time them in one process with PyTorch's.

#include "tile/support/json.hpp"
#include "tile/tile.hpp"

namespace {

/// The members of DLPack's tensor that tile reads. With a negative rank it is the scalar `number` instead.
struct Operand {
  void* data;
  int32_t ndim;
  struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
  } dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
  double number;
};

struct Built {
  std::optional<tile::Executable> executable;
  std::string text;
};

tile::Arguments arguments_of(const Operand* operands, size_t count) {
  constexpr uint8_t float_code = 2;
  tile::Arguments arguments;
  for (const Operand& operand : std::span(operands, count)) {
    if (operand.ndim >= 0) {
      arguments.add(operand);
    } else {
      operand.dtype.code == float_code ? arguments.add(operand.number)
                                       : arguments.add(static_cast<int64_t>(operand.number));
    }
  }
  return arguments;
}

/// The keywords point into `object`.
std::vector<tile::Keyword> keywords_of(const tile::detail::Json& object) {
  std::vector<tile::Keyword> keywords;
  for (const tile::detail::Json& item : object.items) {
    const bool is_flag = item.text == "true" || item.text == "false";
    keywords.push_back(is_flag ? tile::Keyword(item.key.c_str(), item.text == "true")
                               : tile::Keyword(item.key.c_str(), static_cast<int64_t>(std::stoll(item.text))));
  }
  return keywords;
}

}  // namespace

extern "C" {

/// `constants` is a JSON object, which may hold pass switches too, or a list of them to autotune over. The result's
/// text is the build's log, after any winner's constants, or else the error.
void* bridge_build(const char* kernel, const char* target, const char* constants, const Operand* operands,
                   size_t count) {
  auto built = std::make_unique<Built>();
  try {
    const tile::detail::Json given = tile::detail::parse_json(constants, "the constants");
    tile::Arguments arguments = arguments_of(operands, count);

    if (given.kind == tile::detail::Json::Kind::Array) {
      tile::TuningSpace space{.target = "cuda", .records = ""};
      for (const tile::detail::Json& one : given.items) space.configurations.push_back(keywords_of(one));
      const tile::Tuned tuned = tile::autotune(tile::find_kernel(kernel), space, arguments);
      *built = {tuned, tile::describe(tuned.constants) + "\n" + tuned.build_log()};
      return built.release();
    }
    tile::detail::Json values = given;
    tile::PassContext context;
    std::erase_if(values.items, [&](const tile::detail::Json& item) {
      return item.key.starts_with("allow_") && (context.set(item.key, item.text == "true"), true);
    });
    for (const tile::Keyword& keyword : keywords_of(values)) arguments.add(keyword);
    const tile::Executable executable = tile::compile(tile::find_kernel(kernel), {target, context}, arguments);
    built->text = executable.build_log();
    built->executable = executable;
  } catch (const std::exception& error) {
    built->text = error.what();
  }
  return built.release();
}

/// The result's text has a line for the constants that the compiler chooses for this call, and one for each other
/// candidate.
void* bridge_candidates(const char* name, const char* target, const char* constants, const Operand* operands,
                        size_t count) {
  using namespace tile::detail;
  auto built = std::make_unique<Built>();
  try {
    const Json fixed = parse_json(constants, "the constants");
    tile::Arguments arguments = arguments_of(operands, count);
    for (const tile::Keyword& keyword : keywords_of(fixed)) arguments.add(keyword);
    const tile::PrimFunc kernel = tile::find_kernel(name);
    const Function& traced = function_of(kernel);
    const OpenConstants given = open_constants(traced, arguments);
    const CallValues call = values_of_call(traced, arguments);
    const std::string chosen = tile::describe(tile::estimate(kernel, target, arguments).constants);
    built->text = chosen;
    for (const ConstantValues& values : ranked_candidates(traced, given, {target}, {call.data(), call.size()})) {
      const std::string line = tile::describe(open_keywords(traced, given, values));
      if (line != chosen) built->text += "\n" + line;
    }
  } catch (const std::exception& error) {
    built->text = std::string("error: ") + error.what();
  }
  return built.release();
}

bool bridge_is_built(const void* built) { return static_cast<const Built*>(built)->executable.has_value(); }
const char* bridge_text(const void* built) { return static_cast<const Built*>(built)->text.c_str(); }

bool bridge_run(void* built, const Operand* operands, size_t count, void* stream) {
  try {
    static_cast<Built*>(built)->executable.value()(arguments_of(operands, count), tile::stream(stream));
    return true;
  } catch (const std::exception& error) {
    static_cast<Built*>(built)->text = error.what();
    return false;
  }
}
}
