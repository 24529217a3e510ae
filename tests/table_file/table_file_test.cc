// The files here are written by hand. test_readers.py gives C those that Python writes.
#include "kernstamp/table_file.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <random>

#include "c/fixture.h"
#include "cuda/model.h"
#include "kernstamp/c/table_file.h"

namespace kernstamp {
namespace {

namespace eb = embedding_bag;

// Two features share the rows 1, 5, 9 and -3. The second has the pruning map 2, -1, 0.
constexpr const char* kHeader = R"({"__metadata__":{"kernstamp.version":"1","kernstamp.tables":"2",
"kernstamp.0.name":"用户","kernstamp.0.table":"t","kernstamp.0.format":"f32","kernstamp.0.dim":"2",
"kernstamp.0.mode":"mean","kernstamp.0.padding_idx":"-1",
"kernstamp.1.name":"a\u0000b","kernstamp.1.table":"t","kernstamp.1.format":"f32",
"kernstamp.1.dim":"1","kernstamp.1.mode":"sum","kernstamp.1.pruning_map":"m"},
"t":{"dtype":"F32","shape":[4,2],"data_offsets":[0,32]},
"m":{"dtype":"I32","shape":[3],"data_offsets":[32,44]}})";
const Floats kRows = {1, 1, 5, 5, 9, 9, -3, -3};
const std::vector<std::int32_t> kMap = {2, -1, 0};
const std::vector<std::int64_t> kIndices = {0, 1, 3, 0, 1, 2}, kOffsets = {0, 3, 6};
const Floats kPooled = {3, 3, 10};

std::string file_with(std::string header) {
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         std::string(reinterpret_cast<const char*>(kRows.data()), 32) +
         std::string(reinterpret_cast<const char*>(kMap.data()), 12);
}

struct TemporaryFile {
  explicit TemporaryFile(const std::string& bytes = file_with(kHeader)) {
    std::ofstream(path, std::ios::binary) << bytes;
  }
  ~TemporaryFile() { std::remove(path.c_str()); }

  std::string path = testing::TempDir() + "kernstamp_tables_" + std::to_string(getpid());
};

// The file's name is gone when this returns, and the mapping stays.
Result<eb::TableFile> opened(const std::string& bytes = file_with(kHeader)) {
  return eb::TableFile::open(TemporaryFile(bytes).path);
}

Status pool(const eb::TableFile& file, Floats& out) {
  const Result<eb::GroupPlan> group = eb::plan_group(Context(), {.features = file.view()});
  if (!group.ok()) return group.status();
  return group->run({.indices = kIndices, .offsets = kOffsets, .out = out});
}

template <class Owner>
concept ViewsATemporary = requires(Result<Owner> result) { std::move(result)->view(); };
static_assert(!ViewsATemporary<eb::TableFile>);

TEST(TableFile, ItsTablesMakeAGroup) {
  const eb::TableFile file = opened().value();
  EXPECT_EQ(file.names(), (std::vector<std::string>{"用户", {"a\0b", 3}}));
  EXPECT_EQ(file.find({"a\0b", 3}).value(), 1U);
  EXPECT_EQ(file.find("a").status().code(), Code::not_found);
  EXPECT_EQ(detail::extent(file.view()[0].table).data, detail::extent(file.view()[1].table).data);
  Floats out(3);
  EXPECT_EQ(pool(file, out).message(), "ok");
  EXPECT_EQ(out, kPooled);
}

TEST(TableFile, AnErrorNamesThePath) {
  EXPECT_EQ(eb::TableFile::open("/absent").status().code(), Code::not_found);
  EXPECT_EQ(eb::TableFile::open("/").status().message(), "/: it is not a regular file");
  const TemporaryFile file;
  EXPECT_FALSE(eb::TableFile::open(file.path + '\0').ok());
}

// The sanitizers' build also shows that nothing is read out of bounds.
TEST(TableFile, DamageIsRefusedOrLeavesTheTablesWithinTheFile) {
  const std::string whole = file_with(kHeader);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(opened(whole.substr(0, size)).ok()) << size;
  }
  std::mt19937 random(1);
  constexpr std::string_view kBytes = "0123456789-\"[]{},: \xff";
  int served = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] = kBytes[random() % kBytes.size()];
    const Result<eb::TableFile> file = opened(damaged);
    if (!file.ok()) continue;
    for (const eb::Feature& each : file->view()) EXPECT_EQ(detail::extent(each.table).size, 32U);
    Floats out(4);
    served += pool(*file, out).ok() ? 1 : 0;
  }
  EXPECT_GT(served, 0);
}

