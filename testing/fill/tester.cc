// Tries one generated fill kernel, forced by name. Every byte around a fill is checked as well.
#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <vector>

#include "kernstamp/family/tester.h"
#include "kernstamp/fill.h"

namespace kernstamp::fill::detail {
namespace {

using kernstamp::detail::Rig;
using kernstamp::detail::Trial;
using kernstamp::detail::ViewAccess;
using Bytes = std::vector<std::uint8_t>;

struct Region {
  std::size_t offset;  // in bytes, from the arena's start
  std::size_t count;   // in elements
};

// The kernel under test has its types erased, so that the checks are compiled once.
class ErasedKernel {
 public:
  virtual ~ErasedKernel() = default;
  virtual Status constant(View<std::uint8_t> out, const Bits& value) const = 0;
  virtual Status pitched(View<std::uint8_t> out, const Bits& value, std::size_t rows,
                         std::size_t columns, std::size_t pitch) const = 0;
  virtual Status sequence(View<std::uint8_t> out, std::uint64_t first) const = 0;
  virtual Status list(std::span<const View<std::uint8_t>> outs, const Bits* values) const = 0;
};

template <class Integer>
class TypedKernel final : public ErasedKernel {
  using Unaligned = std::array<std::uint8_t, sizeof(Integer)>;  // may lie at any address

 public:
  explicit TypedKernel(const Trial& trial)
      : stream_(trial.rig.stream()),
        values_(plan<Unaligned>(trial.rig.context(), {trial.kernel.name}).value()),
        indices_(plan<Integer>(trial.rig.context(), {trial.kernel.name}).value()) {}

  Status constant(View<std::uint8_t> out, const Bits& value) const override {
    return run(values_, args(out, value));
  }

  Status pitched(View<std::uint8_t> out, const Bits& value, std::size_t rows, std::size_t columns,
                 std::size_t pitch) const override {
    const Args<Unaligned> all = args(out, value);
    return run(values_, Pitched<Unaligned>{all.out, all.value, rows, columns, pitch});
  }

  Status sequence(View<std::uint8_t> out, std::uint64_t first) const override {
    return run(indices_, Sequence<Integer>{as<Integer>(out), first});
  }

  Status list(std::span<const View<std::uint8_t>> outs, const Bits* values) const override {
    std::vector<Args<Unaligned>> ranges(outs.size());
    for (std::size_t i = 0; i < outs.size(); ++i) ranges[i] = args(outs[i], values[i]);
    return run(values_, ranges);
  }

 private:
  template <class T>
  static View<T> as(View<std::uint8_t> bytes) {
    return ViewAccess::make(reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T),
                            ViewAccess::extent(bytes).place);
  }

  static Args<Unaligned> args(View<std::uint8_t> out, const Bits& value) {
    Args<Unaligned> args{as<Unaligned>(out)};
    std::memcpy(args.value.data(), &value, sizeof(Unaligned));
    return args;
  }

  template <class T, class Work>
  Status run(const Plan<T>& plan, const Work& work) const {
    return stream_ != nullptr ? plan.run(work, *stream_) : plan.run(work);
  }

  const cuda::Stream* stream_;
  Plan<Unaligned> values_;
  Plan<Integer> indices_;
};

class Tester {
 public:
  Tester(const Trial& trial, const ErasedKernel& kernel, std::size_t width)
      : rig_(trial.rig),
        kernel_(kernel),
        width_(width),
        step_(trial.size("step") / width),
        stream_bytes_(trial.size("stream")) {}

  void check_constants() {
    const std::vector<Region> regions = regions_at_every_alignment(1, SIZE_MAX);
    open(regions);
    for (const Region& region : regions) fill_constant(region);
    compare("constants");
  }

