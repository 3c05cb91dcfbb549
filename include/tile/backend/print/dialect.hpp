// All that the shared printer asks of a back end: how its language spells what C and CUDA spell differently.
#pragma once

#include "tile/ir/function.hpp"

namespace tile::detail {

class Printer;

/// A method that takes the printer may define helpers with it.
class Dialect {
 public:
  virtual ~Dialect() = default;

  virtual const char* helper_qualifiers() const = 0;
  virtual std::string type_name(Printer& p, DType type, int lanes) const = 0;
  /// The element type of a tensor parameter.
  virtual std::string element_type(Printer& p, const Buffer& tensor) const = 0;

  /// The name of a math function, or of Min, Max or Abs of floats.
  virtual std::string float_function(Printer& p, Op op, DType type) const = 0;
  /// PopCount, LeadingZeros or Dot4, as an expression of `a` and `b`.
  virtual std::string bit_function(Printer& p, Op op, DType type) const = 0;
  /// The name of the function that converts between float and a narrow float.
  virtual std::string conversion(Printer& p, DType from, DType to) const = 0;
  /// The name of a function of a pointer, any expected value and a value, which gives the old value.
  virtual std::string atomic_function(Printer& p, Op op, DType type) const = 0;
  /// The line before a loop that is to be unrolled.
  virtual std::string unroll_hint(int64_t iterations) const = 0;

  /// An expression that only this back end has, or that it spells its own way. "" for any other.
  virtual std::string own_expression(Printer& p, const Expr& value) const = 0;
  /// Prints such a statement. False for any other.
  virtual bool print_own_statement(Printer& p, const Stmt& stmt) const = 0;
};

}  // namespace tile::detail
