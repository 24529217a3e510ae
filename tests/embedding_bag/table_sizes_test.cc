// The size of a table picks the CPU's loop, and how far ahead that loop reads the indices.
#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <random>
#include <span>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

constexpr std::int64_t kRows = 50;

class TableSizes : public LookupTest {
 protected:
  void SetUp() override {
    LookupTest::SetUp();
    void* pages =
        mmap(nullptr, 2 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(pages, MAP_FAILED);
    pages_.reset(static_cast<std::int64_t*>(pages),
                 [bytes = 2 * page_](void* start) { munmap(start, bytes); });
    ASSERT_EQ(mprotect(fence(), page_, PROT_NONE), 0);
  }

  // Random indices, after the last of which nothing can be read.
  View<const std::int64_t> fenced_indices(std::size_t count) {
    const std::span indices(fence() - count, count);
    for (std::int64_t& index : indices) index = static_cast<std::int64_t>(random_() % kRows);
    return {indices.data(), count};
  }

  Bytes random_table(const Problem& problem) {
    Floats rows(kRows * problem.dim);
    for (float& value : rows) value = std::uniform_real_distribution<float>(-1, 1)(random_);
    return packed(problem.table, problem.dim, rows);
  }

  Floats pool_two_bags(const Problem& problem, const Bytes& table,
                       View<const std::int64_t> indices) const {
    const auto count = static_cast<std::int64_t>(indices.size());
    const Integers lengths{count / 3, count - count / 3};
    Floats out(2 * problem.dim, kUnwritten);
    return pool(problem, {.table = table, .indices = indices, .lengths = lengths, .out = out});
  }

 private:
  [[nodiscard]] std::int64_t* fence() const {
    const std::size_t indices_in_a_page = page_ / sizeof(std::int64_t);
    return pages_.get() + indices_in_a_page;
  }

  std::size_t page_ = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::shared_ptr<std::int64_t> pages_;
  std::mt19937 random_{1};
};

TEST_P(TableSizes, MoreRowsChangeNoBitAndNothingPastTheIndicesIsRead) {
  for (const std::int64_t dim : {16, 128, 200, 300, 1028}) {
    for (const Mode mode : kModes) {
      const Problem problem{.dim = dim, .mode = mode};
      const Bytes small = random_table(problem);
      for (const std::size_t bytes : {std::size_t{3} << 20, std::size_t{6} << 20}) {
        Bytes large = small;
        large.resize(bytes / small.size() * small.size());
        for (const std::size_t count : {1, 17, 33, 65, 300}) {
          const View<const std::int64_t> indices = fenced_indices(count);
          EXPECT_EQ(pool_two_bags(problem, large, indices), pool_two_bags(problem, small, indices))
              << "dim " << dim << ", " << bytes << " bytes, " << count << " indices";
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, TableSizes, testing::Values(Target::avx2, Target::avx512, Target::neon),
                         TableSizes::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
