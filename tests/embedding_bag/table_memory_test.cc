#include <algorithm>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

template <class Owner>
constexpr bool kLendsFromATemporary = requires { std::declval<Result<Owner>>()->view(); };
template <class Owner>
constexpr bool kLendsFromAVariable = requires(Result<Owner> kept) { kept->view(); };

static_assert(kLendsFromAVariable<TableMemory> && !kLendsFromATemporary<TableMemory>);
static_assert(kLendsFromAVariable<cuda::Buffer<int>> && !kLendsFromATemporary<cuda::Buffer<int>>);
static_assert(!kLendsFromATemporary<cuda::PinnedBuffer<int>>);

TEST(TableMemory, NoRowTouchesALineMoreThanItMust) {
  for (std::int64_t bytes = 1; bytes <= 300; ++bytes) {
    const TableMemory memory = TableMemory::allocate(Table::u8, bytes, 64).value();
    const auto stride = static_cast<std::int64_t>(memory.row_stride_bytes());
    EXPECT_LT(stride, std::min(2 * bytes, bytes + 64));
    for (std::int64_t row = 0; row < 64; ++row) {
      const auto first = reinterpret_cast<std::intptr_t>(memory.view().data() + row * stride);
      ASSERT_EQ((first + bytes - 1) / 64 - first / 64, (bytes - 1) / 64) << bytes;
    }
  }
  EXPECT_EQ(TableMemory::allocate(Table::u8_rowwise, 128, 1)->row_stride_bytes(), 136U);
}

TEST(TableMemory, ALargeOneBeginsOnAHugePageAndServesLookups) {
  constexpr std::int64_t kRows = 50'000;
  TableMemory memory = TableMemory::allocate(Table::u8_rowwise, 32, kRows).value();
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.view().data()) % (2 << 20), 0U);
  const Bytes rows = packed(Table::u8_rowwise, 32, spread({3, 4}, 32));
  KERNSTAMP_ASSERT_OK(memory.write(kRows - 2, rows));
  const Integers indices = {kRows - 1, 0, kRows - 2};
  Floats out(3 * 32);
  KERNSTAMP_ASSERT_OK(plan(Context(), {Table::u8_rowwise, 32})
                          ->run({.table = memory.view(),
                                 .row_stride_bytes = memory.row_stride_bytes(),
                                 .indices = indices,
                                 .out = out,
                                 .bag_size = 1}));
  EXPECT_EQ(out, spread({4, 0, 3}, 32));
}

TEST(TableMemory, Refusals) {
  EXPECT_EQ(TableMemory::allocate(Table::u4_rowwise, 3, 1).status().code(), Code::invalid_argument);
  EXPECT_EQ(TableMemory::allocate(Table::f32, 16, SIZE_MAX / 64).status().code(),
            Code::length_too_large);
  EXPECT_EQ(TableMemory::allocate(Table::f32, 16, std::size_t{1} << 56).status().code(),
            Code::out_of_memory);
  TableMemory none = TableMemory::allocate(Table::f32, 1, 0).value();
  KERNSTAMP_ASSERT_OK(none.write(0, {}));

  TableMemory memory = TableMemory::allocate(Table::f32, 1, 3).value();
  const Bytes eight(8);
  EXPECT_EQ(memory.write(2, eight).message(), "2 rows from row 2 run past the table's 3 rows");
  EXPECT_EQ(memory.write(SIZE_MAX, eight).code(), Code::index_out_of_range);
  EXPECT_EQ(memory.write(0, View(eight).slice(1)).message(),
            "packed: its 7 bytes are not whole rows of 4");
  EXPECT_EQ(memory.write(0, memory.view()).message(), "packed: it overlaps the table");
}

class InTableMemory : public LookupTest {};
INSTANTIATE_TEST_SUITE_P(, InTableMemory, cpu_targets(), InTableMemory::name);

// Kernels read ahead in the indices differently for each size of table. The indices end at a page
// that cannot be read, and only the table's last row is ever touched.
TEST_P(InTableMemory, HugeTablesAreNotLookedAheadPastTheIndices) {
  for (const std::size_t rows : {std::size_t{1} << 16, std::size_t{1} << 25}) {
    TableMemory memory = TableMemory::allocate(Table::f32, kDim, rows + 1).value();
    const Bytes last = packed(Table::f32, kDim, spread({3}, kDim));
    KERNSTAMP_ASSERT_OK(memory.write(rows, last));
    const Plan sums = plan_for({.dim = kDim});
    for (std::int64_t count = 1; count <= 100; ++count) {
      Floats out(kDim);
      KERNSTAMP_ASSERT_OK(
          sums.run({.table = memory.view().slice(memory.row_stride_bytes()),  // not on a huge page
                    .indices = rig().place(Integers(count, static_cast<std::int64_t>(rows) - 1)),
                    .out = out,
                    .bag_size = count}));
      ASSERT_EQ(out, spread({3 * static_cast<float>(count)}, kDim));
    }
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag
