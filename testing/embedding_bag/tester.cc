// Tries one kernel, forced by name, on everything that a call may vary.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>
#include <vector>

#include "kernstamp/family/tester.h"
#include "testing/embedding_bag/harness.h"

namespace kernstamp::embedding_bag::detail {
namespace {

using kernstamp::detail::Trial;

// Bochs 2.7 rounds a tie between two halves away from zero, so there `got` may have either of them.
void round_like(const std::vector<float>& got, Output output, std::vector<float>& values) {
  const bool lenient = output == Output::f16 && std::getenv("KERNSTAMP_IN_BOCHS") != nullptr;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double past_a_tie = values[i] * (1 + 0x1p-40);
    const bool away = lenient && i < got.size() && got[i] == round_to(output, past_a_tie);
    values[i] = static_cast<float>(round_to(output, away ? past_a_tie : values[i]));
  }
}

// A group has no positional weights and no unpooled mode, and each of its bodies is for one format.
bool is_group(const Trial& trial) { return trial.kernel.axes.at(0).first == "group"; }

class Tester {
 public:
  explicit Tester(const Trial& trial)
      : trial_(trial),
        problem_(problem_of(trial)),
        table_(problem_.table, kRows, problem_.dim, random_) {}

  void check_results(Mode mode, Weights weights, bool padded) {
    SCOPED_TRACE(testing::Message() << to_string(mode) << ", weights " << static_cast<int>(weights)
                                    << ", padded " << padded);
    const Batch batch = draw_batch(lengths_around(trial_.size("reach")), weights, padded, random_);
    const std::vector<Expected> expected = pool_exactly(table_, batch, mode);
    const Subject forced = subject(mode, trial_.kernel.name);
    const Outcome got = run(trial_.rig, forced, table_, batch, kPlain);
    expect_within_contract(got, expected, problem_.dim);

    const Layout& layout = kLayouts[next_layout_++ % std::size(kLayouts)];
    const Outcome moved = run(trial_.rig, forced, table_, batch, layout);
    KERNSTAMP_ASSERT_OK(moved.status);
    EXPECT_TRUE(same_bits(got, moved)) << "gap " << layout.gap << ", shift " << layout.shift;

    // The reference is within the contract of float64, and so within twice that of the kernel.
    expect_within_contract(run(host_, subject(mode, ""), table_, batch, layout), expected,
                           problem_.dim);
  }

  // The mixes seldom come to a plain mean, which has paths of its own.
  void check_normalized_mean() {
    Batch batch = draw_batch(lengths_around(trial_.size("reach")), Weights::none, false, random_);
    batch.normalize = true;
    expect_within_contract(
        run(trial_.rig, subject(Mode::mean, trial_.kernel.name), table_, batch, kPlain),
        pool_exactly(table_, batch, Mode::mean), problem_.dim);
  }

  // The kernel must give the reference's error, which names the first of two bad indices.
  void check_bad_index(Mode mode, Weights weights, std::int64_t from_end, std::int64_t value) {
    Batch batch = draw_batch(lengths_around(trial_.size("reach")), weights, true, random_);
    const std::int64_t position = std::ssize(batch.indices) - from_end;
    batch.indices.back() = kRows + 7;
    batch.indices[position] = value;
    const Layout& layout = kLayouts[next_layout_++ % std::size(kLayouts)];
    const Status got =
        run(trial_.rig, subject(mode, trial_.kernel.name), table_, batch, layout).status;
    EXPECT_EQ(got.code(), Code::index_out_of_range) << got.message();
    EXPECT_EQ(got.number("position"), position);
    EXPECT_EQ(got.number("value"), value);
    EXPECT_EQ(got.message(), run(host_, subject(mode, ""), table_, batch, layout).status.message());
  }

  // A wide gap makes the table too large for the cache, and a CPU kernel has another loop for that.
  void check_distant(Mode mode, Weights weights) {
    const Batch batch = draw_batch(lengths_around(trial_.size("reach")), weights, false, random_);
    const Subject forced = subject(mode, trial_.kernel.name);
    const Outcome near = run(trial_.rig, forced, table_, batch, kPlain);
    Layout spread = kPlain;
    spread.gap = 100'000;
    const Outcome far = run(trial_.rig, forced, table_, batch, spread);
    KERNSTAMP_ASSERT_OK(far.status);
    EXPECT_TRUE(same_bits(near, far)) << to_string(mode);
  }

