#pragma once

#include "kernstamp/detail/msm/call.h"
#include "templates/msm/group.h"
#include "templates/msm/invert.h"

namespace kernstamp::msm::detail {
namespace {

template <class T>
T read_bytes(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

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
    for (std::size_t i = 0; i < call.count; ++i) {
      Affine<F>& point = static_cast<Affine<F>*>(call.to)[i];
      const Flaw flaw = decode_one(call, call.from + i * call.stride, point);
      if (flaw != Flaw::none) return {flaw, i};
    }
    return {Flaw::none, 0};
  }

  static void encode(const Total& total, Encoding encoding, std::uint8_t* to) {
    const auto sum = read_bytes<Xyzz<F>>(total.words);
    Affine<F> point = to_affine(sum, Inverter<F>::invert(sum.zzz));
    if (encoding != Encoding::native) point = {plain(point.x), plain(point.y)};
    if (encoding == Encoding::compressed) {
      point.x.w[kTop] |= kCompressed | (is_infinity(sum) ? kInfinity : 0) |
                         (less(F::half(), point.y) ? kLarger : 0);
    }
    if (encoding != Encoding::native) point = {reversed(point.x), reversed(point.y)};
    __builtin_memcpy(to, &point, encoding == Encoding::compressed ? sizeof point.x : sizeof point);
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
  static constexpr int kTop = F::kLimbs - 1;
  static constexpr std::uint64_t kCompressed = std::uint64_t{1} << 63;
  static constexpr std::uint64_t kInfinity = kCompressed >> 1;
  static constexpr std::uint64_t kLarger = kCompressed >> 2;

  static Element plain(Element a) {
    F::mul(a, a, Element{{1}});
    return a;
  }

  static Element right_side(const Element& x) {
    Element out;
    F::sqr(out, x);
    F::mul(out, out, x);
    F::add(out, out, Curve::b());
    return out;
  }

  static bool is_square_of(const Element& square, Element root) {
    F::sqr(root, root);
    return equal(square, root);
  }

  static Flaw decode_one(const DecodeCall& call, const std::uint8_t* from, Affine<F>& point) {
    if (call.flag != kNoFlag && from[call.flag] != 0) {
      point = {};
      return Flaw::none;
    }
    const Flaw flaw = call.encoding == Encoding::compressed
                          ? decompress(reversed(read_bytes<Element>(from)), point)
                          : read_both(call, from, point);
    if (flaw != Flaw::none || !call.check) return flaw;
    return in_subgroup(point) ? Flaw::none : Flaw::outside_subgroup;
  }

  static Flaw read_both(const DecodeCall& call, const std::uint8_t* from, Affine<F>& point) {
    point = read_bytes<Affine<F>>(from);
    const bool native = call.encoding == Encoding::native;
    if (!native) point = {reversed(point.x), reversed(point.y)};
    if (call.check && !(less(point.x, F::modulus()) && less(point.y, F::modulus()))) {
      return Flaw::not_canonical;
    }
    if (!native) {
      F::mul(point.x, F::radix(), point.x);
      F::mul(point.y, F::radix(), point.y);
    }
    if (!call.check || is_infinity(point)) return Flaw::none;
    return is_square_of(right_side(point.x), point.y) ? Flaw::none : Flaw::off_curve;
  }

  // These checks are never skipped: without them there is no y.
  static Flaw decompress(Element x, Affine<F>& point) {
    const std::uint64_t flags = x.w[kTop] & (kCompressed | kInfinity | kLarger);
    x.w[kTop] ^= flags;
    point = {};
    if ((flags & kCompressed) == 0) return Flaw::flags;
    if ((flags & kInfinity) != 0) {
      return (flags & kLarger) == 0 && is_zero(x) ? Flaw::none : Flaw::flags;
    }
    if (!less(x, F::modulus())) return Flaw::not_canonical;
    F::mul(point.x, F::radix(), x);
    const Element square = right_side(point.x);
    point.y = power<F>(square, Curve::root_exponent());
    if (!is_square_of(square, point.y)) return Flaw::off_curve;
    if (less(F::half(), plain(point.y)) != ((flags & kLarger) != 0)) negate<F>(point.y, point.y);
    return Flaw::none;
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
