// Keeps plans and lowered kernels in the disk cache, so that a later process neither estimates nor lowers them again.
#pragma once

#include <link.h>
#include <sys/stat.h>

#include <sstream>

#include "tile/engine/launch_parts.hpp"
#include "tile/engine/parse.hpp"
#include "tile/engine/variant_plan.hpp"
#include "tile/ir/merged_launch.hpp"
#include "tile/ir/script/script.hpp"
#include "tile/ir/visit.hpp"
#include "tile/runtime/disk_cache.hpp"

namespace tile::detail {

/// Tells apart any two builds of the file that holds tile's compiler, or is empty. A version number would not, since
/// whoever changes a pass would be given the old code.
inline const std::string& compiler_identity() {
  static const std::string identity = [] {
    std::string found;
    const auto visit = [](dl_phdr_info* object, size_t /*size*/, void* result) {
      static const char marker = 0;
      const uintptr_t place = reinterpret_cast<uintptr_t>(&marker) - object->dlpi_addr;
      const auto holds_marker = [&](const auto& segment) {
        return segment.p_type == PT_LOAD && place - segment.p_vaddr < segment.p_memsz;
      };
      if (!any_of(std::span(object->dlpi_phdr, object->dlpi_phnum), holds_marker)) return 0;
      if (struct stat file{}; stat(*object->dlpi_name != '\0' ? object->dlpi_name : "/proc/self/exe", &file) == 0) {
        *static_cast<std::string*>(result) = formatted("{} {} {} {}.{}", file.st_dev, file.st_ino, file.st_size,
                                                       file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
      }
      return 1;
    };
    dl_iterate_phdr(visit, &found);
    return found;
  }();
  return identity;
}

/// What `build` gives for `function` on `target`, from the cache unless the user's passes take part or watch.
inline DiskCache::Parts cached_for(const Function& function, const Target& target, const std::string& request,
                                   FunctionRef<DiskCache::Parts()> build) {
  const PassContext& context = target.pass_context();
  if (compiler_identity().empty() || !context.passes.empty() || context.after_each_pass) return build();
  const std::string switches =
      join(pass_switches, "", [&](const PassSwitch& one) { return context.*one.value ? "1" : "0"; });
  return DiskCache::fetch_or_build({compiler_identity(), request, target.str(), switches, to_script(function)}, build);
}

/// A script has no report, no layouts and none of the user's lines, so only its launches' lines are put back.
inline Module restored(const std::string& script, const Function& specialized) {
  Function lowered = ir_of(parse_script(script));
  lowered.location = specialized.location;
  for (size_t i = 0; i < lowered.body.size(); ++i) {
    const bool same_launches = launch_number(lowered, lowered.body.size()) == specialized.body.size();
    lowered.body[i] = lowered.body[i].at(same_launches ? specialized.body[launch_number(lowered, i)].location()
                                                       : specialized.location);
  }
  return module_of(std::move(lowered));
}

struct LoweredCode {
  Module module;
  bool is_restored;        // it can be built and run, but has nothing to show
  std::string c_source{};  // with this, the module is one unit, whose launches may be empty
};

/// Whether the host needs nothing of the launches' bodies but their text, and that text names none of the user's lines.
inline bool is_run_by_its_text(const Function& lowered) {
  return !lowered.target.value().is_cuda() && !contains<Fail>(lowered.body) && compilation_units(lowered).size() == 1;
}

/// A script of all but the launches' bodies, and the source. Parsing and printing those would be most of a warm start.
inline DiskCache::Parts outline_and_source(const Function& lowered) {
  const Function unit = compilation_units(lowered)[0];
  return {to_script(map_launches(unit, [](const Launch&) { return Block(); })), print_source(module_of(unit))};
}

/// An entry is used only if it gave the same source when it was made. One that names the user's lines does not.
inline LoweredCode lower_cached(const Function& specialized, const Target& target, Variant variant) {
  Optional<Module> fresh;
  const auto lower_afresh = [&] { return fresh.emplace(lower_variant(specialized, target, variant)); };
  const auto lower_to_text = [&]() -> DiskCache::Parts {
    if (is_run_by_its_text(ir_of(lower_afresh()))) return outline_and_source(ir_of(*fresh));
    const std::string script = fresh->script();
    try {
      if (print_source(restored(script, specialized)) == print_source(*fresh)) return {script};
    } catch (const Error&) {
      return {};
    }
    return {};
  };
  const DiskCache::Parts kept = cached_for(specialized, target, name_of(variant), lower_to_text);
  const std::string source = kept.size() > 1 ? kept[1] : "";
  if (!fresh && !kept.empty()) return {restored(kept[0], specialized), true, source};
  return {fresh ? *fresh : lower_afresh(), false, source};
}

/// Each part is a list of numbers: the table, and then a slot and its ends for each axis, an empty part, and the
/// variants.
inline DiskCache::Parts spelled(const VariantPlan& plan) {
  DiskCache::Parts parts{join(plan.rule.table, " ")};
  for (const VariantRule::Axis& axis : plan.rule.axes)
    parts.push_back(formatted("{} {}", axis.slot, join(axis.ends, " ")));
  parts.emplace_back();
  for (const ConstantValues& constants : plan.variants) parts.push_back(join(constants, " "));
  return parts;
}

inline VariantPlan plan_from(const DiskCache::Parts& parts) {
  const auto numbers = [](const std::string& text) {
    List<Bits> all;
    std::istringstream in(text);
    in.imbue(std::locale::classic());
    for (Bits number = 0; in >> number;) all.push_back(number);
    return all;
  };
  VariantPlan plan;
  const List<Bits> table = numbers(parts.at(0));
  plan.rule.table = {table.begin(), table.end()};
  size_t next = 1;
  for (; !parts.at(next).empty(); ++next) {
    const List<Bits> axis = numbers(parts[next]);
    plan.rule.axes.push_back({axis[0], {}});
    for (size_t i = 1; i < axis.size(); ++i) plan.rule.axes.back().ends.push_back(as_integer(axis[i]));
  }
  while (++next < parts.size()) plan.variants.push_back(numbers(parts[next]));
  return plan;
}

}  // namespace tile::detail