TEST(TableFile, DeepNestingFitsASmallStack) {
  const auto body = [](void*) -> void* {
    for (const char* opening : {"[", "{\"a\":"}) {
      std::string header = R"({"t":{"shape":)";
      for (int depth = 0; depth < 100'000; ++depth) header += opening;
      EXPECT_TRUE(opened(file_with(header)).status().message().ends_with("'t' is malformed"));
    }
    EXPECT_TRUE(opened().ok());
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, std::size_t{128} << 10), 0);
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, body, nullptr), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(TableFile, ACopyHasEachTensorOnceAndOutlivesTheMapping) {
  detail::Model model;
  const Context gpu = model.open();
  const cuda::Stream stream = cuda::Stream::create(gpu).value();
  const eb::TableFile copy = opened()->copy_to(stream).value();
  EXPECT_EQ(cuda::memory_use(gpu)->current_bytes, 44U);
  const eb::Feature& second = copy.view()[1];
  EXPECT_NE(detail::extent(second.table).place, detail::kHost);
  const auto* rows = static_cast<const float*>(detail::extent(second.table).data);
  EXPECT_EQ(Floats(rows, rows + 8), kRows);  // The model's memory is the host's.
  const auto map = second.pruning.map.value_or(View<const std::int32_t>());
  EXPECT_EQ(std::vector(map.data(), map.data() + map.size()), kMap);
}

TEST(TableFile, ACopyThatDoesNotFitNamesTheTableAndHoldsNothing) {
  detail::Model model;
  const Context gpu = model.open(0, {.max_bytes = 40});
  const Status status = opened()->copy_to(cuda::Stream::create(gpu).value()).status();
  EXPECT_EQ(status.code(), Code::out_of_memory);
  EXPECT_TRUE(status.message().starts_with("table 'a\\x00b': ")) << status.message();
  EXPECT_EQ(cuda::memory_use(gpu)->current_bytes, 0U);
}

using TableFileInC = OnDevice;

TEST_P(TableFileInC, ItsTablesMakeAGroup) {
  ks_table_file* file = nullptr;
  EXPECT_EQ(said(ks_table_file_open, nullptr, &file), "invalid_argument: path: it is null");
  EXPECT_EQ(ks_table_file_feature(file, 0), nullptr);
  ASSERT_EQ(said(ks_table_file_open, TemporaryFile().path.c_str(), &file), kOk);
  if (stream != nullptr) {
    ks_table_file* mapped = file;
    ASSERT_EQ(said(ks_table_file_copy_to, mapped, stream, &file), kOk);
    ks_table_file_free(mapped);
  }
  EXPECT_STREQ(ks_table_file_name(file, 0, nullptr), "用户");
  EXPECT_EQ(ks_table_file_name(file, 2, nullptr), nullptr);
  const ks_embedding_group group{sizeof group, ks_table_file_feature(file, 0),
                                 ks_table_file_count(file), KS_INDEX_I64, KS_OUTPUT_F32};
  ASSERT_EQ(said(ks_embedding_group_plan, context, &group, nullptr, &plan), kOk);
  ks_embedding_bag_args args{};
  args.size = sizeof args;
  args.indices = place(kIndices);
  args.index_count = kIndices.size();
  args.offsets = place(kOffsets);
  args.offset_count = kOffsets.size();
  args.out = place(Floats(3));
  args.out_count = 3;
  EXPECT_EQ(finish(said(ks_embedding_bag_run, plan, &args, stream)), kOk);
  EXPECT_EQ(fetch(static_cast<const float*>(args.out), 3), kPooled);
  ks_table_file_free(file);
}

INSTANTIATE_TEST_SUITE_P(, TableFileInC, testing::Values(Target::scalar, Target::cuda),
                         [](const auto& each) { return to_string(each.param); });

}  // namespace
}  // namespace kernstamp