  // A CPU kernel has loops of its own for runs of 1 and of 2 entries, and takes 256 bags at a time.
  void check_short_bags(Mode mode, const Layout& layout) {
    std::vector<std::int64_t> lengths(290, 1);
    std::fill_n(lengths.begin() + 3, 270, 2);
    for (std::size_t bag = 273; bag < lengths.size(); ++bag) {
      lengths[bag] = static_cast<std::int64_t>(random_() % 4);
    }
    Batch batch = draw_batch(lengths, Weights::none, false, random_);
    batch.lengths = lengths;  // in order again
    const Subject forced = subject(mode, trial_.kernel.name);
    expect_within_contract(run(trial_.rig, forced, table_, batch, layout),
                           pool_exactly(table_, batch, mode), problem_.dim);
    for (const std::int64_t position : {1, 3, 4, 530}) {
      const std::int64_t good = std::exchange(batch.indices[position], kRows);
      EXPECT_EQ(run(trial_.rig, forced, table_, batch, layout).status.number("position"), position);
      batch.indices[position] = good;
    }
  }

  // The other bags decide a group's lanes and tasks, and whether a bag is set aside. A bag's bits
  // must not follow them.
  void check_company(Mode mode, Weights weights) {
    const Batch few = draw_batch({0, 1, 3, 9, 17, 40, 100, 256}, weights, true, random_);
    const Subject forced = subject(mode, trial_.kernel.name);
    const Outcome alone = run(trial_.rig, forced, table_, few, kPlain);
    expect_within_contract(alone, pool_exactly(table_, few, mode), problem_.dim);
    for (const auto& [count, length] : {std::pair{150, 1}, {60, 20}, {8, 200}}) {
      Batch all = few;
      all.lengths.resize(few.lengths.size() + count, length);
      all.indices.resize(few.indices.size() + std::size_t{1} * count * length, 1);
      if (!all.weights.empty()) all.weights.resize(all.indices.size(), 1);
      Outcome among = run(trial_.rig, forced, table_, all, kPlain);
      KERNSTAMP_ASSERT_OK(among.status);
      among.out.resize(alone.out.size());
      EXPECT_TRUE(same_bits(alone, among)) << "among " << count << " bags of " << length;
    }
  }

  // Mixes pruning, skipping, masks, normalising, outputs and layouts at random.
  void check_mix(Mode mode, const std::vector<std::int64_t>& lengths) {
    Problem problem = problem_;
    problem.mode = mode;
    if (!is_group(trial_) && problem.table >= Table::u8_rowwise &&
        problem.table <= Table::u2_rowwise && coin()) {
      problem.table = static_cast<Table>(static_cast<int>(problem.table) + 3);  // scale first
    }
    const bool weighs = mode != Mode::max && mode != Mode::unpooled;
    const auto weights = static_cast<Weights>(weighs ? random_() % (is_group(trial_) ? 2 : 3) : 0);
    const KnownTable table(problem.table, kRows, problem.dim, random_);
    Batch batch = draw_batch(lengths, weights, coin(), random_);
    if (!is_group(trial_)) mask_and_normalize(batch);
    const std::int64_t bad = prune_and_corrupt(batch);
    SCOPED_TRACE(testing::Message()
                 << to_string(problem.table) << ", " << to_string(mode) << ", weights "
                 << static_cast<int>(weights) << ", padded " << batch.padding.has_value()
                 << ", map " << batch.map.has_value() << ", -1 " << batch.minus_one << ", bad "
                 << bad << ", mask " << !batch.mask.empty() << ", normalize " << batch.normalize);

    Layout layout = kLayouts[next_layout_++ % std::size(kLayouts)];
    layout.out_gap = random_() % 3;
    layout.include_last_offset = is_group(trial_) || coin();
    layout.mask_bytes = 1 << random_() % 4;
    layout.fixed = std::equal(lengths.begin() + 1, lengths.end(), lengths.begin());
    if (trial_.rig.stream() == nullptr) layout.shares = 1 + static_cast<int>(random_() % 4);
    const std::vector<Expected> expected = pool_exactly(table, batch, mode);
    const auto check = [&](Rig& rig, const std::string& kernel) {
      const auto pool = [&](Output output, const Layout& how) {
        problem.output = output;
        Outcome got = run(rig, {problem, kernel, is_group(trial_)}, table, batch, how);
        EXPECT_TRUE(got.status.ok()) << got.status.message();
        EXPECT_EQ(got.skipped, bad);
        return got;
      };
      Outcome wide = pool(Output::f32, kPlain);
      expect_within_contract(wide, expected, problem.dim);
      const auto output = static_cast<Output>(random_() % 3);
      const Outcome narrow = pool(output, layout);
      if (output != Output::f32) round_like(narrow.out, output, wide.out);
      EXPECT_TRUE(same_bits(wide, narrow)) << kernel << " to " << to_string(output);
    };
    check(trial_.rig, trial_.kernel.name);
    check(host_, "");
  }

  [[nodiscard]] std::int64_t dim() const { return problem_.dim; }
  [[nodiscard]] bool wide_indices() const { return problem_.index == Index::i64; }

 private:
  bool coin() { return random_() % 2 == 0; }

