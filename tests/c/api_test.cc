// The C interface, used as a C program would. Each test of `OnDevice` runs on the CPU and on a GPU.
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "c/fixture.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp {
namespace {

INSTANTIATE_TEST_SUITE_P(, OnDevice, testing::Values(Target::scalar, Target::cuda),
                         [](const auto& info) { return info.index == 0 ? "cpu" : "cuda"; });

TEST_P(OnDevice, AFaultHasItsCodeAndNumbers) {
  const ks_embedding_bag_args args = bags(KS_MODE_SUM, 4);
  ks_error* error = nullptr;
  ks_status status = ks_embedding_bag_run(plan, &args, stream, &error);
  if (stream != nullptr && status == KS_OK) status = ks_stream_synchronize(stream, &error);
  EXPECT_EQ(status, KS_INDEX_OUT_OF_RANGE);
  std::int64_t number = -1;
  EXPECT_EQ(ks_error_number(error, "value", &number), 1);
  EXPECT_EQ(number, 4);
  EXPECT_EQ(ks_error_number(error, "absent", &number), 0);
  ks_error_free(error);
}

TEST_P(OnDevice, ARefusalNamesItsArgument) {
  const ks_embedding_bag_args good = bags(KS_MODE_SUM);
  const auto refusal = [&](auto change) {
    ks_embedding_bag_args args = good;
    change(args);
    return said(ks_embedding_bag_run, plan, &args, stream);
  };
  EXPECT_EQ(refusal([](auto& args) { args.out_count = 3; }),
            "output_too_small: out: 4 elements are required, but it has 3");
  EXPECT_EQ(refusal([](auto& args) { args.indices = nullptr; }),
            "invalid_argument: indices: it has a length, but its pointer is null");
  EXPECT_EQ(refusal([](auto& args) { args.weight_count = 3; }),
            "invalid_argument: weights: it has a length, but its pointer is null");
  EXPECT_EQ(refusal([](auto& args) { args.size = 0; }),
            "invalid_argument: args: its size is 0; set that to its sizeof");
  EXPECT_TRUE(refusal([](auto& args) {
                args.index_count = SIZE_MAX;
              }).starts_with("length_too_large: indices: "));
  EXPECT_EQ(said(ks_fill_run, plan, good.out, 1, &good, stream),
            "invalid_argument: plan: it is of another family");
  if (stream == nullptr) return;

  const Floats host(4);
  EXPECT_EQ(refusal([&](auto& args) { args.table = host.data(); }),
            "invalid_argument: table: the pointer is not in device, managed or pinned memory");
  EXPECT_TRUE(refusal([](auto& args) {
                args.out_count = 1 << 30;
              }).starts_with("invalid_argument: out: 4294967296 bytes were claimed"));
  EXPECT_TRUE(said(ks_stream_copy, stream, good.out, good.table, std::size_t{1} << 32)
                  .starts_with("invalid_argument: to: "));
  EXPECT_EQ(said(ks_embedding_bag_run, plan, &good, nullptr),
            "invalid_argument: stream: it is null, but the plan runs on a GPU");
}

TEST_P(OnDevice, EveryFormOfFill) {
  using Shorts = std::vector<std::uint16_t>;
  ASSERT_EQ(said(ks_fill_plan, context, 2, nullptr, &plan), kOk);
  std::uint16_t* out = place(Shorts(6, 1));
  const std::uint16_t seven = 7;
  EXPECT_EQ(said(ks_fill_run, plan, out + 1, 4, &seven, stream), kOk);
  EXPECT_EQ(fetch(out, 6), (Shorts{1, 7, 7, 7, 7, 1}));
  EXPECT_EQ(said(ks_fill_run_sequence, plan, out, 6, 65530, stream), kOk);
  EXPECT_EQ(said(ks_fill_run_pitched, plan, out, 6, 2, 2, 3, &seven, stream), kOk);
  EXPECT_EQ(fetch(out, 6), (Shorts{7, 7, 65532, 7, 7, 65535}));
  std::array<ks_fill_range, 2> ranges = {{{out, 2, {3}}, {out + 4, 2, {0, 1}}}};
  EXPECT_EQ(said(ks_fill_run_ranges, plan, ranges.data(), 2, stream), kOk);

  EXPECT_TRUE(said(ks_fill_run_sequence, plan, out, 6, 65531, stream).starts_with("length_too"));
  EXPECT_TRUE(said(ks_fill_run_pitched, plan, out, 6, 3, 1, 3, &seven, stream)
                  .starts_with("output_too_small"));
  EXPECT_EQ(said(ks_fill_run_sequence, plan, reinterpret_cast<char*>(out) + 1, 2, 0, stream),
            "invalid_argument: out: it is not aligned to 2 bytes");
  ranges = {{{out, 6, {9}}, {nullptr, 1, {}}}};
  EXPECT_TRUE(said(ks_fill_run_ranges, plan, ranges.data(), 2, stream)
                  .starts_with("invalid_argument: range 1: "));
  EXPECT_EQ(fetch(out, 6), (Shorts{3, 3, 65532, 7, 256, 256}));
}

TEST_P(OnDevice, AStructOfBytesIsFilledAtAnyAddress) {
  ASSERT_EQ(said(ks_fill_plan, context, 16, nullptr, &plan), kOk);
  char* out = place(std::vector<char>(36, '.'));
  EXPECT_EQ(said(ks_fill_run, plan, out + 3, 2, "0123456789abcdef", stream), kOk);
  EXPECT_EQ(std::string(fetch(out, 36).data(), 36), "...0123456789abcdef0123456789abcdef.");
}

class Cpu : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(, Cpu, testing::Values(Target::scalar));

TEST_P(Cpu, NullIsAnErrorOrNothingButNeverACrash) {
  const ks_embedding_bag_args args = bags(KS_MODE_SUM);
  ks_plan* made = plan;
  ks_stream* no_stream = nullptr;
  const auto null = [](const char* name) {
    return std::string("invalid_argument: ") + name + ": it is null";
  };
  EXPECT_EQ(said(ks_context_cpu, nullptr), null("context"));
  EXPECT_EQ(said(ks_embedding_bag_plan, context, nullptr, nullptr, &made), null("problem"));
  EXPECT_EQ(made, nullptr);
  EXPECT_EQ(said(ks_fill_plan, nullptr, 4, nullptr, &made), null("context"));
  EXPECT_EQ(said(ks_embedding_bag_run, nullptr, &args, nullptr), null("plan"));
  EXPECT_EQ(said(ks_embedding_bag_run, plan, nullptr, nullptr), null("args"));
  EXPECT_EQ(said(ks_embedding_bag_row_bytes, KS_TABLE_F32, 1, nullptr), null("bytes"));
  EXPECT_EQ(said(ks_stream_synchronize, nullptr), null("stream"));
  EXPECT_TRUE(said(ks_stream_create, context, &no_stream).starts_with("invalid_argument"));
  EXPECT_EQ(ks_embedding_bag_run(plan, nullptr, nullptr, nullptr), KS_INVALID_ARGUMENT);
  EXPECT_STREQ(ks_plan_kernel(nullptr), "");
  EXPECT_STREQ(ks_status_name(-1), "unknown");
}

TEST_P(Cpu, ValuesThatAreNoConstantAreRefused) {
  for (const std::int64_t bad : {-1, 200, 256}) {
    const ks_embedding_bag_problem problem{sizeof problem, KS_TABLE_F32, 2, KS_INDEX_I64, bad, 0};
    EXPECT_EQ(said(ks_embedding_bag_plan, context, &problem, nullptr, &plan),
              "invalid_argument: mode: " + std::to_string(bad) + " is none of its constants");
  }
  EXPECT_EQ(said(ks_fill_plan, context, 3, nullptr, &plan),
            "invalid_argument: an element has 3 bytes, but must have 1, 2, 4, 8 or 16");
}

TEST_P(Cpu, AStructOfALaterReleaseIsTakenIfItsNewFieldsAreZero) {
  struct {
    ks_options known;
    std::int64_t later;
  } options{{sizeof options, "fill.reference.scalar", 0, 0, 0, 0}, 1};
  EXPECT_EQ(said(ks_fill_plan, context, 4, &options.known, &plan),
            "invalid_argument: options: it sets a field of a later release than this library's");
  options.later = 0;
  ASSERT_EQ(said(ks_fill_plan, context, 4, &options.known, &plan), kOk);
  EXPECT_STREQ(ks_plan_kernel(plan), "fill.reference.scalar");
  EXPECT_STREQ(ks_plan_reason(plan), "forced by name");
  EXPECT_FALSE(context_of(*context).kernels().empty());
}

TEST_P(Cpu, AShareOfThreadsWritesItsOwnBags) {
  ks_embedding_bag_args args = bags(KS_MODE_SUM);
  args.threads = 2;
  args.has_share = args.share = 1;
  EXPECT_EQ(pooled(args), (Floats{7, 7, -3, -3}));
}

TEST(C, ATableIsAllocatedAsZeros) {
  std::size_t stride = 0;
  ks_buffer* table = nullptr;
  ASSERT_EQ(said(ks_embedding_bag_allocate_table, KS_TABLE_U8_ROWWISE, 32, 9, &stride, &table),
            kOk);
  EXPECT_EQ(stride, 64U);
  const auto* bytes = static_cast<const char*>(ks_buffer_data(table));
  EXPECT_EQ(std::string(bytes, 9 * stride), std::string(9 * stride, '\0'));
  ks_buffer_free(table);
}

TEST(C, TablesArePackedAsInCxx) {
  Floats rows(16);
  std::iota(rows.begin(), rows.end(), -3.5F);
  for (const int table : {KS_TABLE_F16, KS_TABLE_BF16, KS_TABLE_U8, KS_TABLE_U4_ROWWISE}) {
    std::size_t bytes = 0;
    ASSERT_EQ(said(ks_embedding_bag_row_bytes, table, 8, &bytes), kOk);
    std::vector<std::uint8_t> packed(2 * bytes), expected(2 * bytes);
    Floats pairs(table == KS_TABLE_U8 ? 4 : 0), back(16);
    KERNSTAMP_ASSERT_OK(quantize(embedding_bag::Table(table), 8, rows, expected, pairs));
    ASSERT_EQ(said(ks_embedding_bag_quantize, table, 8, rows.data(), 16, packed.data(),
                   packed.size(), pairs.data(), pairs.size()),
              kOk);
    EXPECT_EQ(packed, expected);
    ASSERT_EQ(said(ks_embedding_bag_dequantize, table, 8, packed.data(), packed.size(), back.data(),
                   16, pairs.data(), pairs.size()),
              kOk);
    for (std::size_t i = 0; i < 16; ++i) EXPECT_NEAR(back[i], rows[i], 0.25);
  }
}

TEST(C, AFormatIsFoundByItsNameAndSearched) {
  std::int64_t table = 0;
  EXPECT_NE(said(ks_embedding_bag_table_named, "q4_1", &table), kOk);
  EXPECT_NE(said(ks_embedding_bag_table_named, nullptr, &table), kOk);
  ASSERT_EQ(said(ks_embedding_bag_table_named, "q4_0", &table), kOk);
  EXPECT_EQ(table, KS_TABLE_Q4_0);

  Floats rows(32);
  std::iota(rows.begin(), rows.end(), -15.5F);
  std::vector<std::uint8_t> packed(18), searched(18), usual(18);
  KERNSTAMP_ASSERT_OK(quantize(embedding_bag::Table::q4_0, 32, rows, usual));
  KERNSTAMP_ASSERT_OK(quantize(embedding_bag::Table::q4_0, 32, rows, searched, {}, {true}));
  ASSERT_EQ(said(ks_embedding_bag_quantize_with, table, 32, rows.data(), rows.size(), packed.data(),
                 packed.size(), nullptr, 0, 1, 1),
            kOk);
  EXPECT_EQ(packed, searched);
  EXPECT_NE(packed, usual);
}

TEST_P(OnDevice, EachSolverOperationRuns) {
  const ks_solve_problem problem{sizeof problem, KS_SOLVE_F32, KS_SOLVE_LU, 3, 0};
  ASSERT_EQ(said(ks_solve_plan, context, &problem, nullptr, &plan), kOk);
  ks_solve_args args{};
  args.size = sizeof args;
  args.batch = 2;
  args.rhs = 1;
  // One matrix for both systems, by columns with a gap after each.
  args.a = {place<float>({0, 2, 0, 9, 1, 0, 0, 9, 0, 0, 4}), 11, 1, 4, 1, 0};
  args.b = {place<float>({1, 2, 4, 2, 2, 2}), 6, 0, 0, 0, 0};
  args.x = {place(Floats(18)), 18, 0, 0, 0, 0};
  args.factors = {place(Floats(18)), 18, 0, 0, 0, 0};
  args.pivots = place(std::vector<std::int32_t>(6));
  args.pivot_count = 6;
  args.info = place<std::int32_t>({9, 9});
  args.log_abs = place(Floats(2));
  args.sign = place(Floats(2));
  const auto result = [&](auto function, const void* array, std::size_t count) {
    EXPECT_EQ(finish(said(function, plan, &args, stream)), kOk);
    return fetch(static_cast<const float*>(array), count);
  };
  EXPECT_EQ(result(ks_solve_run, args.x.data, 6), (Floats{1, 1, 1, 1, 2, 0.5}));
  EXPECT_EQ(result(ks_solve_invert, args.x.data, 4), (Floats{0, 0.5, 0, 1}));
  EXPECT_EQ(result(ks_solve_factor, args.factors.data, 2), (Floats{2, 0}));
  EXPECT_EQ(result(ks_solve_run_factored, args.x.data, 6), (Floats{1, 1, 1, 1, 2, 0.5}));
  EXPECT_EQ(result(ks_solve_log_determinant, args.sign, 2), (Floats{-1, -1}));
  EXPECT_FLOAT_EQ(fetch(static_cast<const float*>(args.log_abs), 2)[1], std::log(8.0F));
  EXPECT_EQ(fetch(args.info, 2), (std::vector<std::int32_t>{0, 0}));
  args.determinant = args.sign;
  EXPECT_EQ(result(ks_solve_determinant, args.determinant, 2), (Floats{-8, -8}));
  args.rhs = 2;
  args.size = offsetof(ks_solve_args, determinant);  // An older header ends here.
  EXPECT_EQ(said(ks_solve_run, plan, &args, stream),
            "invalid_argument: b: 12 elements are required, but it has 6");
}

TEST_P(OnDevice, EighAndTheSvdRun) {
  ks_solve_args args{};
  args.size = sizeof args;
  args.batch = 1;
  args.a = {place<float>({2, 0, 0, 0, -3, 0, 0, 0, 1}), 9, 0, 0, 0, 0};
  args.values = {place(Floats(3)), 3, 0, 0, 0, 0};
  args.u = args.vectors = {place(Floats(9)), 9, 0, 0, 0, 0};
  args.vt = {place(Floats(9)), 9, 0, 0, 0, 0};
  args.info = place<std::int32_t>({9});
  const auto run = [&](std::int64_t method, auto function) {
    const ks_solve_problem problem{sizeof problem, KS_SOLVE_F32, method, 3, 0};
    ks_plan_free(plan);
    EXPECT_EQ(said(ks_solve_plan, context, &problem, nullptr, &plan), kOk);
    return finish(said(function, plan, &args, stream));
  };
  const auto held = [&](const ks_matrices& given) {
    return fetch(static_cast<const float*>(given.data), given.count);
  };
  EXPECT_EQ(run(KS_SOLVE_EIGH, ks_solve_eigh), kOk);
  EXPECT_EQ(held(args.values), (Floats{-3, 1, 2}));
  EXPECT_EQ(held(args.vectors), (Floats{0, 0, 1, 1, 0, 0, 0, 1, 0}));
  EXPECT_EQ(run(KS_SOLVE_SVD, ks_solve_svd), kOk);
  EXPECT_EQ(held(args.values), (Floats{3, 2, 1}));
  EXPECT_FLOAT_EQ(held(args.u)[3] * held(args.vt)[1], -1);
  EXPECT_EQ(fetch(args.info, 1), std::vector<std::int32_t>{0});
  args.threads = 1025;
  if (stream == nullptr) {
    EXPECT_EQ(run(KS_SOLVE_SVD, ks_solve_svd),
              "invalid_argument: threads: it is 1025, but must be from 1 to 1024");
  }
}

}  // namespace
}  // namespace kernstamp
