// How an exported kernel is called.
#pragma once

#include <bit>

#include "tile/backend/c/print/dialect.hpp"
#include "tile/backend/export/exported_kernel.hpp"
#include "tile/backend/print/kernel_file.hpp"

namespace tile::detail {

/// The places of the constants that differ between specialisations, which a call therefore passes.
inline List<size_t> selectors_of(const ExportedKernel& kernel) {
  const List<Constant>& first = kernel.specializations.at(0).function.constants;
  List<size_t> places;
  for (size_t i = 0; i < first.size(); ++i) {
    const auto differs = [&](const auto& other) { return !same(other.function.constants[i].value, first[i].value); };
    if (any_of(kernel.specializations, differs)) places.push_back(i);
  }
  return places;
}

/// As to_identifier, but a character beyond ASCII is spelled by its code point, so that α is u03b1 and β is u03b2.
inline std::string exported_identifier(std::string_view name) {
  std::string ascii;
  for (size_t i = 0; i < name.size();) {
    const auto first = static_cast<unsigned char>(name[i++]);
    const int bytes = std::countl_one(first);
    uint32_t point = first & 0x7fU >> bytes;
    for (int taken = 1; taken < bytes && i < name.size(); ++taken)
      point = point << 6U | (static_cast<unsigned char>(name[i++]) & 0x3fU);
    ascii += bytes == 0 ? std::string(1, name[i - 1]) : formatted("_u{:04x}_", point);
  }
  return to_identifier(ascii);
}

inline const char* launcher_suffix(Platform platform) { return platform == Platform::Cuda ? "_launch" : "_run"; }
inline std::string launcher_name(const ExportedKernel& kernel, Platform platform) {
  return exported_identifier(kernel.declared.name) + launcher_suffix(platform);
}
inline std::string short_launcher_name(const ExportedKernel& kernel, Platform platform) {
  return to_identifier(kernel.declared.name) + launcher_suffix(platform);
}

/// C for a file that the user's program includes or links, whatever its processor.
class HostDialect final : public cpu::CDialect {
 public:
  /// The user's program may have a `half` of its own.
  std::string type_name(Printer& p, DType type, int lanes) const override {
    return is_narrow_float(type) ? formatted("uint{}_t", 8 * bytes_of(type)) : cpu::type_name(p, type, lanes);
  }
  std::string float_function(Printer& p, Op op, DType type) const override {
    return cpu::library_function(p, op, type);
  }
  std::string conversion(Printer& p, DType from, DType to) const override { return software_conversion(p, from, to); }
};

/// Spells the host's C for many functions in one file.
class SignaturePrinter {
 protected:
  SignaturePrinter() { cpu::include_basic_types(printer_); }

  Names& names() { return printer_.out.names(); }
  const std::string& name(const Variable& variable) { return printer_.out.name(variable); }
  const std::string& name(const Buffer& buffer) { return printer_.out.name(buffer); }
  const std::string& preamble() const { return printer_.out.preamble(); }
  std::string text(const Expr& value) { return printer_.text(value); }
  std::string bare(const Expr& value) { return printer_.bare(value); }

  struct Signature {
    std::vector<std::string> declarations{};
    std::vector<std::string> names{};

    void add(const std::string& type, const std::string& name) {
      declarations.push_back(type + " " + name);
      names.push_back(name);
    }
    std::string list() const { return names.empty() ? "void" : join(declarations, ", "); }
  };

  /// The parameters and dynamic extents of `function`, one of `kernel`'s, whose names replace those of the last.
  Signature enter(const ExportedKernel& kernel, const Function& function) {
    names().close_scope(0);
    Signature signature;
    for (size_t i = 0; i < function.parameters.size(); ++i) {
      const Parameter& p = function.parameters[i];
      if (p.tensor) {
        const bool writable = kernel.is_written(i) || p.provision == Provision::Workspace;
        signature.add(writable ? "void*" : "const void*",
                      names().declare(p.tensor.get(), exported_identifier(p.name())));
      } else {
        add_variable(signature, p.scalar);
      }
    }
    for (const Variable& variable : function.dynamic) {
      if (variable != function.sm_count) add_variable(signature, variable);
    }
    return signature;
  }

  /// `signature`, just entered, with what only the public function takes.
  Signature made_public(Signature signature, const ExportedKernel& kernel, const Function& function,
                        Platform platform) {
    for (const size_t place : selectors_of(kernel)) add_variable(signature, function.constants[place].variable);
    if (platform == Platform::Cuda) signature.add("void*", names().declare(this, "stream"));
    return signature;
  }

  /// "N = 64, K = 128", for each specialisation.
  static std::string spell_constants(const Function& function, const List<size_t>& places) {
    return join(places, ", ", [&](size_t place) {
      const Constant& constant = function.constants[place];
      return exported_identifier(constant.variable->name) + " = " + to_script(constant.value);
    });
  }

 private:
  void add_variable(Signature& signature, const Variable& variable) {
    const std::string type = printer_.type_name(variable->type);
    signature.add(type, names().declare(variable.get(), exported_identifier(variable->name)));
  }

  HostDialect dialect_;
  Function no_function_;
  Printer printer_{dialect_, no_function_};
};

}  // namespace tile::detail