  // Each pair of choices comes up in turn. A masked entry's weight must not be used.
  void mask_and_normalize(Batch& batch) {
    const std::size_t turn = next_mix_++;
    batch.normalize = turn % 2 == 1;
    if (turn % 3 != 2) return;
    for (std::size_t i = 0; i < batch.indices.size(); ++i) {
      if (batch.mask.emplace_back(random_() % 3 != 0) == 1) continue;
      if (coin()) batch.indices[i] = -100;
      if (!batch.weights.empty() && !batch.positional) batch.weights[i] = NAN;
    }
  }

  // Returns the number of indices that it puts out of range.
  std::int64_t prune_and_corrupt(Batch& batch) {
    if (coin()) {
      batch.map.emplace(kRows);
      for (std::int32_t& row : *batch.map) row = coin() ? static_cast<int>(random_() % kRows) : -1;
    }
    batch.minus_one = coin();
    batch.skip_bad = coin();
    const std::int64_t bad_indices[] = {kRows, batch.minus_one ? -2 : -1,
                                        wide_indices() ? INT64_MIN : INT32_MIN,
                                        wide_indices() ? std::int64_t{1} << 32 : INT32_MAX};
    std::int64_t bad = 0;
    for (std::size_t i = 0; i < batch.indices.size(); ++i) {
      if (!batch.mask.empty() && batch.mask[i] == 0) continue;
      std::int64_t& index = batch.indices[i];
      if (batch.skip_bad && random_() % 8 == 0) {
        index = bad_indices[bad++ % std::size(bad_indices)];
      } else if (batch.minus_one && random_() % 4 == 0) {
        index = -1;
      }
    }
    return bad;
  }

  static Problem problem_of(const Trial& trial) {
    if (is_group(trial)) {  // Its first size is named for the format, and is the dim.
      const std::string_view format = trial.sizes.substr(0, trial.sizes.find('='));
      return {table_named(format).value(), trial.size(format),
              trial.size("index") == 32 ? Index::i32 : Index::i64};
    }
    return {table_named(trial.axis("table")).value(), trial.size("dim"),
            trial.axis("index") == "i32" ? Index::i32 : Index::i64};
  }

  [[nodiscard]] Subject subject(Mode mode, const std::string& kernel) const {
    Problem problem = problem_;
    problem.mode = mode;
    return {problem, kernel, is_group(trial_)};
  }

  const Trial& trial_;
  std::mt19937 random_{20261225};
  Problem problem_;
  KnownTable table_;
  Rig host_{Context()};  // has no pack, and so plans the reference
  std::size_t next_layout_ = 0;
  std::size_t next_mix_ = 0;
};

}  // namespace

void test_kernel(const Trial& trial) {
  Tester tester(trial);
  for (const bool padded : {false, true}) {
    for (const Weights weights : {Weights::none, Weights::per_entry, Weights::positional}) {
      if (weights == Weights::positional && is_group(trial)) continue;
      tester.check_results(Mode::sum, weights, padded);
      tester.check_results(Mode::mean, weights, padded);
    }
    tester.check_results(Mode::max, Weights::none, padded);
  }
  const bool wide = tester.wide_indices();
  const std::int64_t reach = trial.size("reach");
  tester.check_bad_index(Mode::sum, Weights::none, 1, kRows);
  tester.check_bad_index(Mode::max, Weights::none, reach, -1);
  tester.check_bad_index(Mode::mean, Weights::per_entry, reach + 1, wide ? INT64_MIN : INT32_MIN);
  tester.check_bad_index(Mode::sum, Weights::none, 3 * reach,
                         wide ? std::int64_t{1} << 32 : INT32_MAX);

  if (trial.rig.stream() == nullptr && tester.dim() < (trial.axis("dim") == "any" ? 5 : 1024)) {
    tester.check_short_bags(Mode::sum, kPlain);
    tester.check_short_bags(Mode::sum, kLayouts[0]);
    tester.check_short_bags(Mode::mean, kLayouts[1]);
  }
  tester.check_distant(Mode::sum, Weights::none);
  tester.check_distant(Mode::sum, Weights::per_entry);
  tester.check_distant(Mode::max, Weights::none);
  for (const Mode mode : {Mode::sum, Mode::mean, Mode::max, Mode::mean_by_weight}) {
    for (int i = 0; i < 3; ++i) tester.check_mix(mode, lengths_around(reach));
    tester.check_mix(mode, std::vector<std::int64_t>(11, 3));
    // These lie around the 1,024 entries that are staged at a time, and shared between warps.
    if (tester.dim() < 1024) tester.check_mix(mode, {1024, 0, 1025, 2, 2100});
  }
  if (is_group(trial)) {
    tester.check_company(Mode::sum, Weights::none);
    tester.check_company(Mode::mean_by_weight, Weights::per_entry);
    return;
  }
  tester.check_normalized_mean();
  for (int i = 0; i < 3; ++i) tester.check_mix(Mode::unpooled, std::vector<std::int64_t>(19, 1));
}

}  // namespace kernstamp::embedding_bag::detail

KERNSTAMP_TESTER(embedding_bag, kernstamp::embedding_bag::detail::test_kernel)
