// The file that KERNSTAMP_TRACE names. tests/tuning checks that the generator reads it.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "core/trace_entries.h"
#include "kernstamp/detail/registry.h"

namespace kernstamp::detail {
namespace {

constexpr KernelCode kCode = {nullptr};
constexpr AxisValue kAny = {"n", "any"};
constexpr AxisValue kFour = {"n", "4"};
constexpr Kernel kReferenceKernel = {"toy.reference.scalar", Target::scalar, &kAny, 1, &kCode};
constexpr Pack kReference = {kPackVersion, "reference", "toy", &kReferenceKernel, 1};
constexpr Kernel kKernels[] = {{"any", Target::scalar, &kAny, 1, &kCode},
                               {"four", Target::scalar, &kFour, 1, &kCode}};
constexpr Pack kPack = {kPackVersion, "base", "toy", kKernels, std::size(kKernels)};

Selection planned(const std::string& n) {
  const Context context;
  add_pack(context, kPack).throw_if_error();
  const ProblemAxis problem[] = {{"n", n}};
  return *select(context, kReference, problem, {});
}

std::string entry(const std::string& rest) {
  return "\n[[kernels]]\nfamily = \"toy\"\ntarget = \"scalar\"\n" + rest;
}

std::size_t count(const std::string& text, const std::string& part) {
  std::size_t found = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++found;
  return found;
}

class Tracing : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    setenv("KERNSTAMP_TRACE", path().c_str(), 1);
  }
  void TearDown() override {
    unsetenv("KERNSTAMP_TRACE");
    std::filesystem::remove_all(folder_);
  }

  [[nodiscard]] std::string path() const { return folder_ + "/seen.toml"; }

  [[nodiscard]] std::string text() const {
    std::ostringstream all;
    all << std::ifstream(path()).rdbuf();
    return all.str();
  }

  // The warning comes once in a process, so each case needs its own.
  static void expect_one_warning(
      const std::string& why, const std::function<void()>& before = [] {}) {
    const auto plan_twice = [&] {
      before();
      planned("4");
      planned("5");
      _exit(0);
    };
    EXPECT_EXIT(plan_twice(), testing::ExitedWithCode(0),
                "^kernstamp: warning: [^\n]*" + why + "[^\n]*\n$");
  }

 private:
  std::string folder_ = testing::TempDir() + "trace_XXXXXX";
};

TEST_F(Tracing, OffItComputesNoSizes) {
  setenv("KERNSTAMP_TRACE", "", 1);
  planned("4").note([] {
    ADD_FAILURE();
    return Sizes();
  });
  EXPECT_FALSE(std::filesystem::exists(path()));
}

TEST_F(Tracing, WritesEachProblemAndEachClassOfSizesOnce) {
  for (int run = 0; run < 2; ++run) {
    const Selection four = planned("4");
    for (const Sizes sizes : {Sizes{64, 9}, {511, 63}, {512, 9}, {0, 7}, {UINT64_MAX}})
      four.note([=] { return sizes; });
    planned("5");
  }
  EXPECT_EQ(text().substr(text().find("\n[[")),
            entry("n = 4\n") + entry("n = 4\ntypical = { batch = 64, rows = 9 }\n") +
                entry("n = 4\ntypical = { batch = 512, rows = 9 }\n") +
                entry("n = 4\ntypical = { batch = 9223372036854775807 }\n") +
                entry("n = 5\nfell_back = true\n"));
}

TEST_F(Tracing, AValueStaysOneString) {
  planned("a\"\n[b]\\");
  EXPECT_EQ(count(text(), "\nn = \"a??[b]?\"\n"), 1);
}

