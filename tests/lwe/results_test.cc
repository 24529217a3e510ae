// Published answers, algebraic laws, and round trips through encryption.
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <string>

#include "../../examples/lwe/toy_scheme.h"
#include "kernstamp/detail/lwe/access.h"
#include "lwe/fixture.h"
#include "lwe/plain_key.h"

#ifndef KERNSTAMP_CHECKOUT
#define KERNSTAMP_CHECKOUT "."
#endif

namespace kernstamp::lwe::testing {
namespace {

struct KnownAnswer;

class Results : public OnTarget {
 protected:
  // A key of minus the identity makes a keyswitch print the digits of each word.
  std::vector<std::int64_t> digits(int bits, int base_log, int levels, const Values& words) {
    const auto columns = static_cast<std::size_t>(levels) + 1;
    Values key(levels * columns);
    for (int level = 0; level < levels; ++level) key[level * (columns + 1)] = UINT64_MAX;
    Values in;
    for (const std::uint64_t word : words) in.insert(in.end(), {word, 0});
    const Values out = Harness(rig(), {1, columns - 1, base_log, levels, bits, bits}, key)
                           .keyswitch(in, Values(words.size() * columns));
    std::vector<std::int64_t> found;
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (i % columns == columns - 1) continue;
      found.push_back(static_cast<std::int64_t>(out[i] << (64 - bits)) >> (64 - bits));
    }
    return found;
  }

