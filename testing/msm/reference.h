// This slow curve shares nothing with the kernels. It uses plain integers under Barrett's
// reduction, Jacobian coordinates, and double-and-add.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernstamp/detail/msm/call.h"

namespace kernstamp::msm::detail {

using Bytes = std::vector<std::uint8_t>;

// A number has room for Barrett's products.
struct Number {
  static constexpr int kWords = 2 * kMaxLimbs + 4;

  Number(std::uint64_t low = 0) : w{low} {}
  explicit Number(std::span<const std::uint64_t> words);
  static Number power_of_two(int exponent);

  [[nodiscard]] bool bit(int position) const {
    return (w[position / 64] >> position % 64 & 1) != 0;
  }
  [[nodiscard]] int words() const;
  [[nodiscard]] int bits() const;
  void append_to(Bytes& bytes, std::size_t size, bool big_endian) const;

  bool operator==(const Number&) const = default;
  bool operator<(const Number& other) const;
  Number operator+(const Number& other) const;
  Number operator-(const Number& other) const;
  Number operator*(const Number& other) const;

  std::uint64_t w[kWords] = {};
};

class Modulus {
 public:
  explicit Modulus(const Number& value);

  [[nodiscard]] const Number& value() const { return value_; }
  // x may have up to twice the modulus's words.
  [[nodiscard]] Number reduce(const Number& x) const;
  [[nodiscard]] Number add(const Number& a, const Number& b) const;
  [[nodiscard]] Number sub(const Number& a, const Number& b) const { return add(a, value_ - b); }
  [[nodiscard]] Number mul(const Number& a, const Number& b) const { return reduce(a * b); }
  [[nodiscard]] Number pow(const Number& base, const Number& exponent) const;

 private:
  Number value_;
  int words_;
  Number reciprocal_;
};

class ReferenceCurve {
 public:
  explicit ReferenceCurve(const Constants& constants);

  [[nodiscard]] const Modulus& order() const { return r_; }

  // Returns (start + i step) G for each i below `count`, packed.
  [[nodiscard]] Bytes multiples(const Number& start, const Number& step, std::size_t count,
                                Encoding encoding = Encoding::big_endian) const;
  [[nodiscard]] Bytes multiple(const Number& log, Encoding encoding = Encoding::big_endian) const {
    return multiples(log, 0, 1, encoding);
  }

 private:
  struct Point {
    Number x, y, z;  // z is 0 for infinity
  };

  [[nodiscard]] Point add(const Point& a, const Point& b) const;
  [[nodiscard]] Point twice(const Point& a) const;
  [[nodiscard]] Point times_generator(const Number& log) const;
  void append(Bytes& bytes, const Number& x, const Number& y, Encoding encoding) const;

  Modulus p_;
  Modulus r_;
  Point generator_;
  std::size_t coordinate_bytes_;
  Number radix_;
};

}  // namespace kernstamp::msm::detail
