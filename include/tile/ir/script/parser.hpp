// Reads a whole script: its settings, its signature and its statements.
#pragma once

#include "tile/ir/script/field_parser.hpp"
#include "tile/target/pass_context.hpp"

namespace tile::detail {

class ScriptParser {
 public:
  static constexpr int nesting_limit = 500;

  /// `blanks` has one statement of each kind that the script may hold.
  ScriptParser(std::string_view text, const char* file, const Block& blanks) : in_(text, file), blanks_(blanks) {}

  /// Throws SyntaxFault. The result has yet to be verified.
  Function read() {
    read_version();
    if (in_.take_word("stage")) function_.stage = static_cast<Stage>(in_.one_of(stage_words));
    while (in_.next_word() != "kernel") {
      read_setting();
      in_.expect_line_end();
    }
    check_settings();
    read_signature();
    in_.expect("{");
    while (read_typical_value() || read_condition()) in_.expect_line_end();
    function_.body = statements();
    if (!in_.at_end()) in_.expected("the end of the script, which holds one kernel");
    return function_;
  }

  bool is_mid_phase() const { return mid_phase_; }

 private:
  void read_version() {
    if (!in_.take_word("tile") || !in_.take_word("script"))
      ScriptCursor::refuse_at(0, "a script is UTF-8 text that starts with `tile script {}`", script_version);
    const size_t offset = in_.start();
    if (const int64_t version = in_.integer(); version != script_version) {
      ScriptCursor::refuse_at(
          offset,
          "this script has format {}, and this tile reads format {}. Use the tile that wrote it, or a later one",
          version, script_version);
    }
    in_.expect_line_end();
  }

  void read_setting() {
    if (in_.take_word("mid_phase")) {
      mid_phase_ = true;
    } else if (in_.take_word("target")) {
      blaming(in_.start(), [&] { function_.target = resolve_target(in_.string()); });
    } else if (in_.take_word("disable")) {
      blaming(in_.start(), [&] { function_.switches = PassContext{function_.switches}.set(in_.name(), false); });
    } else if (in_.take_word("general_variant")) {
      function_.variant = Variant::General;
    } else if (in_.take_word("aligned_tensors")) {
      function_.aligned_tensors = true;
    } else if (in_.take_word("first_launch")) {
      function_.first_launch = static_cast<size_t>(in_.integer(0, INT32_MAX));
    } else if (in_.take_word("const")) {
      read_constant();
    } else if (in_.take_word("address_space")) {
      const ScriptDeclaration& space = values_.enter(values_.declaration());
      if (!space.buffer || !space.buffer->addressed || space.buffer->scope != Scope::Global ||
          space.buffer->shape.size() != 2 || !is_literal(space.buffer->shape[0], 1) ||
          !is_literal(space.buffer->shape[1]))
        ScriptCursor::refuse_at(space.offset,
                                "an address space is an `addressed` tensor with one row of constant length");
    } else if (function_.stage == Stage::Traced && in_.take_word("choose")) {
      Choice& choice = function_.choices.emplace_back();
      do choice.push_back(read_candidate());
      while (in_.take(","));
    } else if (in_.take_word("dyn")) {
      function_.dynamic.push_back(values_.variable_of(values_.declaration()));
    } else if (!function_.sm_count && in_.take_word("sm_count")) {
      function_.sm_count = function_.dynamic.emplace_back(values_.variable_of(values_.declaration()));
    } else {
      in_.expected("`kernel`, or a setting such as target, const or dyn");
    }
  }

  static void blaming(size_t offset, FunctionRef<void()> work) {
    try {
      work();
    } catch (const Error& error) {
      throw SyntaxFault{offset, error.what()};
    }
  }

  void read_constant() {
    const size_t scope = values_.open_scope();
    Constant& constant = function_.constants.emplace_back(Constant{values_.variable_of(values_.declaration())});
    // Past tracing it is only a record of the value that took its place.
    if (function_.stage > Stage::Traced) values_.close_scope(scope);
    if (in_.take("=")) read_value(constant);
  }

