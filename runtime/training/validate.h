// Checks of the arguments before anything is written. None of them reads the arrays.
#pragma once

#include <span>

#include "training/layout.h"

namespace kernstamp::training::detail {

Result<Site> check_site(const Layout& layout, const On& on) noexcept;

// The call will write `written`. The result's features are the host's.
Result<BagsCall> check_bags(const Layout& layout, const Bags& bags,
                            const core::Use& written) noexcept;

// Returns the gradient's stride.
Result<std::int64_t> check_gradient(const Layout& layout, std::uint32_t samples,
                                    const Gradient& gradient) noexcept;

// The result has no constants yet.
Result<Sums> check_sums(const Layout& layout, const Sorted& batch,
                        const Gradient& gradient) noexcept;

// These fill an item for each table.
Status check_sources(const Layout& layout, std::span<const StoredTable> tables,
                     const core::Use& written, Source* sources) noexcept;

// A call's arrays, which it is about to test for overlaps.
class Claims {
 public:
  struct Claim {
    core::Extent memory;
    const char* name;
    bool written;
  };

  static std::size_t most(const Layout& layout) {
    return layout.problem.tables.size() * (1 + kMaxStates) + 4;
  }
  explicit Claims(Claim* room) : first_(room), end_(room) {}

  void add(const char* name, const core::Extent& memory, bool written) noexcept {
    if (memory.size != 0) *end_++ = {memory, name, written};
  }
  // Refuses memory that is written and has another use too.
  Status check() noexcept;

 private:
  Claim* first_;
  Claim* end_;
};

Status check_destinations(const Layout& layout, std::span<const TableGradient> tables,
                          Destination* to, Claims& claims) noexcept;
Status check_destinations(const Layout& layout, const Declaration& optimizer, const Update& update,
                          Destination* to, Claims& claims) noexcept;

Status make_constants(const Declaration& optimizer, const Update& update,
                      float* constants) noexcept;

Status too_many_entries(std::size_t indices, std::size_t bags) noexcept;
Status too_many_rows(std::int64_t table, std::int64_t required, std::int64_t have) noexcept;

}  // namespace kernstamp::training::detail