  // One sequence starts at 0, and the other ends at the largest index.
  void check_sequences() {
    const std::uint64_t largest = UINT64_MAX >> (64 - 8 * std::min<std::size_t>(width_, 8));
    const std::vector<Region> regions =
        regions_at_every_alignment(width_, width_ == 1 ? 256 : 65536);
    for (const bool from_zero : {true, false}) {
      open(regions);
      for (const Region& region : regions)
        fill_sequence(region, from_zero ? 0 : largest - region.count + 1);
      compare(from_zero ? "sequences from 0" : "sequences to the largest index");
    }
  }

  void check_pitched() {
    const std::size_t vector = 16 / width_;
    for (const std::size_t columns : {std::size_t{1}, vector, 3 * vector + 1, step_ + 3}) {
      const std::size_t rows = columns > step_ ? 3 : 4 * step_ / (columns + vector) + 2;
      for (const std::size_t pitch : {columns, columns + 1, (columns / vector + 2) * vector}) {
        for (const std::size_t offset : {std::size_t{0}, std::size_t{3}, 16 - width_}) {
          const Region all{offset, (rows - 1) * pitch + columns};
          open({all});
          fill_pitched(offset, rows, columns, pitch);
          compare(std::to_string(columns) + " columns at pitch " + std::to_string(pitch));
        }
      }
    }
  }

  // The ranges are uneven, and in no order.
  void check_list(std::size_t ranges, std::size_t min_count) {
    std::vector<Region> regions;
    for (std::size_t i = 0, offset = 0; i < ranges; ++i) {
      const std::size_t count = random_() % (i % 16 == 1 ? 3 * step_ : 40) + min_count;
      regions.push_back({offset, count});
      offset += count * width_ + random_() % 3;
    }
    open(regions);
    std::shuffle(regions.begin(), regions.end(), random_);
    std::vector<View<std::uint8_t>> outs;
    std::vector<Bits> values;
    for (const Region& region : regions) {
      outs.push_back(view(region));
      values.push_back(expect_constant(region, fresh_value()));
    }
    KERNSTAMP_ASSERT_OK(kernel_.list(outs, values.data()));
    compare("a list of " + std::to_string(ranges));
  }

  // The arena ends or begins with the range, so that a stray access of any kind shows.
  void check_edges() {
    for (const Rig::Guard guard : {Rig::Guard::before, Rig::Guard::after}) {
      for (const std::size_t count : {std::size_t{1}, 48 / width_, step_ + 1}) {
        open_bytes(count * width_, guard);
        fill_constant({0, count});
        compare("a range at the edge of its memory");
      }
    }
  }

  void check_streaming() {
    if (stream_bytes_ == 0) return;
    const Region region{width_, std::max<std::size_t>(stream_bytes_, 8192) / width_ + 3};
    open({region});
    fill_constant(region);
    compare("a streamed constant");
    fill_pitched(1, 2, region.count / 2, region.count / 2 + 1);
    compare("streamed rows");
    // Every width counts in the same loop, and narrow ones cannot count this far.
    if (width_ < 8) return;
    fill_sequence(region, 5);
    compare("a streamed sequence");
  }

 private:
  // Short ranges start at every address in a cache line of the GPU, and longer ones at a few.
  [[nodiscard]] std::vector<Region> regions_at_every_alignment(std::size_t alignment,
                                                               std::size_t max_count) const {
    constexpr std::size_t kLine = 128;
    std::vector<Region> regions;
    std::size_t line = 0;
    const auto add = [&](std::size_t shift, std::size_t count) {
      regions.push_back({line + shift, std::min(count, max_count)});
      line += ((shift + count * width_) / kLine + 2) * kLine;
    };
    for (std::size_t shift = 0; shift < kLine; shift += alignment) {
      for (const std::size_t bytes : {1, 17, 32, 200}) add(shift, (bytes + width_ - 1) / width_);
    }
    for (const std::size_t shift : {std::size_t{0}, alignment, kLine - alignment}) {
      for (std::size_t count = 0; count <= 66 / width_; ++count) add(shift, count);
      for (const std::size_t count : {step_ - 1, step_, step_ + 1, 3 * step_ + 7})
        add(shift, count);
    }
    return regions;
  }