  Candidate read_candidate() {
    Candidate candidate;
    in_.list("[]", [&] {
      const size_t offset = in_.start();
      const Variable named = values_.expression()->variable;
      if (!any_of(function_.constants, [&](const Constant& constant) { return constant.variable == named; }))
        ScriptCursor::refuse_at(offset, "this must be a const");
      in_.expect(":");
      read_value(candidate.emplace_back(Constant{named}));
    });
    return candidate;
  }

  void read_value(Constant& constant) {
    const size_t offset = in_.start();
    constant.value = values_.expression();
    if (!is_literal(constant.value) || constant.value->type != constant.variable->type)
      ScriptCursor::refuse_at(offset, "this must be a literal of type {}", name_of(constant.variable->type));
  }

  void check_settings() const {
    const auto require = [&](bool holds, const char* rule) {
      if (!holds) ScriptCursor::refuse_at(in_.start(), "{}", rule);
    };
    require(function_.target || function_.stage < Stage::Legalized, "a lowered script needs a target");
    require(!function_.target || function_.stage >= Stage::Legalized || mid_phase_,
            "a script that is not lowered has no target. Take that line out");
    require(!function_.sm_count || function_.sm_count == function_.dynamic.back(), "sm_count must follow every dyn");
    for (const Constant& constant : function_.constants)
      require(constant.value.defined() || function_.stage == Stage::Traced, "past tracing, every const needs a value");
  }

  void read_signature() {
    function_.location = in_.location();
    in_.expect_word("kernel");
    function_.name = values_.alias_of(in_.name());
    in_.list("()", [&] {
      const ScriptDeclaration& declared = values_.enter(values_.declaration());
      Parameter& parameter = function_.parameters.emplace_back(Parameter{declared.buffer, declared.variable});
      if (!declared.buffer) return;
      if (declared.buffer->scope != Scope::Global || declared.buffer->addressed)
        ScriptCursor::refuse_at(declared.offset, "a parameter is a tensor or a scalar");
      if (!in_.next_word().empty()) parameter.provision = static_cast<Provision>(in_.one_of(provision_words));
    });
  }

  /// The parameter's number, and then the value.
  bool read_typical_value() {
    if (function_.parameters.empty() || !in_.take_word_before("typical", "(")) return false;
    in_.expect("(");
    Parameter& parameter = function_.parameters[in_.integer(0, std::ssize(function_.parameters) - 1)];
    in_.expect(",");
    const size_t offset = in_.start();
    parameter.typical = values_.expression();
    if (parameter.typical->type != index_type || parameter.typical->reads_memory)
      ScriptCursor::refuse_at(offset, "a typical value is an index that reads no memory");
    in_.expect(")");
    return true;
  }

  bool read_condition() {
    const SourceLocation where = in_.location();
    const bool required = in_.take_word_before("require", "(");
    if (!required && !in_.take_word_before("assume", "(")) return false;
    in_.expect("(");
    const size_t offset = in_.start();
    const Expr condition = values_.expression();
    if (condition->type != DType::Bool) ScriptCursor::refuse_at(offset, "a condition must be bool");
    if (required) {
      function_.requirements.push_back({condition, where, in_.take(",") ? in_.string() : ""});
    } else {
      function_.assumptions.push_back(condition);
    }
    in_.expect(")");
    return true;
  }

  /// Up to and including the closing brace.
  Block statements() {
    if (++nesting_ > nesting_limit)
      ScriptCursor::refuse_at(in_.start(), "blocks are nested more than {} deep", nesting_limit);
    const size_t scope = values_.open_scope();
    Block block;
    while (!in_.take("}")) {
      if (in_.at_end()) in_.expected("`}`");
      const SourceLocation where = in_.location();
      block.push_back(statement().at(where));
      in_.expect_line_end();
    }
    values_.close_scope(scope);
    --nesting_;
    return block;
  }

