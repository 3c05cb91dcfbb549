// Packing a gemm's narrow operands as 32-bit words, each a K-group, for a micro-kernel.
//
// A line is a row of A or a column of B. A is packed with the words of a line side by side, and B with the lines of a
// word side by side. An operand that is stored the other way is transposed in squares of words.
#pragma once

#include "tile/backend/c/gemm/pack_panels.hpp"
#include "tile/backend/c/gemm/packed_ahead.hpp"
#include "tile/backend/c/gemm/prefetch_boxes.hpp"
#include "tile/backend/c/micro_kernels.hpp"

namespace tile::detail::cpu {

/// The micro-kernel for a gemm, or nothing if it is to be computed in the type of its sums.
inline std::optional<MicroKernel> micro_kernel_for(const Gemm& gemm, const Function& function) {
  const CpuArchitecture& cpu = cpu_of(function.target.value());
  if (!function.switches.allow_vectorize || gemm.columns() < cpu.vector_bytes / 4) return std::nullopt;
  for (const MicroKernel& row : micro_kernels) {
    const bool fits = gemm.depth() >= row.group && gemm.rows() % row.side == 0 &&
                      (!row.is_amx() || (gemm.rows() % amx_side == 0 && gemm.columns() % amx_side == 0));
    if (!fits || !row.runs_on(cpu) || row.sum() != gemm.sum_type() || !row.takes(gemm.b.buffer->type)) continue;
    if (const std::optional<MicroKernel> kernel = row.for_a_of(gemm.a.buffer->type)) return kernel;
  }
  return std::nullopt;
}

class WordPacker {
 public:
  /// `operand` has been converted to the type of the sums. K runs down its columns if `k_is_row`.
  WordPacker(const MicroKernel& kernel, Matrix operand, bool is_a, bool k_is_row, int lanes)
      : kernel_(kernel),
        type_(is_a ? kernel.a : kernel.operand),
        matrix_(std::move(operand)),
        k_is_row_(k_is_row),
        lanes_(lanes),
        flips_(is_a && kernel.flips_a) {
    const Expr& wide = matrix_.value;
    matrix_.value = cast_to(type_, wide->op == Op::Cast ? wide->args[0] : wide);
    words_ = round_up(ceil_div(k_is_row ? matrix_.rows : matrix_.columns, kernel.group), lanes);
  }

  /// `count` lines of an A that runs along K, from the line `first`.
  /// For AMX, which loads from memory, they may be left as elements.
  Matrix strip(Block& block, const Expr& first, int64_t count) const {
    if (kernel_.is_amx() && (matrix_.value->op != Op::Load || !matrix_.box())) {
      const Buffer tile = make_tile("a_strip", type_, Scope::Shared, {count, (words_ | lanes_) * kernel_.group});
      append(block, copied_rows(tile, first, count, depth()));
      return matrix_of(whole(tile), tile->type);
    }
    if (kernel_.is_amx() && matrix_.is_ready() && matrix_.columns == depth() && matrix_.value->args.size() == 2 &&
        uses(matrix_.value->args[0], matrix_.row)) {
      Matrix rows = matrix_;
      rows.value = matrix_.at(first + rows.row, rows.column);
      return rows;
    }
    const Buffer tile = add_lines(block, "a_strip", count);
    append(block, with_rows(first, count, count, depth(), [&](const Matrix& source, const Expr& top) -> Block {
             return {loop("row", count, [&](const Expr& row) -> Block {
               return {loop("vector", words_ / lanes_, [&](const Expr& vector) {
                 Block step;
                 const Expr words = along_line(step, source, top + row, vector * lanes_);
                 step.emplace_back(Store{{tile, {row, vector * lanes_}}, words});
                 return step;
               })};
             })};
           }));
    return matrix_of(whole(tile), DType::UInt32);
  }

