#pragma once

#include "kernstamp/detail/msm/call.h"
#include "templates/msm/encodings.h"
#include "templates/msm/group.h"
#include "templates/msm/invert.h"

namespace kernstamp::msm::detail {
namespace {

template <class F>
void add_to(Total& total, const Xyzz<F>& point) {
  auto sum = read_bytes<Xyzz<F>>(total.words);
  add_to(sum, point);
  __builtin_memcpy(total.words, &sum, sizeof sum);
}

template <class Curve>
class HostPoints {
  using F = typename Curve::Field;
  using Element = typename F::Element;

 public:
  static DecodeResult decode(const DecodeCall& call) {
    const Codec<Curve> codec(call.encoding);
    for (std::size_t i = 0; i < call.count; ++i) {
      Affine<F>& point = static_cast<Affine<F>*>(call.to)[i];
      const Flaw flaw = decode_one(codec, call, call.from + i * call.stride, point);
      if (flaw != Flaw::none) return {flaw, i};
    }
    return {Flaw::none, 0};
  }

  static void encode(const Total& total, Encoding encoding, std::uint8_t* to) {
    const auto sum = read_bytes<Xyzz<F>>(total.words);
    Codec<Curve>(encoding).encode(to_affine(sum, Inverter<F>::invert(sum.zzz)), to);
  }

  static void add_points(Total& total, const void* points, std::size_t count) {
    Xyzz<F> sum = {};
    for (std::size_t i = 0; i < count; ++i) add_to(sum, static_cast<const Affine<F>*>(points)[i]);
    add_to(total, sum);
  }

  static void add_total(Total& total, const Total& other) {
    add_to(total, read_bytes<Xyzz<F>>(other.words));
  }

  // The bucket at position j has the weight j + 1, so the sum of all counts once.
  static void add_bit_sums(Total& total, const void* sums, const Windows& windows) {
    Xyzz<F> sum = {};
    for (int window = windows.count - 1; window >= 0; --window) {
      const Xyzz<F>* own = static_cast<const Xyzz<F>*>(sums) + window * windows.bits;
      sum = doubled(sum);
      for (int bit = windows.bits - 2; bit >= 0; --bit) {
        sum = doubled(sum);
        add_to(sum, own[bit + 1]);
      }
      add_to(sum, own[0]);
    }
    add_to(total, sum);
  }

 private:
  static Flaw decode_one(const Codec<Curve>& codec, const DecodeCall& call,
                         const std::uint8_t* from, Affine<F>& point) {
    if (call.flag != kNoFlag && from[call.flag] != 0) {
      point = {};
      return Flaw::none;
    }
    const Flaw flaw = codec.decode(call, from, point);
    if (flaw != Flaw::none || !call.check) return flaw;
    return in_subgroup(point) ? Flaw::none : Flaw::outside_subgroup;
  }

  // The generator finds u, v and beta: u (x, y) + v (beta x, y) is infinity in the subgroup alone.
  static bool in_subgroup(const Affine<F>& point) {
    if (!Curve::kHasCofactor) return true;
    const Element u = Curve::test_u();
    const Element v = Curve::test_v();
    Affine<F> image = point;
    F::mul(image.x, image.x, Curve::test_beta());
    Xyzz<F> sum = {};
    for (int bit = 64 * kScalarLimbs - 1; bit >= 0; --bit) {
      if (!is_infinity(sum)) sum = doubled(sum);
      if (bit_of(u, bit)) add_to(sum, point);
      if (bit_of(v, bit)) add_to(sum, image);
    }
    return is_infinity(sum);
  }
};

template <class Curve, class Own = HostPoints<Curve>>
constexpr PointOps kPointOps = {Own::decode, Own::encode, Own::add_points, Own::add_total,
                                Own::add_bit_sums};

}  // namespace
}  // namespace kernstamp::msm::detail