  void open(const std::vector<Region>& regions) {
    open_bytes(regions.back().offset + regions.back().count * width_ + 256, Rig::Guard::before);
  }

  void open_bytes(std::size_t bytes, Rig::Guard guard) {
    rig_.clear();
    expected_.assign(bytes, kUntouched);
    arena_ = rig_.place(expected_, guard);
  }

  [[nodiscard]] View<std::uint8_t> view(const Region& region) const {
    return arena_.slice(region.offset, region.count * width_);
  }

  // Its bytes are odd, so none of them is kUntouched.
  Bits fresh_value() { return {random_() | kLowBits, random_() | kLowBits}; }

  Bits expect_constant(const Region& region, const Bits& value) {
    std::uint8_t* const first = expected_.data() + region.offset;
    const std::size_t bytes = region.count * width_;
    std::memcpy(first, &value, std::min(width_, bytes));
    for (std::size_t done = width_; done < bytes; done *= 2) {
      std::memcpy(first + done, first, std::min(done, bytes - done));
    }
    return value;
  }

  void fill_constant(const Region& region) {
    KERNSTAMP_ASSERT_OK(kernel_.constant(view(region), expect_constant(region, fresh_value())));
  }

  void fill_pitched(std::size_t offset, std::size_t rows, std::size_t columns, std::size_t pitch) {
    const Bits value = fresh_value();
    for (std::size_t r = 0; r < rows; ++r)
      expect_constant({offset + r * pitch * width_, columns}, value);
    KERNSTAMP_ASSERT_OK(
        kernel_.pitched(view({offset, (rows - 1) * pitch + columns}), value, rows, columns, pitch));
  }

  void fill_sequence(const Region& region, std::uint64_t first) {
    std::uint8_t* const out = expected_.data() + region.offset;
    for (std::size_t i = 0; i < region.count; ++i) {
      const __uint128_t index = first + i;
      std::memcpy(out + i * width_, &index, width_);
    }
    KERNSTAMP_ASSERT_OK(kernel_.sequence(view(region), first));
  }

  void compare(const std::string& what) const {
    const Bytes got = rig_.fetch(arena_);
    if (got == expected_) return;
    const auto [is, should] = std::mismatch(got.begin(), got.end(), expected_.begin());
    ADD_FAILURE() << what << ": byte " << is - got.begin() << " is " << int{*is} << ", not "
                  << int{*should};
  }

  static constexpr std::uint8_t kUntouched = 0xAA;
  static constexpr std::uint64_t kLowBits = 0x0101010101010101;

  Rig& rig_;
  const ErasedKernel& kernel_;
  std::size_t width_;  // in bytes
  std::size_t step_;   // in elements
  std::size_t stream_bytes_;
  std::mt19937_64 random_{20261225};
  Bytes expected_;
  View<std::uint8_t> arena_;
};

template <class Integer>
void test_as(const Trial& trial) {
  const TypedKernel<Integer> kernel(trial);
  Tester tester(trial, kernel, sizeof(Integer));
  tester.check_constants();
  tester.check_sequences();
  tester.check_pitched();
  // These counts lie around the capacities of the GPU's two kernels.
  for (const std::size_t ranges : {1, 32, 33, 1020, 1021}) tester.check_list(ranges, 1);
  tester.check_list(2500, 0);
  tester.check_edges();
  tester.check_streaming();
}

}  // namespace

void test_kernel(const Trial& trial) {
  const std::string& bits = trial.axis("bits");
  if (bits == "8") return test_as<std::uint8_t>(trial);
  if (bits == "16") return test_as<std::uint16_t>(trial);
  if (bits == "32") return test_as<std::uint32_t>(trial);
  if (bits == "64") return test_as<std::uint64_t>(trial);
  test_as<__uint128_t>(trial);
}

}  // namespace kernstamp::fill::detail

KERNSTAMP_TESTER(fill, kernstamp::fill::detail::test_kernel)
