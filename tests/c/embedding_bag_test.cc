// Each field of a look-up's arguments in C.
#include <array>
#include <cmath>
#include <cstddef>

#include "c/fixture.h"

namespace kernstamp {
namespace {

TEST_P(OnDevice, EachFieldOfABagsArgumentsIsUsed) {
  EXPECT_EQ(pooled(bags(KS_MODE_MEAN)), (Floats{3, 3, -3, -3}));
  EXPECT_EQ(pooled(bags(KS_MODE_MAX)), (Floats{5, 5, -3, -3}));
  const ks_embedding_bag_args plain = bags(KS_MODE_SUM);
  EXPECT_EQ(pooled(plain), (Floats{6, 6, -3, -3}));

  ks_embedding_bag_args args = plain;
  args.weights = place<float>({1, 10, 100});
  args.weight_count = 3;
  EXPECT_EQ(pooled(args), (Floats{51, 51, -300, -300}));

  args = plain;
  args.positional_weights = place<float>({2, 10});
  args.positional_weight_count = 2;
  EXPECT_EQ(pooled(args), (Floats{52, 52, -6, -6}));

  args = plain;
  args.has_padding_index = 1;
  EXPECT_EQ(pooled(args), (Floats{5, 5, -3, -3}));

  args = plain;
  args.offsets = nullptr;
  args.offset_count = 0;
  args.lengths = place<std::int32_t>({1, 2});
  args.length_count = 2;
  ASSERT_EQ(said(ks_embedding_bag_workspace_bytes, plan, 2, &args.workspace_bytes), kOk);
  if (stream != nullptr) args.workspace = place(std::vector<char>(args.workspace_bytes));
  EXPECT_EQ(pooled(args), (Floats{1, 1, 2, 2}));

  args = plain;
  args.row_stride_bytes = 6 * sizeof(float);
  args.indices = place<std::int32_t>({0, 0, 1});
  EXPECT_EQ(pooled(args), (Floats{2, 2, -3, -3}));
}

TEST_P(OnDevice, EachServingFieldIsUsed) {
  ks_embedding_bag_args args = bags(KS_MODE_SUM, -1);
  args.minus_one_is_pruned = 1;
  EXPECT_EQ(pooled(args), (Floats{6, 6, 0, 0}));
  args.pruning_map = place<std::int32_t>({2, 0});
  args.pruning_map_count = 2;
  EXPECT_EQ(pooled(args), (Floats{10, 10, 0, 0}));

  args = bags(KS_MODE_MEAN, 99);
  args.offset_count = 0;
  args.bag_size = 3;
  args.bad_index = KS_BAD_INDEX_SKIP;
  args.skipped = place<std::int64_t>({7});
  EXPECT_EQ(pooled(args), (Floats{3, 3, 7, 7}));
  EXPECT_EQ(fetch(args.skipped, 1)[0], 1);

  args = bags(KS_MODE_MAX, 3, KS_OUTPUT_BF16);
  auto* out = place<std::uint16_t>({1, 1, 1, 1, 1});
  args.out = out;
  args.out_count = 5;
  args.out_stride = 3;
  EXPECT_EQ(finish(said(ks_embedding_bag_run, plan, &args, stream)), kOk);
  EXPECT_EQ(fetch(out, 5), (std::vector<std::uint16_t>{0x40A0, 0x40A0, 1, 0xC040, 0xC040}));
}

TEST_P(OnDevice, AGroupPoolsEachFeatureIntoItsColumns) {
  ks_embedding_bag_args args = bags(KS_MODE_SUM);
  std::array<ks_embedding_feature, 2> features{};
  for (ks_embedding_feature& feature : features) {
    feature.size = sizeof feature;
    feature.table = args.table;
    feature.table_bytes = args.table_bytes;
  }
  const ks_embedding_group group{sizeof group, features.data(), 2, KS_INDEX_I32, KS_OUTPUT_F32};
  ks_plan_free(plan);
  features[0].dim = 2;
  features[1].mode = 77;
  EXPECT_EQ(said(ks_embedding_group_plan, context, &group, nullptr, &plan),
            "invalid_argument: feature 1: mode: 77 is none of its constants");
  features[1].dim = 1;
  features[1].mode = KS_MODE_MAX;
  ASSERT_EQ(said(ks_embedding_group_plan, context, &group, nullptr, &plan), kOk);
  EXPECT_TRUE(
      said(ks_embedding_bag_run, plan, &args, stream).starts_with("invalid_argument: args"));
  args.table_bytes = 0;
  EXPECT_EQ(pooled(args), (Floats{6, 6, 5, 7}));

  const auto expect_refused = [&](auto field, const std::string& name) {
    ks_embedding_bag_args changed = args;
    changed.*field = 1;
    EXPECT_TRUE(said(ks_embedding_bag_run, plan, &changed, stream)
                    .starts_with("invalid_argument: " + name));
  };
  expect_refused(&ks_embedding_bag_args::omits_last_offset, "omits_last_offset: ");
  expect_refused(&ks_embedding_bag_args::mask_count, "mask: a group");
  expect_refused(&ks_embedding_bag_args::normalize, "normalize: ");
}

TEST_P(OnDevice, AMaskHasAnyWidth) {
  ks_embedding_bag_args args = bags(KS_MODE_SUM, -100);
  args.mask_count = 3;
  const std::pair<const void*, std::size_t> masks[] = {{place<char>({0, 1, 0}), 0},
                                                       {place<std::int16_t>({0, 1, 0}), 2},
                                                       {place<std::int32_t>({0, 1, 0}), 4},
                                                       {place<std::int64_t>({0, 1, 0}), 8}};
  for (const auto& [mask, bytes] : masks) {
    args.mask = mask;
    args.mask_element_bytes = bytes;
    EXPECT_EQ(pooled(args), (Floats{5, 5, 0, 0}));
  }
  args.mask_element_bytes = 3;
  EXPECT_EQ(said(ks_embedding_bag_run, plan, &args, stream),
            "invalid_argument: mask_element_bytes: it must be 1, 2, 4 or 8");
}

TEST_P(OnDevice, AnOlderStructHasNoneOfTheLaterFields) {
  ks_embedding_bag_args args = bags(KS_MODE_SUM);
  args.omits_last_offset = args.normalize = 1;
  args.offset_count = 2;
  const Floats unit = pooled(args);
  EXPECT_FLOAT_EQ(unit[1], std::sqrt(0.5F));
  EXPECT_FLOAT_EQ(unit[3], -std::sqrt(0.5F));

  args.size = offsetof(ks_embedding_bag_args, omits_last_offset);
  args.offset_count = 3;
  EXPECT_EQ(pooled(args), (Floats{6, 6, -3, -3}));
}

}  // namespace
}  // namespace kernstamp
