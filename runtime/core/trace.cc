// Writes planned problems, and the sizes that they run at, as manifest entries.
#include "core/trace.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <string_view>

#include "core/trace_entries.h"
#include "core/trace_file.h"
#include "kernstamp/detail/registry.h"

namespace kernstamp::detail {
namespace {

constexpr std::size_t kClasses = 22;

std::string toml(const std::string& value) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  if (!value.empty() && value.size() < 19 && std::ranges::all_of(value, is_digit) &&
      (value[0] != '0' || value.size() == 1)) {
    return value;
  }
  std::string quoted = "\"";
  for (const char c : value) {  // no axis has a value with other characters than these
    quoted += c >= ' ' && c <= '~' && c != '"' && c != '\\' ? c : '?';
  }
  return quoted + '"';
}

std::string typical_line(const Sizes& sizes) {
  std::string line;
  for (const auto& [name, size] :
       {std::pair{"batch", sizes.batch}, {"rows", sizes.rows}, {"length", sizes.length}}) {
    if (size == 0) continue;
    line += (line.empty() ? "typical = { " : ", ") + std::string(name) + " = " +
            std::to_string(std::min(size, kLargestSize));
  }
  return line + " }\n";
}

// This gives null for a reference.
const Kernel* find_kernel(const ContextState& state, const std::string& name) {
  if (name.ends_with(".reference.scalar")) return nullptr;
  for (const Pack* pack : state.snapshot()) {
    for (const Kernel& kernel : std::span(pack->kernels, pack->kernel_count)) {
      if (kernel.name == name) return &kernel;
    }
  }
  return nullptr;
}

// The reference has none.
std::span<const AxisValue> axes_of(const Selection& selection) {
  const Kernel* kernel = find_kernel(ContextAccess::state(selection.context), selection.kernel);
  if (kernel == nullptr) return {};
  return {kernel->axes, kernel->axis_count};
}

std::string problem_lines(const Selection& selection, std::span<const ProblemAxis> problem) {
  const std::span<const AxisValue> axes = axes_of(selection);
  std::string text;
  for (const auto& [axis, value, given] : problem) {
    const auto own = std::ranges::find_if(axes, [name = axis](const AxisValue& each) {
      return each.spelling != nullptr && std::string_view(each.axis) == name;
    });
    const char* spelling = own != axes.end() ? own->spelling : given;
    text += std::string(axis) + " = " + (spelling != nullptr ? spelling : toml(value)) + "\n";
  }
  return text;
}

}  // namespace

// A trace remembers which size classes have been written for one problem on one context.
class Trace {
 public:
  Trace(std::string path, std::string head, std::string problem, bool fell_back)
      : path_(std::move(path)),
        head_(std::move(head)),
        problem_(std::move(problem)),
        fell_back_(fell_back) {}

  // Empty sizes stand for the plan itself.
  void note(const Sizes& sizes, const Survey* survey) {
    const SizeClass own = class_of(sizes);
    std::atomic<std::uint32_t>& seen = seen_[own[0]][own[1]];
    const std::uint32_t bit = 1U << own[2];
    if ((seen.load(std::memory_order_relaxed) & bit) != 0 || (seen.fetch_or(bit) & bit) != 0)
      return;
    std::string entry = head_ + (survey != nullptr ? survey->amended(problem_) : problem_);
    if (fell_back_) entry += "fell_back = true\n";
    if (own != SizeClass{}) entry += typical_line(sizes);
    append_to_trace(path_, entry);
  }

 private:
  std::string path_;
  std::string head_;
  std::string problem_;
  bool fell_back_;
  std::atomic<std::uint32_t> seen_[kClasses][kClasses] = {};
};

bool is_traced(const Context& context) noexcept {
  return !ContextAccess::state(context).trace_path.empty();
}

void start_trace(Selection& selection, const char* family, const std::string& problem) {
  ContextState& state = ContextAccess::state(selection.context);
  const bool is_reference = find_kernel(state, selection.kernel) == nullptr;
  const auto is_open = [](const AxisValue& axis) { return std::string_view(axis.value) == "any"; };
  const bool fell_back = is_reference || selection.choice == Choice::any_size ||
                         std::ranges::any_of(axes_of(selection), is_open);
  const Target target = is_reference && !state.device ? state.cpu.best : selection.target;
  const std::string head = std::string(kEntryStart) + "family = " + toml(family) +
                           "\ntarget = " + toml(to_string(target)) + "\n";
  {
    const std::scoped_lock lock(state.mutex);
    std::shared_ptr<Trace>& trace = state.traces[{head + problem, fell_back}];
    if (!trace) trace = std::make_shared<Trace>(state.trace_path, head, problem, fell_back);
    selection.trace = trace.get();
  }
  selection.trace->note({}, nullptr);
}

Result<Selection> select(const Context& context, const Pack& reference,
                         std::span<const ProblemAxis> problem, const Options& options) {
  Result<Selection> selection = choose(context, reference, problem, options);
  if (selection.ok() && is_traced(context)) {
    start_trace(*selection, reference.family, problem_lines(*selection, problem));
  }
  return selection;
}

void note_sizes(Trace& trace, const Sizes& sizes, const Survey* survey) noexcept {
  if (sizes.batch == 0) return;
  const int saved = errno;
  try {
    trace.note(sizes, survey);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the call matters more
  }
  errno = saved;
}

void note_sizes(Trace& trace, const Sizes& sizes) noexcept { note_sizes(trace, sizes, nullptr); }

}  // namespace kernstamp::detail