  /// All of a transposed A.
  Matrix all_lines(Block& block) const {
    const int64_t lines = round_up(matrix_.columns, lanes_);
    const Buffer tile = add_lines(block, "a_packed", lines);
    append(block, with_rows(0, matrix_.rows, depth(), lines, [&](const Matrix& source, const Expr&) -> Block {
             return {loop("down", words_ / lanes_, [&](const Expr& down) -> Block {
               return {loop("across", lines / lanes_, [&](const Expr& across) {
                 return square(
                     [&](Block& step, int word) {
                       return across_lines(step, source, down * lanes_ + word, across * lanes_);
                     },
                     [&](int line) {
                       return Access{tile, {across * lanes_ + line, down * lanes_}};
                     });
               })};
             })};
           }));
    return matrix_of(whole(tile), DType::UInt32);
  }

  /// Fills `panels.packed`, of which the first `steps` words of each line will be read.
  Block panels_of_b(const Panels& panels, int64_t steps, const Product& product) const {
    const auto each_vector = [&](FunctionRef<Block(const Expr&, const Expr&)> body) {
      return panels.each_live(product, [&](const Expr& panel) -> Block {
        return {loop("vector", panels.vectors, [&](const Expr& vector) { return body(panel, vector); })};
      });
    };
    if (!k_is_row_) {
      return {
          each_vector([&](const Expr& panel, const Expr& vector) { return transposed_lines(panels, panel, vector); })};
    }
    const auto words_of = [&](const WordPacker& part, const Expr& first, int64_t count) {
      const auto read = [&](const Matrix& source, const Expr&) -> Block {
        return {loop("word", count, [&](const Expr& word) -> Block {
          return {each_vector([&](const Expr& panel, const Expr& vector) {
            Block step;
            const Expr words = across_lines(step, source, word, panels.column(panel, vector));
            step.emplace_back(Store{panels.at(panel, first + word, vector * lanes_), words});
            return step;
          })};
        })};
      };
      return part.with_rows(0, part.matrix_.rows, count * kernel_.group, matrix_.columns, read);
    };
    const int64_t page = page_along(matrix_.value, matrix_.row, matrix_.rows);
    if (page == matrix_.rows || page % kernel_.group != 0 || steps * kernel_.group != matrix_.rows)
      return words_of(*this, 0, steps);
    return {loop("page", matrix_.rows / page, [&](const Expr& number) {
      Block block;
      WordPacker part = *this;
      part.matrix_ = matrix_.page_of_rows(number * page, page, block);
      append(block, words_of(part, number * (page / kernel_.group), page / kernel_.group));
      return block;
    })};
  }

 private:
  static Stmt loop(const char* name, int64_t count, FunctionRef<Block(const Expr&)> body) {
    return make_loop(name, count, LoopKind::Serial, body);
  }

  /// With the zeros that fill the last vector of words.
  int64_t depth() const { return words_ * kernel_.group; }

  /// An odd number of cache lines between them spreads the same word of each over the cache's sets.
  Buffer add_lines(Block& block, const char* name, int64_t lines) const {
    constexpr int64_t line_words = cache_line_bytes / 4;
    Buffer tile =
        make_tile(name, DType::UInt32, Scope::Shared, {lines, (ceil_div(words_, line_words) | 1) * line_words});
    block.emplace_back(Allocate{tile});
    return tile;
  }

  /// Declares `tile`, and fills it up to `columns` with `count` rows of the matrix from `first`, and then zeros.
  Block copied_rows(const Buffer& tile, const Expr& first, int64_t count, int64_t columns) const {
    const int64_t rows = integer_of(tile->shape[0]);
    Block copied{Allocate{tile}, matrix_.copy_to(tile, first, count)};
    const auto clear_from = [&](int64_t top, int64_t left) {
      copied.emplace_back(make_parallel({rows - top, columns - left}, [&](const Exprs& at) -> Block {
        return {Store{{tile, {at[0] + top, at[1] + left}}, number(tile->type, 0)}};
      }));
    };
    if (rows > count) clear_from(count, 0);
    if (columns > matrix_.columns) clear_from(0, matrix_.columns);
    return copied;
  }

