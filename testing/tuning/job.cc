#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>
#include <utility>

#include "kernstamp/family/workload.h"

namespace kernstamp::family {

Job::Job(const Context& context, Axes axes, const Sizes& sizes, std::uint64_t seed, Body body)
    : placer_(context),
      axes_(std::move(axes)),
      sizes_(sizes),
      random_(seed),
      body_(std::move(body)) {}

const std::string& Job::word(const std::string& axis) const {
  const auto found = axes_.find(axis);
  if (found == axes_.end()) throw std::out_of_range("the family has no axis named " + axis);
  return found->second;
}

Sizes Job::sizes(const Sizes& otherwise) const {
  const auto pick = [](std::uint64_t given, std::uint64_t other) { return given ? given : other; };
  return {pick(sizes_.batch, otherwise.batch), pick(sizes_.rows, otherwise.rows),
          pick(sizes_.length, otherwise.length)};
}

// A kernel that changed an input would otherwise make those after it look wrong.
void Job::forbid_writes(const detail::Extent& input) {
  if (input.place != detail::kHost || input.size == 0) return;
  const std::size_t before = reinterpret_cast<std::uintptr_t>(input.data) % sysconf(_SC_PAGESIZE);
  auto* page = static_cast<std::byte*>(const_cast<void*>(input.data)) - before;
  if (mprotect(page, before + input.bytes(), PROT_READ) != 0) throw std::bad_alloc();
}

}  // namespace kernstamp::family