  void check_known_answers(bool (*wanted)(const KnownAnswer&));
};

using Digits = std::vector<std::int64_t>;

TEST_P(Results, DigitsBreakTiesAsTfheRsDoes) {
  EXPECT_EQ(digits(32, 4, 3, {1 << 19, 0x80000000, 0x7fffffff, 0xfff80000, 0x07800000, 0x08800000}),
            (Digits{1, 0, 0, 0, 0, 8, 0, 0, -8, 0, 0, 0, 8, 7, 0, -8, -7, 1}));
  EXPECT_EQ(digits(64, 17, 3, {0x800000e355b0c827}), (Digits{44422, 909, -65536}));
  EXPECT_EQ(digits(64, 32, 1, {std::uint64_t{1} << 63}), Digits{std::int64_t{1} << 31});
  const Digits parts = digits(32, 4, 3, {1340987234});
  EXPECT_EQ((parts[0] + 16 * parts[1] + 256 * parts[2]) << 20, 1341128704);
}

TEST_P(Results, APreparedKeyGivesBackItsWords) {
  for (const int bits : {64, 32}) {
    const Problem problem{37, 20, 4, 3, 64, bits};
    std::vector<std::uint32_t> plain(key_words(problem) * bits / 32);
    std::ranges::generate(plain, std::mt19937(bits));
    const Plan chosen = *plan(rig().context(), problem);
    core::Extent words = core::extent(rig().place(plain));
    words = {words.data, key_words(problem), static_cast<std::size_t>(bits / 8), words.place};
    const auto given = detail::Access::words<ConstWords>(words);
    const cuda::Stream* stream = rig().stream();
    const Key key = *(stream != nullptr ? chosen.prepare(given, *stream) : chosen.prepare(given));
    std::vector<std::uint32_t> back(plain.size());
    KERNSTAMP_ASSERT_OK(detail::copy_plain_key(key, back.data(), stream));
    EXPECT_TRUE(back == plain);
  }
}

TEST_P(Results, DigitsHaveNoBias) {
  Values words(8192);
  for (std::uint64_t k = 0; k < words.size(); ++k) words[k] = k << 51;
  const Digits all = digits(64, 12, 1, words);
  EXPECT_EQ(std::accumulate(all.begin(), all.end(), std::int64_t{0}), 0);
  EXPECT_EQ(std::ranges::max(all), 2048);
  EXPECT_EQ(std::ranges::min(all), -2048);
}

TEST_P(Results, AnExampleWorkedByHand) {
  const Values list = {0x12ULL << 56, 0x788ULL << 52, 0x30ULL << 56, 0x40ULL << 56};
  Harness harness(rig(), {2, 1, 4, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Values zeros = harness.expand(list, 2);
  EXPECT_EQ(zeros, (Values{list[0], list[1], list[2], 0x878ULL << 52, list[0], list[3]}));
  EXPECT_EQ(harness.keyswitch(zeros, Values(4)),
            (Values{0xffffffffffffffe6, 0x2fffffffffffffe2, 0xc, 0x4000000000000018}));
  EXPECT_EQ(harness.rerandomize(Values(4, 100), list),
            (Values{0x4a, 0x3000000000000046, 0x70, 0x400000000000007c}));
}

TEST_P(Results, MoreCiphertextsThanTheDimensionFillSeveralBins) {
  const auto minus = [](std::uint64_t word) { return 0 - word; };
  const Values list = {1, 2, 3, 4, 5, 6, 10, 20, 30, 40, 50};
  Harness harness(rig(), {2});
  EXPECT_EQ(harness.expand(list, 5),
            (Values{1, 2, 10, minus(2), 1, 20, 3, 4, 30, minus(4), 3, 40, 5, 6, 50}));
  EXPECT_EQ(harness.expand(list, 2, 3), (Values{minus(4), 3, 40, 5, 6, 50}));
}

TEST_P(Results, RerandomisingIsExpandingSwitchingAndAdding) {
  Draws draws(1);
  for (const Problem& problem : {Problem{16, 21, 4, 4}, Problem{32, 32, 24, 1}}) {
    const std::size_t count = 70;
    const std::size_t columns = problem.output_dimension + 1;
    Harness harness(rig(), problem, draws.words(key_words(problem)));
    Values zeros = draws.words(list_words(problem.input_dimension, count));
    for (std::uint64_t& word : zeros) word = draws.near_tie(word, problem);
    const Values before = draws.words(count * columns);
    Values sum = harness.keyswitch(harness.expand(zeros, count), before);
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += before[i];
    EXPECT_TRUE(same_words(harness.rerandomize(before, zeros), sum));
    const auto tail = static_cast<std::ptrdiff_t>(37 * columns);
    EXPECT_TRUE(same_words(harness.rerandomize({before.begin() + tail, before.end()}, zeros, 37),
                           {sum.begin() + tail, sum.end()}));
  }
}

// The low bytes of each digit and all of the key's are 255, for longer than a 32-bit sum can hold.
// The key is wide enough to fill the emulated GPU, which then has no other reason to slice it.
TEST_P(Results, HugeKeysOfOnesOverflowNothing) {
  const Problem problem{13312, 383, 24, 1};
  const std::uint64_t digit = (1 << 23) - 1;
  const Values in(problem.input_dimension + 1, digit << 40);
  Values expected(problem.output_dimension + 1, digit * problem.input_dimension);
  expected.back() += in.back();
  Harness harness(rig(), problem, Values(key_words(problem), UINT64_MAX));
  EXPECT_TRUE(same_words(harness.keyswitch(in, Values(expected.size())), expected));
}

TEST_P(Results, HugeBatchesAreNotCutShort) {
  const Problem problem{4, 2, 4, 4};
  const std::size_t count = 70001;
  Draws draws(2);
  const Values key = draws.words(key_words(problem));
  const Values zeros = draws.words(list_words(4, count));
  const Values before = draws.words(3 * count);
  core::Rig cpu{Context()};
  Harness reference(cpu, problem, key);
  Harness harness(rig(), problem, key);
  EXPECT_TRUE(same_words(harness.expand(zeros, count), reference.expand(zeros, count)));
  EXPECT_TRUE(same_words(harness.rerandomize(before, zeros), reference.rerandomize(before, zeros)));
}

// ---- Round trips ----

const Values kMessages = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// Of the root mean square.
double log_noise(const Values& secret, const Values& ciphertexts) {
  double sum = 0;
  for (std::size_t c = 0; c < kMessages.size(); ++c) {
    const std::uint64_t phase = toy::phase(secret, &ciphertexts[c * (secret.size() + 1)]);
    const auto error = static_cast<std::int64_t>(phase - (kMessages[c] << toy::kMessageShift));
    sum += std::pow(static_cast<double>(error), 2);
  }
  return std::log2(sum / static_cast<double>(kMessages.size())) / 2;
}

TEST(ToyScheme, MultipliesNegacyclically) {
  EXPECT_EQ(toy::star({1, 2, 3}, {4, 5, 6}), (Values{0 - std::uint64_t{17}, 5, 32}));
}

TEST_P(Results, HugeKeyswitchesKeepMessages) {
  for (const auto& [name, noise_log] : {std::pair{"default_2_2", 45}, {"ks32_2_2", 13}}) {
    const Problem problem = parameters(name).value();
    toy::Scheme scheme(3);
    const Values from = scheme.secret(problem.input_dimension);
    const Values to = scheme.secret(problem.output_dimension);
    Values out = Harness(rig(), problem, scheme.keyswitch_key(problem, from, to, noise_log))
                     .keyswitch(scheme.encrypt(from, kMessages, 17),
                                Values(kMessages.size() * (to.size() + 1)));
    for (std::uint64_t& word : out) word <<= 64 - problem.output_bits;
    EXPECT_EQ(toy::decrypt(to, out), kMessages) << name;
    EXPECT_NEAR(log_noise(to, out), 53, 1) << name;
  }
}

TEST_P(Results, HugeRerandomisationsChangeWordsAndKeepMessages) {
  toy::Scheme scheme(4);
  const Values secret = scheme.secret(2048);
  const Values other = scheme.secret(2048);
  const Values fresh = scheme.encrypt(secret, kMessages, 17);
  const Problem problem = parameters("rerandomization").value();
  const Values added =
      Harness(rig(), {2048}).rerandomize(fresh, scheme.zeros(secret, kMessages.size(), 17));
  const Values switched = Harness(rig(), problem, scheme.keyswitch_key(problem, other, secret, 17))
                              .rerandomize(fresh, scheme.zeros(other, kMessages.size(), 17));
  for (const auto& [after, noise] : {std::pair{added, 22}, {switched, 44}}) {
    EXPECT_EQ(toy::decrypt(secret, after), kMessages);
    EXPECT_NEAR(log_noise(secret, after), noise, 1);
    EXPECT_TRUE(std::ranges::equal(after, fresh, std::not_equal_to()));
  }
}

// ---- Answers confirmed with tfhe-rs, from a file outside the project ----

struct KnownAnswer {
  explicit KnownAnswer(const std::string& line) {
    std::istringstream fields(line);
    fields >> operation >> name >> seed >> problem.input_bits >> problem.output_bits >>
        problem.input_dimension >> problem.output_dimension >> problem.base_log >> problem.levels >>
        count >> ties >> indexed >> std::hex >> first_word >> hash;
    EXPECT_FALSE(fields.fail()) << line;
  }

  Values compute(core::Rig& rig) const {
    const std::size_t n = problem.input_dimension;
    const std::size_t columns = problem.output_dimension + 1;
    Draws draws(seed);
    const Values key = draws.words(key_words(problem), problem.output_bits);
    Harness harness(rig, problem.levels != 0 ? problem : Problem{n}, key);
    Values in = draws.words(operation == "ks" ? count * (n + 1) : n + count, problem.input_bits);
    if (operation == "expand") return harness.expand(in, count);
    if (operation != "ks") return harness.rerandomize(draws.words(count * columns), in);

    for (std::size_t i = 0; ties && i < in.size(); ++i) {
      if (i % (n + 1) != n) {
        in[i] = draws.near_tie(in[i], problem);
      } else if (problem.input_bits != problem.output_bits) {
        const std::uint64_t high = in[i] >> 32 << 32;
        in[i] = Values{high | 0x80000000, high | 0x7fffffff, 0xffffffff80000000}[i / (n + 1) % 3];
      }
    }
    const Values out((indexed ? 2 : 1) * count * columns, 0xA5A5A5A5A5A5A5A5);
    if (!indexed) return harness.keyswitch(in, out);
    std::vector<std::int64_t> from;
    std::vector<std::int64_t> to;
    for (std::size_t c = 0; c < count; ++c) {
      from.push_back(static_cast<std::int64_t>((c * c + 1) % count));
      to.push_back(static_cast<std::int64_t>(2 * (count - 1 - c)));
    }
    return harness.keyswitch(in, out, from, to);
  }

  std::string operation;
  std::string name;
  std::uint64_t seed = 0;
  Problem problem;
  std::size_t count = 0;
  bool ties = false;
  bool indexed = false;
  std::uint64_t first_word = 0;
  std::uint64_t hash = 0;
};

std::uint64_t fnv1a(const Values& words, int bits) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::uint64_t word : words) {
    for (int at = 0; at < bits; at += 8) hash = (hash ^ (word >> at & 255)) * 0x100000001b3;
  }
  return hash;
}

void Results::check_known_answers(bool (*wanted)(const KnownAnswer&)) {
  const char* shared = std::getenv("KERNSTAMP_SHARED");
  const std::string path =
      std::string(shared != nullptr ? shared : KERNSTAMP_CHECKOUT "/../shared") +
      "/vectors/lwe.txt";
  std::ifstream file(path);
  if (!file) GTEST_SKIP() << "there is no " << path << "; KERNSTAMP_SHARED names its folder";
  std::vector<KnownAnswer> all;
  for (std::string line; std::getline(file, line);) {
    if (!line.empty() && line[0] != '#') all.emplace_back(line);
  }
  ASSERT_TRUE(std::ranges::any_of(all, wanted));
  for (const KnownAnswer& known : all) {
    if (!wanted(known)) continue;
    const Values out = known.compute(rig());
    EXPECT_EQ(out.at(0), known.first_word) << known.operation << "/" << known.name;
    EXPECT_EQ(fnv1a(out, known.problem.output_bits), known.hash)
        << known.operation << "/" << known.name;
    rig().clear();
  }
}

bool is_huge(const KnownAnswer& known) { return key_words(known.problem) > 1000000; }

TEST_P(Results, KnownAnswers) {
  check_known_answers([](const KnownAnswer& known) { return !is_huge(known); });
}
TEST_P(Results, HugeKnownAnswers) { check_known_answers(is_huge); }

KERNSTAMP_ON_TESTED_TARGETS(Results);

}  // namespace
}  // namespace kernstamp::lwe::testing