TEST_F(Tracing, ThreadsAndProcessesLoseNothing) {
  constexpr int kEach = 20;
  std::vector<pid_t> children;
  for (int process = 0; process < 3; ++process) {
    if (children.emplace_back(fork()) != 0) continue;
    const auto plan_some = [](int first) {
      for (int n = first; n < first + 2 * kEach; ++n) planned(std::to_string(100 + n));
    };
    std::thread other(plan_some, 2 * process * kEach);
    plan_some((2 * process + 1) * kEach);
    other.join();
    _exit(0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  const std::string all = text();
  EXPECT_EQ(count(all, "version = 1"), 1);
  EXPECT_EQ(count(all, "[[kernels]]"), 7 * kEach);
  for (int n = 100; n < 100 + 7 * kEach; ++n) {
    EXPECT_EQ(count(all, entry("n = " + std::to_string(n) + "\nfell_back = true\n")), 1) << n;
  }
}

TEST_F(Tracing, AppendsToAUsersManifest) {
  const std::string theirs = "\xEF\xBB\xBFversion=1 # mine\r\nname = \"x\"";
  std::ofstream(path()) << theirs;
  planned("4");
  EXPECT_EQ(text(), theirs + "\n" + entry("n = 4\n"));
}

TEST_F(Tracing, AppendsToAManifestInAnyLayout) {
  for (const std::string& theirs :
       {std::string("'version' = 1\rfallbacks = true\r\n"),
        "version = 1\n" + entry("n = [\n  1,  # [x]\n]\n[kernels.schedule.scalar]\nn = 4\n")}) {
    std::ofstream(path()) << theirs;
    planned("4");
    EXPECT_EQ(text(), theirs + entry("n = 4\n"));
  }
}

TEST_F(Tracing, ATunedEntryIsNotRepeated) {
  const std::string theirs =
      "version = 1\n" + entry("n=4  # mine\nschedule.scalar = { u = 2 }\ndevice = \"A #1\"\n");
  std::ofstream(path()) << theirs;
  planned("4");
  EXPECT_EQ(text(), theirs);
}

bool repeats(const std::string& family, const std::string& first, const std::string& second) {
  const std::string head = "[[kernels]]\nfamily = \"" + family + "\"\n";
  TraceEntries entries;
  entries.read("version = 1\n" + head + first);
  EXPECT_EQ(entries.obstacle(), "");
  return entries.holds(head + second);
}

TEST(TraceEntries, TheSkewOfBagsIsNoPartOfAnEntrysIdentity) {
  EXPECT_TRUE(repeats("embedding_bag", "dim = 4\n", "dim = 4\nskew = 1.05\n"));
  EXPECT_TRUE(repeats("embedding_bag", "dim = 4\nskew = 0\n", "dim = 4\nskew = 1.05\n"));
  EXPECT_FALSE(repeats("toy", "skew = 0\n", "skew = 1\n"));
}

TEST(TraceEntries, AGroupIsKnownByItsTablesAndItsClassOfBatch) {
  const auto group = [](const std::string& fields, const std::string& batch = "64") {
    return "group = [\n  { table = \"f32\", dim = 4, " + fields +
           " },\n]\ntypical = { batch = " + batch + " }\n";
  };
  const std::string first = group("rows = 9, length = 0.4, skew = 1.05");
  EXPECT_TRUE(repeats("embedding_bag", first, group("rows = 9, length = 30, skew = 0", "99")));
  EXPECT_TRUE(repeats("embedding_bag", first, group("rows = 9")));
  EXPECT_FALSE(repeats("embedding_bag", first, group("rows = 8")));
  EXPECT_FALSE(repeats("embedding_bag", first, group("rows = 9", "512")));
}

TEST_F(Tracing, NoticesAFileThatWasRewrittenInPlace) {
  planned("4");
  planned("5");
  const std::string theirs = "version = 1\n" + std::string(1000, '\n');
  std::ofstream(path()) << theirs;
  planned("4");
  EXPECT_EQ(text(), theirs + entry("n = 4\n"));
}

// Linux counts the bytes that a process has read.
std::size_t bytes_read() {
  std::string name;
  std::size_t bytes = 0;
  std::ifstream("/proc/self/io") >> name >> bytes;
  return bytes;
}

TEST_F(Tracing, TenTimesTheProblemsReadTenTimesTheBytes) {
  const auto bytes_for = [&](int problems) {
    std::filesystem::remove(path());
    const std::size_t before = bytes_read();
    for (int n = 1000; n < 1000 + problems; ++n) {
      planned(std::to_string(n));
      std::ofstream(path(), std::ios::app) << entry("n = 4\n");  // as another process would
    }
    const std::size_t read = bytes_read() - before;
    EXPECT_EQ(count(text(), "fell_back"), problems);
    return read;
  };
  const std::size_t few = bytes_for(100);
  if (few == 0) GTEST_SKIP() << "this system does not count the bytes that a process reads";
  EXPECT_LT(bytes_for(1000), 11 * few);
}

TEST_F(Tracing, LeavesAnyOtherFileAlone) {
  const std::pair<std::string, const char*> files[] = {
      {"int main() {}\n", "other than a UTF-8 manifest"},
      {"version = 12\n", "other than a UTF-8 manifest"},
      {"version = 1\nrevision = 3\nrequires-python = \">=3.11\"\n", "version 1, at line 2"},
      {"version = 1\r\n\r\n[[package]]\r\nname = \"numpy\"\r\n", "version 1, at line 3"},
      {"[tool]\nversion = 1\n", "other than a UTF-8 manifest"},
      {"version = 1\n[[kernels]]\nname = \"linux\"\n", "other than a UTF-8 manifest"},
      {"version = 1\n" + entry("[tool]\n"), "other than a UTF-8 manifest"},
      {"version = 1\nkernels = []\n", "do not begin with"},
      {std::string(2 << 20, 'x'), "at most 1 MiB"},
      {"version = 1\n" + std::string((1 << 20) - 20, '#'), "at most 1 MiB"}};
  for (const auto& [theirs, why] : files) {
    std::ofstream(path()) << theirs;
    expect_one_warning(why);
    EXPECT_EQ(text(), theirs);
  }
}

TEST_F(Tracing, APathThatCannotBeWrittenWarnsOnce) {
  expect_one_warning("No such file",
                     [&] { setenv("KERNSTAMP_TRACE", (path() + "/x").c_str(), 1); });
  ASSERT_EQ(mkfifo(path().c_str(), 0600), 0);
  expect_one_warning("not a regular file");
}

TEST_F(Tracing, NoEntryIsCutShortAtTheLimitOnAFilesSize) {
  const std::string theirs = "version = 1\n" + std::string(4080, '\n');
  std::ofstream(path()) << theirs;
  expect_one_warning("limit on the size", [] {
    const rlimit limit{4096, 4096};
    setrlimit(RLIMIT_FSIZE, &limit);
  });
  EXPECT_EQ(text(), theirs);
}

}  // namespace
}  // namespace kernstamp::detail
