// Fills in a statement of any kind from `bound = keyword(fields) { blocks }`.
#pragma once

#include "tile/ir/script/value_parser.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail {

/// Fields cannot tell an expression or variable that may be absent from one that may not. A field that is not listed
/// here may be left out.
inline constexpr std::pair<std::string_view, std::string_view> needed_fields[] = {
    {"launch", "grid threads thread"},
    {"for", "extent variable"},
    {"if", "condition"},
    {"persistent", "rows columns group row column"},
    {"atomic", "value"},
    {"fill", "value"},
    {"assumed", "condition"},
    {"terms", "earlier later"},
    {"shuffle", "value lane result"},
    {"ballot", "condition result"},
    {"persist_in_l2", "hit_ratio"},
    {"schedule_pipeline", "depth"},
    {"role", "thread"},
    {"convert_pair", "low high"},
    {"mbarrier_wait", "parity"},
    {"tensor_load", "box"},
    {"tensor_store", "box"},
    {"warpgroup_mma", "b_descriptor accumulates"}};

/// One item before the `=`: a declaration, a list of them in brackets, or none for `_`.
struct BoundNames {
  size_t offset;
  bool is_list;
  List<ScriptDeclaration> names{};
};

class ScriptFieldParser final : public Fields {
 public:
  /// Starts at the opening parenthesis. Fields may come in any order, so it first notes where each is.
  ScriptFieldParser(ScriptCursor& in, ScriptValueParser& values, List<BoundNames> bound,
                    FunctionRef<Block()> read_block)
      : in_(in), values_(values), bound_(std::move(bound)), read_block_(read_block), opening_(in.start()) {
    in_.list("()", [&] {
      Given field{in_.start()};
      field.name = in_.name();
      in_.expect(":");
      field.first = in_.start();
      in_.skip_item();
      field.end = in_.start();
      given_.push_back(field);
    });
  }

  Stmt fill(const Stmt& blank) {
    keyword_ = blank.keyword();
    const size_t scope = values_.open_scope();
    Stmt stmt = blank.edited(*this);
    if (blocks_read_ > 0) values_.close_scope(scope);
    if (next_bound_ < bound_.size())
      ScriptCursor::refuse_at(bound_[next_bound_].offset, "`{}` does not bind this", keyword_);
    for (const Given& field : given_) {
      if (field.used) continue;
      if (std::count(known_.begin(), known_.end(), field.name) > 0)
        ScriptCursor::refuse_at(field.offset, "the field `{}` is given twice", field.name);
      ScriptCursor::refuse_at(field.offset, "`{}` has no field `{}`. It has {}", keyword_, field.name,
                              known_.empty() ? "none" : join(known_, ", "));
    }
    return stmt;
  }

 private:
  struct Given {
    size_t offset;
    std::string_view name{};
    size_t first = 0;
    size_t end = 0;
    bool used = false;
  };

  bool is_needed(std::string_view name) const {
    return std::any_of(std::begin(needed_fields), std::end(needed_fields), [&](const auto& row) {
      if (row.first != keyword_) return false;
      const List<std::string_view> names = split_text(row.second, " ");
      return find_item(names, name) != names.end();
    });
  }

  void read(const char* name, bool needed, FunctionRef<void()> read_value) {
    known_.emplace_back(name);
    auto* field = find_if(given_, [&](const Given& g) { return g.name == name; });
    if (field == given_.end()) {
      if (needed || is_needed(name)) ScriptCursor::refuse_at(opening_, "`{}` needs the field `{}`", keyword_, name);
      return;
    }
    const size_t resume = in_.offset();
    in_.go_to(field->first);
    read_value();
    if (in_.start() != field->end) in_.expected("`,` or `)`");
    in_.go_to(resume);
    field->used = true;
  }

  const List<ScriptDeclaration>& next_bound(const char* name, bool is_list, bool needed) {
    if (next_bound_ == bound_.size()) bound_.push_back({opening_, false});
    const BoundNames& item = bound_[next_bound_++];
    if (item.is_list != is_list || (needed && item.names.empty())) {
      ScriptCursor::refuse_at(item.offset, "`{}` needs {} for its `{}`, before the `=`", keyword_,
                              is_list ? "a list of names in brackets" : "one name", name);
    }
    return item.names;
  }

