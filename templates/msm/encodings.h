// Converts one affine point to and from the bytes that a Layout describes.
#pragma once

#include "kernstamp/detail/msm/call.h"
#include "kernstamp/detail/msm/layout.h"
#include "templates/msm/group.h"

namespace kernstamp::msm::detail {
namespace {

template <class T>
T read_bytes(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class Curve>
class Codec {
  using F = typename Curve::Field;
  using Element = typename F::Element;

 public:
  explicit Codec(Encoding encoding)
      : layout_(layout_of(encoding, F::modulus().w, F::kLimbs)),
        montgomery_(encoding == Encoding::native),
        flag_byte_(layout_.big_endian ? 0 : layout_.x_bytes + layout_.y_bytes - 1) {}

  // This checks all but the subgroup.
  Flaw decode(const DecodeCall& call, const std::uint8_t* from, Affine<F>& point) const {
    if (montgomery_ && !call.check) {
      point = read_bytes<Affine<F>>(from);
      return Flaw::none;
    }
    const Flags& known = layout_.flags;
    const std::uint8_t flags = from[flag_byte_] & known.mask;
    const bool compressed = layout_.y_bytes == 0;
    // A compressed point is always checked, since without the checks there is no y.
    const bool check = call.check || compressed;
    const bool flags_in_x = layout_.big_endian || compressed;
    read(point.x, from, layout_.x_bytes, flags_in_x ? flags : 0);
    read(point.y, from + layout_.x_bytes, layout_.y_bytes, flags_in_x ? 0 : flags);

    if (flags != known.smaller && flags != known.larger) {
      if (!check) {
        point = {};
        return Flaw::none;
      }
      if (flags == known.infinity) return is_infinity(point) ? Flaw::none : Flaw::infinity_flag;
      // Where finite points have no flags, these bits are those of a large coordinate.
      return known.larger == 0 ? Flaw::not_canonical : Flaw::flags;
    }
    if (check && !(less(point.x, F::modulus()) && less(point.y, F::modulus()))) {
      return Flaw::not_canonical;
    }
    const bool fits_flags = flags == flags_for(point.y);
    if (!montgomery_) {
      F::mul(point.x, F::radix(), point.x);
      F::mul(point.y, F::radix(), point.y);
    }
    if (!check || (layout_.zeros != Zeros::refused && is_infinity(point))) return Flaw::none;

    const Element square = right_side(point.x);
    if (compressed) {
      point.y = square_root(square, *call.curve);
      if (flags != flags_for(plain(point.y))) negate<F>(point.y, point.y);
    }
    if (!equal(square, squared(point.y))) return Flaw::off_curve;
    return compressed || fits_flags ? Flaw::none : Flaw::sign_flag;
  }

  void encode(Affine<F> point, std::uint8_t* to) const {
    if (!montgomery_) point = {plain(point.x), plain(point.y)};
    write(point.x, to, layout_.x_bytes);
    write(point.y, to + layout_.x_bytes, layout_.y_bytes);
    if (!is_infinity(point)) {
      to[flag_byte_] |= flags_for(point.y);
    } else if (layout_.zeros != Zeros::read_and_written) {
      to[flag_byte_] |= layout_.flags.infinity;
    }
  }

 private:
  static constexpr int kBytes = sizeof(Element);

  // Reads the number in `size` bytes, without the `flags` in its highest byte.
  void read(Element& a, const std::uint8_t* from, int size, std::uint8_t flags) const {
    if (size == kBytes) {
      for (int i = 0; i < F::kLimbs; ++i) {
        const auto word = read_bytes<std::uint64_t>(from + sizeof a.w[i] * position(i, F::kLimbs));
        a.w[i] = layout_.big_endian ? reverse_bytes(word) : word;
      }
      a.w[F::kLimbs - 1] ^= at_byte(flags, kBytes - 1);
      return;
    }
    // A byte past the element's own holds nothing but flags.
    a = {};
    for (int i = 0; i < size && i < kBytes; ++i) {
      a.w[i / 8] |= at_byte(from[position(i, size)] ^ (i == size - 1 ? flags : 0), i);
    }
  }

  void write(const Element& a, std::uint8_t* to, int size) const {
    for (int i = 0; i < size; ++i) {
      to[position(i, size)] = i < kBytes ? static_cast<std::uint8_t>(a.w[i / 8] >> i % 8 * 8) : 0;
    }
  }

  // Says where a number's byte or word is stored. The lowest is digit 0.
  [[nodiscard]] int position(int digit, int digits) const {
    return layout_.big_endian ? digits - 1 - digit : digit;
  }

  [[nodiscard]] std::uint8_t flags_for(const Element& plain_y) const {
    const Flags& known = layout_.flags;
    return known.larger != known.smaller && less(F::half(), plain_y) ? known.larger : known.smaller;
  }

  static std::uint64_t at_byte(std::uint64_t value, int byte) { return value << byte % 8 * 8; }

  static Element plain(Element a) {
    F::mul(a, a, Element{{1}});
    return a;
  }

  static Element squared(Element a) {
    F::sqr(a, a);
    return a;
  }

  static Element right_side(const Element& x) {
    Element out = squared(x);
    F::mul(out, out, x);
    F::add(out, out, Curve::b());
    return out;
  }

  // The result means nothing unless `a` is a square.
  static Element square_root(const Element& a, const Constants& curve) {
    if constexpr (F::modulus().w[0] % 4 == 3) {
      return power<F>(a, Curve::root_exponent());
    } else {
      return tonelli_shanks(a, read_bytes<Element>(curve.root_of_unity));
    }
  }

  // With p - 1 = q 2^s for an odd q, `unity` has order 2^s. Each round keeps root^2 = a rest, and
  // halves a bound on the order of `rest`.
  static Element tonelli_shanks(const Element& a, Element unity) {
    int s = 1;
    while (!bit_of(F::modulus(), s)) ++s;
    Element half_q = {};
    for (int bit = s + 1; bit < 8 * kBytes; ++bit) {
      const int to = bit - s - 1;
      half_q.w[to / 64] |= std::uint64_t{bit_of(F::modulus(), bit)} << to % 64;
    }
    Element rest = power<F>(a, half_q);
    Element root;
    F::mul(root, rest, a);
    F::mul(rest, rest, root);
    F::mul(unity, F::radix(), unity);
    for (; s > 1; --s) {
      Element sign = rest;
      for (int i = 2; i < s; ++i) sign = squared(sign);
      const bool is_one = equal(sign, F::one());
      if (!is_one) F::mul(root, root, unity);
      unity = squared(unity);
      if (!is_one) F::mul(rest, rest, unity);
    }
    return root;
  }

  Layout layout_;
  bool montgomery_;
  int flag_byte_;
};

}  // namespace
}  // namespace kernstamp::msm::detail
