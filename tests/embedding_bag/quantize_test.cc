#include <random>
#include <string>

#include "embedding_bag/fixture.h"
#include "embedding_bag/format.h"
#include "embedding_bag/threads.h"

namespace kernstamp::embedding_bag {
namespace {

std::string hex(const Bytes& bytes) {
  std::string text;
  for (const std::uint8_t byte : bytes) {
    text += "0123456789abcdef"[byte / 16];
    text += "0123456789abcdef"[byte % 16];
  }
  return text;
}

// From torch 2.13's prepack operators. test_torch.py compares many more rows with torch itself.
TEST(Quantize, GivesTorchsBytes) {
  const std::tuple<Floats, const char*, const char*, const char*> rows[] = {
      {{0, 1, 2, 3}, "0055aaffc1c0403c00000000", "50fa66320000", "e4003c0000"},
      {{-1, -0.5F, 0.25F, 1}, "00409fff8180003c000080bf", "40f9443000bc", "e4553900bc"},
      {Floats(4, 0.5F), "00000000000000000000003f", "0000003c0038", "00003c0038"},
      {Floats(4, 0.1F), "0000000000000000cdcccc3d", "ffff1b00662e", "ff8900662e"},
      {Floats(4, 0.3F), "00000000000000009a99993e", "ffff3780cd34", "ff1181cd34"},
      {{0, 1e-8F, 0, 1e-8F}, "00800080f0782c2e00000000", "0000003c0000", "00003c0000"}};
  for (const auto& [row, eight, four, two] : rows) {
    EXPECT_EQ(hex(packed(Table::u8_rowwise, 4, row)), eight);
    EXPECT_EQ(hex(packed(Table::u4_rowwise, 4, row)), four);
    EXPECT_EQ(hex(packed(Table::u2_rowwise, 4, row)), two);
  }
}

TEST(Quantize, AScaleTooSmallForF16StillSpansItsRow) {
  for (const auto& [table, top] : {std::pair{Table::u8_scale_first, 255.0F},
                                   {Table::u4_scale_first, 15.0F},
                                   {Table::u2_scale_first, 3.0F}}) {
    for (const float range : {7e-8F, 7e-7F, 7e-6F, 7e-5F, 7e-4F, 7e-3F}) {
      const Floats row = {0, range * 2 / 7, range * 4 / 7, range};
      const Bytes bytes = packed(table, 4, row);
      Floats back(4);
      KERNSTAMP_ASSERT_OK(dequantize(table, 4, bytes, back));
      for (int i = 0; i < 4; ++i) EXPECT_NEAR(back[i], row[i], range / top + 0x1p-25F) << range;
    }
  }
}

TEST(Quantize, ARoundTripIsWithinHalfAStep) {
  constexpr std::int64_t kDim = 12;
  std::mt19937 random(3);
  Floats rows(50 * kDim);
  for (float& x : rows) x = std::uniform_real_distribution(-1.0F, 1.0F)(random);
  const std::pair<Table, double> half_steps[] = {{Table::f32, 0},
                                                 {Table::f16, 0x1p-12},
                                                 {Table::bf16, 0x1p-9},
                                                 {Table::u8, 1.0 / 255},
                                                 {Table::u8_rowwise, 1.0 / 255},
                                                 {Table::u4_rowwise, 1.0 / 15},
                                                 {Table::u2_rowwise, 1.0 / 3}};
  for (const auto& [table, half_step] : half_steps) {
    Bytes bytes(50 * row_bytes(table, kDim).value());
    Floats scale_bias(table == Table::u8 ? 100 : 0);
    Floats back(rows.size());
    KERNSTAMP_ASSERT_OK(quantize(table, kDim, rows, bytes, scale_bias));
    KERNSTAMP_ASSERT_OK(dequantize(table, kDim, bytes, back, scale_bias));
    for (std::size_t i = 0; i < rows.size(); ++i) {
      ASSERT_NEAR(back[i], rows[i], half_step * 1.01) << to_string(table);
    }
  }
}

TEST(Quantize, RefusesARowThatItCannotHoldAndWritesNothing) {
  const std::tuple<Table, float, float, const char*> cases[] = {
      {Table::u4_rowwise, 0, 1e6F, "u4_rowwise: the scale or bias of row 1 is too large for it"},
      {Table::u2_rowwise, -7e4F, 0, "u2_rowwise: the scale or bias of row 1 is too large for it"},
      {Table::u8_rowwise, -3e38F, 3e38F,
       "u8_rowwise: the scale or bias of row 1 is too large for it"},
      {Table::u8_rowwise, 0, NAN, "u8_rowwise: row 1, column 3 is NaN or infinite"},
      {Table::u4_rowwise, -INFINITY, 0, "u4_rowwise: row 1, column 0 is NaN or infinite"},
      {Table::f16, 0, 65520, "f16: row 1, column 3 is too large for it"}};
  for (const auto& [table, first, last, message] : cases) {
    Bytes bytes(64, 0xAB);
    const Floats rows = {0, 1, 2, 3, first, 1, 2, last};
    EXPECT_EQ(quantize(table, 4, rows, bytes).message(), message);
    EXPECT_EQ(bytes, Bytes(64, 0xAB));
  }
}

TEST(Quantize, WritesNothingOnAnyThreadIfALateRowIsBad) {
  Floats rows(32 * 20'000, 1);
  rows.back() = NAN;
  Bytes bytes(18 * 20'000, 0xAB);
  const int threads = detail::kHasThreads ? 3 : 1;
  EXPECT_EQ(quantize(Table::q4_0, 32, rows, bytes, {}, {.threads = threads}).number("row"), 19'999);
  EXPECT_EQ(bytes, Bytes(bytes.size(), 0xAB));
  EXPECT_EQ(quantize(Table::q4_0, 32, rows, bytes, {}, {.threads = 0}).argument(),
            std::string_view("threads"));
}

// Guard pages would show a vector that reaches past either array.
TEST(Quantize, StaysInsideItsArraysAtEveryDim) {
  kernstamp::detail::Rig rig{Context()};
  for (int number = 0; number <= static_cast<int>(Table::mxfp4); ++number) {
    const auto table = static_cast<Table>(number);
    for (std::int64_t dim = 1; dim <= 68; ++dim) {
      if (!row_bytes(table, dim).ok()) continue;
      Floats values(2 * dim);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 3 == 0 ? -3 : 0;
      const View<float> rows = rig.place(values), back = rig.place(Floats(values.size()));
      const View<float> pairs = rig.place(Floats(table == Table::u8 ? 4 : 0));
      const View<std::uint8_t> bytes = rig.place(Bytes(2 * *row_bytes(table, dim)));
      KERNSTAMP_ASSERT_OK(quantize(table, dim, rows, bytes, pairs, {.search = dim % 8 < 4}));
      KERNSTAMP_ASSERT_OK(dequantize(table, dim, bytes, back, pairs));
      for (std::size_t i = 0; i < values.size(); ++i) {
        ASSERT_NEAR(back.data()[i], values[i], 0.01) << to_string(table) << " at dim " << dim;
      }
      rig.clear();
    }
  }
}

TEST(Formats, AreFoundByName) {
  EXPECT_EQ(table_named("mxfp4").value(), Table::mxfp4);
  const Status missing = table_named("q5_0").status();
  EXPECT_EQ(missing.code(), Code::not_found);
  EXPECT_TRUE(missing.message().starts_with("no format is named 'q5_0'; register the pack"));
}

TEST(Quantize, ChecksItsArrays) {
  Floats rows(8);
  Bytes bytes(24);
  EXPECT_EQ(quantize(Table::u8_rowwise, 4, rows, View(bytes).slice(1)).number("required"), 24);
  EXPECT_EQ(dequantize(Table::u8_rowwise, 4, bytes, View(rows).slice(1)).number("required"), 8);
  EXPECT_EQ(quantize(Table::u8_rowwise, 3, rows, bytes).message(),
            "rows: its 8 elements are not whole rows of 3");
  EXPECT_EQ(dequantize(Table::u8_rowwise, 3, bytes, rows).message(),
            "packed: its 24 elements are not whole rows of 11");
  EXPECT_EQ(quantize(Table::u8, 4, rows, bytes).number("required"), 4);
  EXPECT_EQ(
      quantize(Table::f16, 4, rows, {reinterpret_cast<std::uint8_t*>(rows.data()), 16}).message(),
      "rows, packed and scale_bias must not overlap");
  EXPECT_TRUE(quantize(Table::u4_rowwise, 4, {}, {}).ok());
}

TEST(Halves, EveryOneRoundTripsAndEveryTieGoesToEven) {
  for (std::uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float low = detail::from_f16(bits);
    const float tie = (low + detail::from_f16(bits + 1)) / 2;
    ASSERT_EQ(detail::to_f16(-low), bits | 0x8000);
    ASSERT_EQ(detail::to_f16(tie), bits + bits % 2);
    ASSERT_EQ(detail::to_f16(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(detail::to_f16(std::nextafter(tie, INFINITY)), bits + 1);
  }
  EXPECT_EQ(detail::from_f16(0x0001), 0x1p-24F);
  EXPECT_EQ(detail::from_f16(0x7BFF), 65504);
  EXPECT_EQ(detail::from_f16(0xFC00), -INFINITY);
  EXPECT_TRUE(std::isnan(detail::from_f16(0x7C01)));
}

}  // namespace
}  // namespace kernstamp::embedding_bag
