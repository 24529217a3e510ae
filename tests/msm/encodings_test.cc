// Reads and writes every encoding, on each curve of this build.
#include <array>
#include <map>

#include "msm/fixture.h"

#ifdef KERNSTAMP_TEST_CURVES
#include "curves_kernels.h"
#include "grumpkin_kernels.h"
#endif

namespace kernstamp::msm::detail {
namespace {

using core::is;

constexpr std::array kEncodings = {
    Encoding::native,           Encoding::big_endian, Encoding::compressed,         Encoding::gnark,
    Encoding::gnark_compressed, Encoding::arkworks,   Encoding::arkworks_compressed};

// These are the bytes of a point in each of kEncodings.
const std::map<std::string, std::array<std::size_t, kEncodings.size()>> kSizes = {
    {"bn254", {64, 64, 0, 64, 32, 64, 32}},    {"bls12_381", {96, 96, 48, 96, 48, 96, 48}},
    {"grumpkin", {64, 64, 0, 64, 32, 64, 32}}, {"secp256k1", {64, 64, 0, 64, 0, 65, 33}},
    {"widest", {96, 96, 0, 96, 0, 97, 49}},    {"narrowest", {64, 64, 32, 32, 0, 33, 17}},
};

std::unique_ptr<core::Rig> open_cpu() {
  auto rig = std::make_unique<core::Rig>(Context());
  register_kernels(rig->context()).throw_if_error();
#ifdef KERNSTAMP_TEST_CURVES
  packs::register_curves(rig->context()).throw_if_error();
  packs::register_grumpkin(rig->context()).throw_if_error();
#endif
  return rig;
}

class Encodings : public OnSite, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    open({open_cpu, GetParam(), 0, 0});
    if (!IsSkipped() && !h().plan().ok()) GTEST_SKIP() << h().plan().status().message();
  }

  // Calls `test(plan, encoding)` for each encoding that the curve has.
  template <class Test>
  void for_each_encoding(const Test& test) {
    const Plan plan = *h().plan();
    for (const Encoding encoding : kEncodings) {
      SCOPED_TRACE(testing::Message() << "encoding " << static_cast<int>(encoding));
      if (plan.point_bytes(encoding) != 0) test(plan, encoding);
    }
  }

  Number random_log() { return h().reference().order().reduce(h().random(1)[0]); }
};

INSTANTIATE_TEST_SUITE_P(Cpu, Encodings,
                         testing::Values("bn254", "bls12_381", "grumpkin", "secp256k1", "widest",
                                         "narrowest"),
                         [](const auto& curve) { return curve.param; });

TEST_P(Encodings, HaveTheirSizesOrAreRefused) {
  const Plan plan = *h().plan();
  for (std::size_t i = 0; i < kEncodings.size(); ++i) {
    const std::size_t size = kSizes.at(GetParam())[i];
    EXPECT_EQ(plan.point_bytes(kEncodings[i]), size) << "encoding " << i;
    if (size != 0) continue;
    const Status status = plan.load({.encoding = kEncodings[i]}).status();
    EXPECT_TRUE(is(status, Code::invalid_argument, "spare bits"));
  }
  const auto none = static_cast<Encoding>(kEncodings.size());
  EXPECT_TRUE(is(plan.load({.encoding = none}).status(), Code::invalid_argument, "no Encoding"));
}

TEST_P(Encodings, AgreeWithTheReference) {
  // The points are -4 P to 4 P, so each y has both signs, and one point is infinity.
  static constexpr std::size_t kCount = 9;
  const Modulus& order = h().reference().order();
  const Number step = random_log();
  const Number start = order.sub(0, order.mul(step, kCount / 2));
  const Bytes native = h().reference().multiples(start, step, kCount, Encoding::native);
  for_each_encoding([&](const Plan& plan, Encoding encoding) {
    const Bytes all = h().reference().multiples(start, step, kCount, encoding);
    const auto point = [](const Bytes& bytes, std::size_t i) {
      const auto own = std::span(bytes).subspan(i * bytes.size() / kCount, bytes.size() / kCount);
      return Bytes(own.begin(), own.end());
    };
    for (std::size_t i = 0; i < kCount; ++i) {
      const Bytes own = point(all, i);
      const Bytes plain = point(native, i);
      Bytes written(own.size(), 0xa5);
      KERNSTAMP_ASSERT_OK(plan.add({plain}, written, encoding));
      EXPECT_EQ(written, own) << "point " << i;
      for (const bool check : {true, false}) {
        Bytes read(plain.size());
        const Points points = {.data = rig().place(own), .encoding = encoding, .check = check};
        KERNSTAMP_ASSERT_OK(plan.add(points, read, Encoding::native));
        EXPECT_EQ(read, plain) << "point " << i;
      }
    }
  });
}

TEST_P(Encodings, ServeABatchOfSums) {
  const Bytes scalars = h().encode({5, 7, 0, 0, 1, 1});
  for_each_encoding([&](const Plan& plan, Encoding encoding) {
    const Bytes points = h().reference().multiples(1, 1, 2, encoding);
    Bytes out(3 * plan.point_bytes(encoding));
    KERNSTAMP_ASSERT_OK(
        plan.run(*plan.load({points, encoding}),
                 {.scalars = scalars, .batch = 3, .out = out, .encoding = encoding}));
    Bytes expected;
    for (const std::uint64_t log : {19, 0, 3}) {
      for (const std::uint8_t byte : h().reference().multiple(log, encoding))
        expected.push_back(byte);
    }
    EXPECT_EQ(out, expected);
  });
}

// Flags lie in the first or the last byte. With any other value there, a point is either refused
// by name or written back unchanged, so no two strings mean the same finite point.
TEST_P(Encodings, AcceptOnlyWhatTheyWrite) {
  for_each_encoding([&](const Plan& plan, Encoding encoding) {
    for (const Number& log : {Number(0), random_log()}) {
      const Bytes valid = h().reference().multiple(log, encoding);
      for (const std::size_t at : {std::size_t{0}, valid.size() - 1}) {
        for (const int flip : {0x01, 0x20, 0x40, 0x60, 0x80, 0xa0, 0xc0, 0xe0}) {
          Bytes changed = valid;
          changed[at] ^= flip;
          Bytes out(valid.size());
          const Status status = plan.add({rig().place(changed), encoding}, out, encoding);
          const bool other_infinity =
              log == 0 && at == 0 && flip == 0x40 &&
              (encoding == Encoding::big_endian || encoding == Encoding::gnark);
          if (status.ok()) {
            EXPECT_EQ(out, other_infinity ? valid : changed) << "byte " << at << " ^ " << flip;
          } else {
            EXPECT_TRUE(is(status, Code::invalid_argument, "points: point 0 "));
          }
        }
      }
    }
  });
}

}  // namespace
}  // namespace kernstamp::msm::detail
