#include "embedding_bag/group_choice.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>

#include "kernstamp/detail/registry.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

using Shapes = std::set<std::pair<std::string_view, std::int64_t>>;  // formats and dims

constexpr core::AxisValue kAnyAxis = {"group", "any"};
constexpr core::Kernel kAnyKernel = {"embedding_bag.group_any.cuda", Target::cuda, &kAnyAxis, 1,
                                     &kAnyGroupCode};
constexpr core::Pack kAnyPack = {core::kPackVersion, "reference", "embedding_bag", &kAnyKernel, 1};

std::string_view name_of(const Call& table) { return to_string(static_cast<Table>(table.format)); }

// A kernel for one table has no bodies.
std::span<const GroupBody> bodies_of(const core::Kernel& kernel) {
  const auto* entry = static_cast<const GroupEntry*>(kernel.code->entry);
  const bool is_group = kernel.axis_count == 1 && std::string_view(kernel.axes->axis) == "group";
  if (!is_group || entry == nullptr) return {};
  return {entry->bodies, entry->body_count};
}

// A schedule changes the any-size bodies, but must not change the fit, or it would outrank
// `typical`.
core::Fit fit_of(const core::Kernel& kernel, const Shapes& shapes) {
  Shapes named;  // A dim of 0 stands for the format, and an empty name for all formats.
  for (const GroupBody& body : bodies_of(kernel)) {
    named.emplace(body.format != nullptr ? body.format : "", body.dim);
  }
  const auto has_format = [&](auto shape) {
    return named.contains({shape.first, 0}) || named.contains({"", 0});
  };
  const auto used =
      std::ranges::count_if(shapes, [&](auto shape) { return named.contains(shape); });
  return {std::ranges::all_of(shapes, has_format), std::ssize(shapes) - used,
          std::ssize(named) - used};
}

std::string describe(const Shapes& shapes) {
  constexpr std::size_t kMostNamed = 8;
  std::string text = "a group of ";
  std::size_t count = 0;
  for (const auto& [format, dim] : shapes) {
    if (count == kMostNamed)
      return text + " and " + std::to_string(shapes.size() - count) + " more";
    text += (count++ == 0 ? "" : ", ") + std::string(format) + " x " + std::to_string(dim);
  }
  return text;
}

}  // namespace

const GroupBody* body_for(const GroupEntry& entry, const Call& table) {
  for (const GroupBody& body : std::span(entry.bodies, entry.body_count)) {
    const bool fits = body.dim != 0 ? body.dim == table.dim : table.dim % body.columns == 0;
    if ((body.format == nullptr || body.format == name_of(table)) && fits &&
        allows_loads(table, body.piece, body.pair_piece, body.shifted)) {
      return &body;
    }
  }
  return nullptr;
}

Result<core::Selection> choose_group_kernel(const Context& context, std::span<const Call> tables,
                                            const Options& options) {
  Shapes shapes;
  for (const Call& table : tables) shapes.emplace(name_of(table), table.dim);
  const core::Requirement group{
      [&](const core::Kernel& kernel) { return fit_of(kernel, shapes); }, describe(shapes),
      [](const core::Kernel& kernel) {
        return bodies_of(kernel).empty() ? "one table" : "groups of other formats";
      }};
  return core::choose(context, kAnyPack, group, options);
}

}  // namespace kernstamp::embedding_bag::detail
