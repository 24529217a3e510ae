#include "testing/msm/reference.h"

#include <algorithm>

namespace kernstamp::msm::detail {
namespace {

using Wide = unsigned __int128;

Number without_low_words(const Number& x, int count) {
  return Number(std::span(x.w).subspan(count));
}

// BLS12-381 has the order z^4 - z^2 + 1.
bool is_order_of_bls12_381(const Number& r) {
  const Number z = 0xd201000000010000;
  return r == z * z * z * z - z * z + 1;
}

}  // namespace

Number::Number(std::span<const std::uint64_t> words) { std::ranges::copy(words, w); }

Number Number::power_of_two(int exponent) {
  Number out;
  out.w[exponent / 64] = std::uint64_t{1} << exponent % 64;
  return out;
}

int Number::words() const {
  int count = kWords;
  while (count > 0 && w[count - 1] == 0) --count;
  return count;
}

int Number::bits() const {
  int count = 64 * words();
  while (count > 0 && !bit(count - 1)) --count;
  return count;
}

void Number::append_to(Bytes& bytes, std::size_t size, bool big_endian) const {
  for (std::size_t i = 0; i < size; ++i) {
    const std::size_t at = big_endian ? size - 1 - i : i;
    bytes.push_back(static_cast<std::uint8_t>(w[at / 8] >> at % 8 * 8));
  }
}

bool Number::operator<(const Number& other) const {
  int i = kWords - 1;
  while (i > 0 && w[i] == other.w[i]) --i;
  return w[i] < other.w[i];
}

Number Number::operator+(const Number& other) const {
  Number out;
  Wide sum = 0;
  for (int i = 0; i < kWords; ++i, sum >>= 64) out.w[i] = sum += Wide{w[i]} + other.w[i];
  return out;
}

Number Number::operator-(const Number& other) const {
  Number out;
  Wide sum = 1;  // two's complement
  for (int i = 0; i < kWords; ++i, sum >>= 64) out.w[i] = sum += Wide{w[i]} + ~other.w[i];
  return out;
}

Number Number::operator*(const Number& other) const {
  Number out;
  const int rows = words();
  const int columns = other.words();
  for (int i = 0; i < rows; ++i) {
    Wide sum = 0;
    for (int j = 0; j < columns; ++j, sum >>= 64) {
      out.w[i + j] = sum += Wide{w[i]} * other.w[j] + out.w[i + j];
    }
    out.w[i + columns] = sum;
  }
  return out;
}

Modulus::Modulus(const Number& value) : value_(value), words_(value.words()) {
  Number rest = 1;  // long division of 2^(128 words)
  for (int bit = 0; bit < 128 * words_; ++bit) {
    rest = rest + rest;
    const bool fits = !(rest < value_);
    reciprocal_ = reciprocal_ + reciprocal_ + (fits ? 1 : 0);
    if (fits) rest = rest - value_;
  }
}

Number Modulus::reduce(const Number& x) const {
  Number rest =
      x - without_low_words(without_low_words(x, words_ - 1) * reciprocal_, words_ + 1) * value_;
  while (!(rest < value_)) rest = rest - value_;
  return rest;
}

Number Modulus::add(const Number& a, const Number& b) const {
  const Number sum = a + b;
  return sum < value_ ? sum : sum - value_;
}

Number Modulus::pow(const Number& base, const Number& exponent) const {
  Number result = 1;
  for (int bit = 64 * exponent.words() - 1; bit >= 0; --bit) {
    result = mul(result, result);
    if (exponent.bit(bit)) result = mul(result, base);
  }
  return result;
}

ReferenceCurve::ReferenceCurve(const Constants& constants)
    : p_(Number(constants.p)),
      r_(Number(constants.r)),
      generator_{Number(constants.x), Number(constants.y), 1},
      coordinate_bytes_(8 * static_cast<std::size_t>(constants.limbs)),
      radix_(p_.pow(2, 8 * coordinate_bytes_)) {}

ReferenceCurve::Point ReferenceCurve::twice(const Point& a) const {
  const auto two = [this](const Number& x) { return p_.add(x, x); };
  const Number xx = p_.mul(a.x, a.x);
  const Number slope = p_.add(two(xx), xx);
  const Number yy2 = two(p_.mul(a.y, a.y));
  const Number s = two(p_.mul(a.x, yy2));
  const Number x = p_.sub(p_.mul(slope, slope), two(s));
  return {x, p_.sub(p_.mul(slope, p_.sub(s, x)), two(p_.mul(yy2, yy2))), two(p_.mul(a.y, a.z))};
}

ReferenceCurve::Point ReferenceCurve::add(const Point& a, const Point& b) const {
  if (a.z == 0 || b.z == 0) return a.z == 0 ? b : a;
  const auto scaled = [this](const Point& point, const Number& z) {
    const Number zz = p_.mul(z, z);
    return Point{p_.mul(point.x, zz), p_.mul(point.y, p_.mul(zz, z)), {}};
  };
  const Point first = scaled(a, b.z);
  const Point second = scaled(b, a.z);
  if (first.x == second.x) return first.y == second.y ? twice(a) : Point{};
  const Number run = p_.sub(second.x, first.x);
  const Number rise = p_.sub(second.y, first.y);
  const Point over = scaled(first, run);
  const Number x = p_.sub(p_.mul(rise, rise), p_.mul(p_.mul(run, run), p_.add(first.x, second.x)));
  return {x, p_.sub(p_.mul(rise, p_.sub(over.x, x)), over.y), p_.mul(run, p_.mul(a.z, b.z))};
}

ReferenceCurve::Point ReferenceCurve::times_generator(const Number& log) const {
  Point sum;
  for (int bit = 64 * log.words() - 1; bit >= 0; --bit) {
    sum = twice(sum);
    if (log.bit(bit)) sum = add(sum, generator_);
  }
  return sum;
}

Bytes ReferenceCurve::multiples(const Number& start, const Number& step, std::size_t count,
                                Encoding encoding) const {
  // Points are made last to first, so that one inversion unwinds in the order of the output.
  const Point back = step == 0 ? Point{} : times_generator(r_.sub(0, step));
  Point point = times_generator(r_.add(start, r_.mul(step, count - 1)));
  std::vector<std::pair<Point, Number>> points;  // each with the product of the z before it
  Number product = 1;
  for (; points.size() < count; point = add(point, back)) {
    points.emplace_back(point, product);
    if (point.z != 0) product = p_.mul(product, point.z);
  }
  Number inverse = p_.pow(product, p_.value() - 2);
  Bytes bytes;
  for (; !points.empty(); points.pop_back()) {
    const auto& [own, before] = points.back();
    const Number z = own.z == 0 ? 0 : p_.mul(inverse, before);
    if (own.z != 0) inverse = p_.mul(inverse, own.z);
    const Number zz = p_.mul(z, z);
    append(bytes, p_.mul(own.x, zz), p_.mul(own.y, p_.mul(zz, z)), encoding);
  }
  return bytes;
}

void ReferenceCurve::append(Bytes& bytes, const Number& x, const Number& y,
                            Encoding encoding) const {
  const int bits = p_.value().bits();
  const bool infinity = y == 0;
  const bool larger = p_.value() < y + y;
  const auto flagged = [](const Number& value, std::uint64_t flags, std::size_t size) {
    return value + Number::power_of_two(8 * static_cast<int>(size) - 8) * flags;
  };
  const auto big = [&](std::size_t size, bool compressed, std::uint64_t flags) {
    flagged(x, flags, size).append_to(bytes, size, true);
    if (!compressed) y.append_to(bytes, size, true);
  };
  const auto zcash = [&](std::size_t size, bool compressed) {
    big(size, compressed,
        (compressed ? 0x80 : 0) | (infinity ? 0x40 : 0) | (compressed && larger ? 0x20 : 0));
  };

  if (encoding == Encoding::native) {
    for (const Number& each : {x, y})
      p_.mul(each, radix_).append_to(bytes, coordinate_bytes_, false);
  } else if (encoding == Encoding::big_endian) {
    big(coordinate_bytes_, false, 0);
  } else if (encoding == Encoding::compressed) {
    zcash(coordinate_bytes_, true);
  } else if (encoding == Encoding::gnark || encoding == Encoding::gnark_compressed) {
    const bool compressed = encoding == Encoding::gnark_compressed;
    const std::size_t size = 8 * static_cast<std::size_t>(p_.value().words());
    if (64 * p_.value().words() - bits >= 3) return zcash(size, compressed);
    big(size, compressed, !compressed ? 0 : infinity ? 0x40 : larger ? 0xc0 : 0x80);
  } else {
    const bool compressed = encoding == Encoding::arkworks_compressed;
    if (is_order_of_bls12_381(r_.value())) return zcash(coordinate_bytes_, compressed);
    if (!compressed) x.append_to(bytes, (bits + 7) / 8, false);
    const std::size_t size = (bits + 9) / 8;
    flagged(compressed ? x : y,
            infinity ? 0x40
            : larger ? 0x80
                     : 0,
            size)
        .append_to(bytes, size, false);
  }
}

}  // namespace kernstamp::msm::detail