  void binds(const char* name, Variable& variable) override {
    for (const ScriptDeclaration& one : next_bound(name, false, is_needed(name))) variable = values_.variable_of(one);
  }
  void binds_each(const char* name, List<Variable>& all) override {
    for (const ScriptDeclaration& one : next_bound(name, true, false)) all.push_back(values_.variable_of(one));
  }
  void declares(Buffer& buffer) override {
    const ScriptDeclaration& tile = next_bound("tile", false, true)[0];
    if (!tile.buffer)
      ScriptCursor::refuse_at(tile.offset, "`{}` must be a tile, such as shared float[8]", tile.identifier);
    buffer = values_.enter(tile).buffer;
  }
  void block(const char* name, Block& block) override {
    if (blocks_read_++ == 0 || in_.take_word_before(name, "{")) block = read_block_();
  }

  void value(const char* name, Expr& value) override {
    read(name, false, [&] { value = values_.expression(); });
  }
  void values(const char* name, Exprs& all) override {
    read(name, false, [&] { all = values_.expressions(); });
  }
  void number(const char* name, int64_t& number) override {
    read(name, true, [&] { number = in_.integer(); });
  }
  void option(const char* name, int64_t& number, int64_t absent) override {
    number = absent;
    read(name, false, [&] { number = in_.integer(); });
  }
  void numbers(const char* name, List<int64_t>& all) override {
    read(name, false, [&] { in_.list("[]", [&] { all.push_back(in_.integer()); }); });
  }
  void flag(const char* name, bool& set) override {
    set = false;
    read(name, false, [&] { set = in_.truth(); });
  }
  void text(const char* name, std::string& text) override {
    read(name, false, [&] { text = in_.string(); });
  }
  void operation(const char* name, Op& op) override {
    read(name, true, [&] { op = values_.operation_name(); });
  }
  void choice(const char* name, uint8_t& index, std::span<const char* const> words) override {
    index = 0;
    read(name, false, [&] { index = static_cast<uint8_t>(in_.one_of(words)); });
  }
  void access(const char* name, Access& access, Use /*use*/) override {
    read(name, true, [&] { access = values_.access(); });
  }
  void optional_access(const char* name, Access& access, Use /*use*/) override {
    read(name, false, [&] { access = values_.access(); });
  }
  void accesses(const char* name, List<Access>& all, Use /*use*/) override {
    read(name, false, [&] { in_.list("[]", [&] { all.push_back(values_.access()); }); });
  }
  void region(const char* name, Region& region, Use /*use*/) override {
    read(name, true, [&] { region = values_.region(); });
  }
  void optional_region(const char* name, Region& region, Use /*use*/) override {
    read(name, false, [&] { region = values_.region(); });
  }

  void layout(const char* name, Optional<FragmentLayout>& layout) override {
    read(name, false, [&] {
      List<int64_t>& shape = layout.emplace().shape;
      in_.list("[]", [&] { shape.push_back(in_.integer(1, INT32_MAX)); });
      layout->threads = digits("threads", std::ssize(shape));
      layout->registers = digits("registers", std::ssize(shape));
    });
  }
  void layout(const char* name, Optional<SharedLayout>& layout) override {
    read(name, false, [&] {
      layout.emplace().digits = digits("offsets", INT32_MAX);
      in_.expect_word("swizzle");
      constexpr const char* widths[] = {"0", "32", "64", "128"};
      const size_t width = in_.one_of(widths);
      layout->swizzle_bytes = width == 0 ? 0 : int64_t{16} << width;
    });
  }

  Digits digits(const char* label, int64_t rank) {
    in_.expect_word(label);
    Digits all;
    int64_t span = 1;
    in_.list("[]", [&] {
      Digit& digit = all.emplace_back(Digit{in_.integer(1, INT32_MAX / span)});
      span *= digit.extent;
      in_.expect(":");
      if (in_.take_word("same")) return;
      in_.expect("axis");
      digit.axis = static_cast<int>(in_.integer(0, rank - 1));
      in_.expect("*");
      digit.stride = in_.integer(1, INT32_MAX);
    });
    return all;
  }

  ScriptCursor& in_;
  ScriptValueParser& values_;
  List<BoundNames> bound_;
  FunctionRef<Block()> read_block_;
  size_t opening_;
  std::string_view keyword_;
  List<Given> given_;
  List<std::string_view> known_;
  size_t next_bound_ = 0;
  size_t blocks_read_ = 0;
};

}  // namespace tile::detail