  Stmt statement() {
    const std::string_view word = in_.next_word();
    const std::string_view after = in_.rest().substr(word.size());
    if (!word.empty() && after.starts_with('[')) {
      const Access target = values_.access();
      in_.expect("=");
      return Store{target, values_.expression()};
    }
    if (after.starts_with('(')) return general_form({});
    const size_t before = in_.offset();
    if (in_.take_word("let") && !in_.next_word().empty()) return let();
    in_.go_to(before);

    List<BoundNames> bound;
    do bound.push_back(bound_names());
    while (in_.take(","));
    in_.expect("=");
    return general_form(std::move(bound));
  }

  Stmt let() {
    const ScriptDeclaration declared = values_.declaration();
    in_.expect("=");
    const Expr value = values_.expression();
    return Let{values_.variable_of(declared), value};
  }

  BoundNames bound_names() {
    BoundNames item{in_.start(), in_.sees("[")};
    const auto add = [&] { item.names.push_back(values_.declaration()); };
    if (item.is_list) {
      in_.list("[]", add);
    } else if (!in_.take_word("_")) {
      add();
    }
    return item;
  }

  Stmt general_form(List<BoundNames> bound) {
    const size_t offset = in_.start();
    const std::string_view keyword = in_.name();
    const auto* blank = find_if(blanks_, [&](const Stmt& s) { return s.keyword() == keyword; });
    if (blank == blanks_.end() || blank->is<Let>() || blank->is<Store>())
      ScriptCursor::refuse_at(offset, "there is no statement `{}(...)`", keyword);
    const auto read_block = [&] {
      in_.expect("{");
      return statements();
    };
    Stmt stmt = ScriptFieldParser(in_, values_, std::move(bound), read_block).fill(*blank);
    if (const char* rule = broken_rule(stmt)) ScriptCursor::refuse_at(offset, "{}", rule);
    return stmt;
  }

  /// What the language's types rule out, and so neither the verifier nor the passes look for.
  const char* broken_rule(const Stmt& stmt) const {
    if (stmt.is<Launch>() && nesting_ > 1) return "a launch cannot be inside another";
    if (const auto* loop = stmt.as<ParallelFor>(); loop != nullptr && loop->variables.size() != loop->extents.size())
      return "`parallel` binds one name for each extent";
    if (const auto* launch = stmt.as<Launch>()) {
      const bool numbered = launch->blocks.size() == 1 && function_.stage >= Stage::Legalized;
      if (launch->grid.empty() || (launch->blocks.size() != launch->grid.size() && !numbered))
        return "`launch` binds one name for each axis of its grid";
      if (function_.stage > Stage::Traced && !is_literal(launch->threads)) return "past tracing, `threads` is a number";
    }
    const auto* tile = stmt.as<Allocate>();
    return tile != nullptr ? broken_rule(*tile) : nullptr;
  }

  const char* broken_rule(const Allocate& tile) const {
    const Exprs& shape = tile.buffer->shape;
    if (tile.buffer->scope == Scope::Global || tile.buffer->addressed)
      return "a tensor is a parameter, and cannot be allocated";
    const auto is_size = [](const Expr& e) { return is_literal(e) && is_signed(e->type) && as_integer(e->bits) >= 0; };
    if (function_.stage > Stage::Traced && !all_of(shape, is_size)) return "past tracing, a tile's extents are numbers";
    const auto has_no_axis = [&](const Digit& digit) { return digit.axis >= std::ssize(shape); };
    if (tile.shared && any_of(tile.shared->digits, has_no_axis)) return "the layout has an axis that the tile lacks";
    return nullptr;
  }

  ScriptCursor in_;
  ScriptValueParser values_{in_};
  const Block& blanks_;
  Function function_;
  bool mid_phase_ = false;
  int nesting_ = 0;
};

}  // namespace tile::detail