  /// What `read` does with a box that holds `count` rows of the matrix from `first`, and then zeros up to `rows` by
  /// `columns`. It is also given the row at which they start. That box is the operand itself where it can be, and
  /// otherwise a copy, which deals with edges, conversions and computed operands.
  Block with_rows(const Expr& first, int64_t count, int64_t rows, int64_t columns,
                  FunctionRef<Block(const Matrix&, const Expr&)> read) const {
    const Buffer tile = make_tile("padded", type_, Scope::Shared, {rows, columns});
    Block copied = copied_rows(tile, first, count, columns);
    append(copied, read(matrix_of(whole(tile), tile->type), 0));
    if (rows > count || columns > matrix_.columns || matrix_.value->op != Op::Load || !matrix_.box()) return copied;
    return {Branch{matrix_.is_inside(first, count), read(matrix_, first), copied}};
  }

  Expr packed(Block& block, Exprs parts) const {
    const Variable words = make_variable("words", DType::UInt32, lanes_);
    block.emplace_back(PackWords{words, std::move(parts), flips_});
    return words;
  }
  /// A vector of the words of one line, from a source that runs along K.
  Expr along_line(Block& block, const Matrix& source, const Expr& line, const Expr& word) const {
    return packed(block, {source.vector_at(line, word * kernel_.group, lanes_ * kernel_.group)});
  }
  /// One word of each of a vector of lines, from a source that runs across K.
  Expr across_lines(Block& block, const Matrix& source, const Expr& word, const Expr& line) const {
    Exprs parts;
    for (int k = 0; k < kernel_.group; ++k) parts.push_back(source.vector_at(word * kernel_.group + k, line, lanes_));
    return packed(block, std::move(parts));
  }

  Block square(FunctionRef<Expr(Block&, int)> source, FunctionRef<Access(int)> target) const {
    Block block;
    Exprs vectors;
    for (int i = 0; i < lanes_; ++i) vectors.push_back(source(block, i));
    vectors = transposed(std::move(vectors), block);
    for (int i = 0; i < lanes_; ++i) block.emplace_back(Store{target(i), vectors[i]});
    return block;
  }

  /// The lines of a transposed B that become one vector of a panel. Meanwhile the next ones are prefetched, since
  /// with few rows of A there is little else during which they could be.
  Block transposed_lines(const Panels& panels, const Expr& panel, const Expr& vector) const {
    return with_rows(
        panels.column(panel, vector), lanes_, lanes_, depth(), [&](const Matrix& source, const Expr& top) -> Block {
          return {loop("square", words_ / lanes_, [&](const Expr& along) {
            const auto line_at = [&](Block& step, int line) {
              for (const Access& box : source.tensor_boxes())
                step.emplace_back(Prefetch{source.moved(box, top + (line + lanes_), along * (lanes_ * kernel_.group))});
              return along_line(step, source, top + line, along * lanes_);
            };
            return square(line_at, [&](int word) { return panels.at(panel, along * lanes_ + word, vector * lanes_); });
          })};
        });
  }

