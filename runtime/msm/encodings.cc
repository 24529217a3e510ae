// Says which encodings a curve has, and why points do not fit one.
#include "msm/encodings.h"

#include <algorithm>
#include <array>

#include "kernstamp/detail/msm/layout.h"

namespace kernstamp::msm::detail {
namespace {

// Half of all x are on the curve, so a guess at a compressed encoding needs many points.
constexpr std::size_t kTriedPoints = 32;

// These are in the order of Encoding.
constexpr std::array kSuggestions = {
    "; the data looks like the encoding native",
    "; the data looks like the encoding big_endian",
    "; the data looks like the encoding compressed",
    "; the data looks like the encoding gnark",
    "; the data looks like the encoding gnark_compressed",
    "; the data looks like the encoding arkworks",
    "; the data looks like the encoding arkworks_compressed",
};
static_assert(kSuggestions.size() == static_cast<std::size_t>(kLastEncoding) + 1);

const char* why_absent(Encoding encoding) {
  if (encoding == Encoding::compressed) {
    return "this curve has no compressed form with three flags, which need three spare bits above "
           "p; arkworks_compressed needs none, and gnark_compressed two";
  }
  if (encoding == Encoding::gnark_compressed) {
    return "gnark does not compress this curve's points, since that needs two spare bits above p";
  }
  return "it is no Encoding";
}

}  // namespace

std::size_t Engine::point_bytes(Encoding encoding) const {
  if (encoding == Encoding::compressed && !curve().compressible) return 0;
  const Layout layout = layout_of(encoding, curve().p, curve().limbs);
  return layout.x_bytes + layout.y_bytes;
}

Status check_encoding(const Engine& engine, Encoding encoding) {
  if (engine.point_bytes(encoding) != 0) return {};
  return Status(Code::invalid_argument, why_absent(encoding)).about("encoding");
}

Status refuse_point(const DecodeResult& verdict) {
  const auto say = [&](const char* pattern) {
    return Status(Code::invalid_argument, pattern, verdict.point).about("points");
  };
  switch (verdict.flaw) {
    case Flaw::flags:
      return say("point {point} has flag bits that no point of this encoding has");
    case Flaw::infinity_flag:
      return say("point {point} has the flag bits of infinity, but its other bits are not all 0");
    case Flaw::sign_flag:
      return say("point {point} has flag bits that contradict the sign of its y");
    case Flaw::not_canonical:
      return say("point {point} has a coordinate that is not below the field's modulus");
    case Flaw::off_curve:
      return say("point {point} is not on the curve");
    case Flaw::outside_subgroup:
      return say("point {point} is on the curve, but not in its subgroup");
    case Flaw::none:
      break;
  }
  return {};
}

Status suggest_encoding(Status refusal, const Engine& engine, std::span<const std::uint8_t> data,
                        std::size_t suspect_bytes) {
  std::array<std::uint64_t, kTriedPoints * 2 * kMaxLimbs> decoded = {};
  for (std::size_t i = 0; i < kSuggestions.size(); ++i) {
    const auto encoding = static_cast<Encoding>(i);
    const std::size_t size = engine.point_bytes(encoding);
    if (size == 0 || data.size() % size != 0) continue;
    const std::size_t count = std::min(kTriedPoints, data.size() / size);
    if (count * size < suspect_bytes) continue;
    const DecodeCall call = {data.data(), size, count,          encoding,
                             kNoFlag,     true, decoded.data(), &engine.curve()};
    if (engine.entry.points->decode(call).flaw == Flaw::none) {
      return std::move(refusal).naming(kSuggestions[i]);
    }
  }
  return refusal;
}

}  // namespace kernstamp::msm::detail