  const MicroKernel& kernel_;
  DType type_;
  Matrix matrix_;
  bool k_is_row_;
  int lanes_;
  bool flips_;
  int64_t words_ = 0;  // of a line, in whole vectors
};

/// Fills `panels.packed` from a B in words, at an edge of its tensor or for a micro-kernel that takes bytes in pairs.
inline Stmt panels_from_words(const MicroKernel& kernel, const PackedAhead& ahead, const Panels& panels, int64_t steps,
                              const Product& product) {
  const int lanes = panels.lanes;
  const int64_t pairs = ahead.group() / kernel.group;
  const auto constant = [&](DType type, Bits bits) { return broadcast(literal(type, bits), lanes); };
  const auto widened_pair = [&](const Expr& words, int64_t pair) {
    const DType type = is_signed(kernel.operand) ? DType::Int32 : DType::UInt32;
    const auto byte = [&](int64_t place) {
      const Expr on_top = binary(Op::ShiftLeft, words, constant(DType::UInt32, to_bits(24 - 8 * place)));
      return cast_to(DType::UInt32, binary(Op::ShiftRight, cast_to(type, on_top), constant(type, 24)));
    };
    return binary(Op::BitOr, binary(Op::BitAnd, byte(2 * pair), constant(DType::UInt32, 0xffff)),
                  binary(Op::ShiftLeft, byte(2 * pair + 1), constant(DType::UInt32, 16)));
  };
  const auto one_vector = [&](const Expr& panel, const Expr& word, int vector) {
    const Expr column = panels.column(panel, vector);
    Branch branch{both(less(word, product.depth() / ahead.group()), is_inside(ahead.at(word, column)))};
    const Expr words = ahead.vector_at(branch.then, word, column, lanes);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const Access target = panels.at(panel, word * pairs + pair, vector * lanes);
      branch.then.emplace_back(Store{target, pairs == 1 ? words : widened_pair(words, pair)});
      branch.otherwise.emplace_back(Store{target, constant(DType::UInt32, 0)});
    }
    return branch;
  };
  return panels.each_live(product, [&](const Expr& panel) -> Block {
    return {make_loop("word", steps / pairs, LoopKind::Serial, [&](const Expr& word) {
      Block block;
      for (int vector = 0; vector < panels.vectors; ++vector) block.emplace_back(one_vector(panel, word, vector));
      return block;
    })};
  });
}

/// The same for a product in the type of its sums.
inline Stmt panels_from_words(const PackedAhead& ahead, const Panels& panels, const Product& product) {
  const int lanes = panels.lanes;
  return panels.each_live(product, [&](const Expr& panel) -> Block {
    return {make_loop("word", product.depth() / ahead.group(), LoopKind::Serial, [&](const Expr& word) {
      Block block;
      for (int vector = 0; vector < panels.vectors; ++vector) {
        const Expr column = panels.column(panel, vector);
        Branch branch{is_inside(ahead.at(word, column))};
        for (int64_t within = 0; within < ahead.group(); ++within) {
          const Expr k = word * ahead.group() + within;
          const Access target = panels.at(panel, k, vector * lanes);
          const Expr elements = ahead.widened_at(branch.then, k, column, lanes, product.type());
          branch.then.emplace_back(Store{target, elements});
          branch.otherwise.emplace_back(Store{target, broadcast(number(product.type(), 0), lanes)});
        }
        block.emplace_back(std::move(branch));
      }
      return block;
    })};
  });
}

/// Two vectors of four words as the two squares that they make up: of the first two lanes of both, and of the last two.
/// With `by_lane`, a square holds the two words of one lane and then those of the other.
inline Exprs as_squares(Block& block, const Expr& upper, const Expr& lower, bool by_lane) {
  Exprs squares;
  for (const int first : {0, 2}) {
    squares.push_back(add_permute(block, upper, lower, 4, [&](int lane) {
      return first + (by_lane ? lane / 2 + lane % 2 * 4 : lane % 2 + lane / 2 * 4);
    }));
  }
  return squares;
}

/// Rearranges each two rows of `panels.packed` for a micro-kernel that multiplies squares.
inline Stmt panels_as_squares(const Panels& panels, int64_t steps, const Product& product) {
  return panels.each_live(product, [&](const Expr& panel) -> Block {
    return {make_loop("pair", steps / 2, LoopKind::Serial, [&](const Expr& pair) {
      Block block;
      for (int vector = 0; vector < panels.vectors; ++vector) {
        const auto row = [&](int which) { return panels.at(panel, pair * 2 + which, vector * panels.lanes); };
        const Exprs squares = as_squares(block, vector_load(row(0), 4), vector_load(row(1), 4), true);
        append(block, {Store{row(0), squares[0]}, Store{row(1), squares[1]}});
      }
      return block;
    })};
  });
}

}  // namespace tile::detail::cpu
