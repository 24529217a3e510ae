// The operations that only a vector target has. `F` is its lanes of floats, and `U` of integers.
#pragma once

#include <cmath>

#include "lanes_check.h"
#include "templates/simd/codes.h"

namespace kernstamp::simd {
namespace {

// This does without the CPU's conversions, since they are what is checked.
inline float half_value(unsigned bits) {
  const unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
  const auto scaled = static_cast<float>(exponent == 0 ? 2 * fraction : fraction + 1024);
  const float finite = scaled * static_cast<float>(1U << exponent) * 0x1p-25F;
  const float magnitude = exponent < 31 ? finite : fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

// `load` takes an address and perhaps a count. Lane i must get `meaning` of element i.
template <class L, class Element, class Load, class Meaning>
void check_load(Load load, Meaning meaning) {
  GuardedPage page;
  Element elements[L::kWidth];
  auto* bytes = reinterpret_cast<std::uint8_t*>(elements);
  constexpr std::size_t kBytes = sizeof elements;
  for (std::size_t i = 0; i < kBytes; ++i) bytes[i] = 0x81 + 3 * i;
  const auto compare = [&](typename L::V got, int count) {
    for (int i = 0; i < L::kWidth; ++i) {
      CHECK(same<double>(L::lane(got, i), i < count ? meaning(elements[i]) : 0));
    }
  };
  page.at_each_end(elements, sizeof elements, [&](auto* at) { compare(load(at), L::kWidth); });
  for (int count = 1; count < L::kWidth; ++count) {
    page.at_each_end(elements, count * sizeof(Element),
                     [&](auto* at) { compare(load(at, count), count); });
  }
}

template <class F, class U>
void check_loads_and_stores() {
  const auto itself = [](auto element) { return element; };
  check_load<U, std::uint8_t>([](auto... at) { return U::load_u8(at...); }, itself);
  check_load<U, std::uint16_t>([](auto... at) { return U::load_u16(at...); }, itself);
  check_load<F, std::uint16_t>([](auto... at) { return F::load_f16(at...); }, half_value);
  check_load<F, float>([](auto... at) { return F::load(at...); }, itself);

  GuardedPage page;
  const float zeros[F::kWidth] = {};
  const auto words = U::generate([](int i) { return 65535U - 4099U * i; });
  const auto floats = F::convert(words);
  for (int count = 1; count < F::kWidth; ++count) {
    page.at_each_end(zeros, count * sizeof(float), [&](std::uint8_t* at) {
      F::store(reinterpret_cast<float*>(at), floats, count);
      for (int i = 0; i < count; ++i) CHECK(read<float>(at + 4 * i) == 65535.0 - 4099 * i);
    });
  }
  page.at_each_end(zeros, 2 * F::kWidth, [&](std::uint8_t* at) {
    U::store_u16(at, words);
    for (int i = 0; i < F::kWidth; ++i) CHECK(read<std::uint16_t>(at + 2 * i) == 65535 - 4099 * i);
    F::store_f16(at, F::splat(-2));
    for (int i = 0; i < F::kWidth; ++i) CHECK(read<std::uint16_t>(at + 2 * i) == 0xC000);
  });
  const std::uint16_t pair[] = {0x3E00, 0xC100};
  page.at_each_end(pair, sizeof pair, [&](std::uint8_t* at) {
    const auto both = F::splat_f16_pair(at);
    for (int i = 0; i < F::kWidth; ++i) CHECK(F::lane(both, i) == (i % 2 == 0 ? 1.5F : -2.5F));
  });
}

// Every half is loaded and stored, as are the floats at and beside the tie above it.
template <class F>
void check_halves() {
  // Bochs 2.7 rounds every such tie away from zero.
  const bool in_bochs = std::getenv("KERNSTAMP_IN_BOCHS") != nullptr;
  for (unsigned first = 0; first < 65536; first += F::kWidth) {
    std::uint16_t halves[F::kWidth], stored[4][F::kWidth];
    float values[4][F::kWidth];
    for (int i = 0; i < F::kWidth; ++i) {
      const unsigned bits = halves[i] = first + i;
      const float value = half_value(bits), next = half_value((bits + 1) & 65535);
      const float tie = (value + (std::isinf(next) ? std::copysign(65536.0F, next) : next)) / 2;
      values[0][i] = value;
      for (int k = 1; k < 4; ++k) write(&values[k][i], read<std::uint32_t>(&tie) + k - 2);
    }
    const auto loaded = F::load_f16(reinterpret_cast<const std::uint8_t*>(halves));
    for (int k = 0; k < 4; ++k) F::store_f16(stored[k], F::load(values[k]));
    for (int i = 0; i < F::kWidth; ++i) {
      const unsigned bits = halves[i];
      CHECK(same(F::lane(loaded, i), values[0][i]));
      CHECK(same(half_value(stored[0][i]), values[0][i]));
      if (!std::isfinite(values[0][i])) continue;
      CHECK(stored[1][i] == bits && stored[3][i] == bits + 1);
      CHECK(stored[2][i] == bits + bits % 2 || (in_bochs && stored[2][i] == bits + 1));
    }
  }
}

template <class F>
void check_shuffles() {
  auto a = F::generate([](int i) { return static_cast<float>(2 * i); });
  auto b = a + 1;
  const auto even = F::even_lanes(a), odd = F::odd_lanes(a), hidden = F::opaque(a);
  F::zip(a, b);
  for (int i = 0; i < F::kWidth; ++i) {
    CHECK(F::lane(even, i) == 2.0 * (i & ~1));
    CHECK(F::lane(odd, i) == 2.0 * (i | 1));
    CHECK(F::lane(hidden, i) == 2.0 * i);
    CHECK(F::lane(a, i) == 1.0 * i);
    CHECK(F::lane(b, i) == 1.0 * i + F::kWidth);
  }
}

template <class F>
void check_max_or_nan() {
  const float values[] = {NAN, -INFINITY, -1, -0.0F, 0, 2, INFINITY};
  for (int first = 0; first < 49; ++first) {
    const auto a = F::generate([&](int i) { return values[(first + i) % 7]; });
    const auto b = F::generate([&](int i) { return values[(first + i) / 7 % 7]; });
    for (int i = 0; i < F::kWidth; ++i) {
      const float p = F::lane(a, i), q = F::lane(b, i);
      CHECK(same(F::lane(F::max_or_nan(a, b), i), p > q || std::isnan(p) ? p : q));
    }
  }
}

// kBits is the most that `convert_low` takes, or 0 where there is none.
template <class F, class U, int kBits>
void check_conversions() {
  for (std::uint32_t first = 0; first < 64; ++first) {
    const auto words = U::generate([&](int i) { return (first + i) * 0x9E3779B1U; });
    for (int i = 0; i < F::kWidth; ++i) {
      const std::uint32_t word = U::lane(words, i);
      CHECK(F::lane(F::convert(words >> 1), i) == static_cast<float>(word >> 1));
      if constexpr (kBits > 0) {
        CHECK(F::lane(F::template convert_low<kBits>(words), i) == 1.0 * (word % (1 << kBits)));
      }
    }
  }
  if constexpr (kBits > 1) check_conversions<F, U, kBits - 1>();
}

// `load` takes an address and a count of at most `most`. `meaning` gives float i of the run.
template <class F, class Load, class Meaning>
void check_run(int most, Load load, Meaning meaning) {
  GuardedPage page;
  for (int turn = 0; turn < 16 + most; ++turn) {
    const int count = turn < 16 ? most : turn - 15;
    std::uint8_t bytes[32] = {};
    for (int i = 0; i < count; ++i) bytes[i] = (16 * turn + i) * 37;
    page.at_each_end(bytes, count, [&](const std::uint8_t* at) {
      const typename F::Run run = load(at, count);
      for (int i = 0; i < 32; ++i) {
        const float got = F::lane(run.of[i / F::kWidth], i % F::kWidth), wanted = meaning(bytes, i);
        CHECK(same(got, wanted) || (std::isnan(got) && std::isnan(wanted)));
      }
    });
  }
}

struct ShortValues {
  static constexpr float kValues[] = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 0.5F};
};
struct LongValues {
  static constexpr float kValues[] = {0.1F, 1.1F, 2.1F, 3.1F, 4.1F, 5.1F, 6.1F, 7.1F,
                                      0.3F, 1.3F, 2.3F, 3.3F, 4.3F, 5.3F, 6.3F, -7.3F};
};

template <class F, class Table>
void check_look_up() {
  check_run<F>(
      16, [](auto... at) { return look_up_nibbles<Table, F>(at...); },
      [](auto* bytes, int i) {
        return Table::kValues[i < 16 ? bytes[i] % 16 : bytes[i - 16] / 16];
      });
}

template <class F>
void check_vbmi() {
#ifdef __AVX512F__
  if (!__builtin_cpu_supports("avx512vbmi")) return;
  std::uint8_t bytes[256];
  for (int i = 0; i < 256; ++i) bytes[i] = i * 37;
  for (int i = 0; i < 256; ++i) {
    const float got = F::lane(F::look_up_e4m3(bytes + i / 64 * 64).of[i % 64 / 16], i % 16);
    const float wanted = F::lane(F::load_e4m3(bytes + i, 1).of[0], 0);
    CHECK(same(got, wanted) || (std::isnan(got) && std::isnan(wanted)));
  }
#endif
}

template <class F, class U>
void check_codes() {
  check_vbmi<F>();
  check_load<F, std::int8_t>([](auto... at) { return load_i8<F, U>(at...); },
                             [](auto element) { return element; });
  check_run<F>(
      32, [](auto... at) { return load_e5m2<F>(at...); },
      [](auto* bytes, int i) { return half_value(bytes[i] << 8); });
  check_run<F>(
      32, [](auto... at) { return load_e4m3<F>(at...); },
      [](auto* bytes, int i) {
        return bytes[i] % 128 == 127 ? NAN : half_value(bytes[i] / 128 << 15 | bytes[i] % 128 << 7);
      });
  check_look_up<F, ShortValues>();
  check_look_up<F, LongValues>();
  const std::uint16_t half = 0xC248;
  GuardedPage().at_each_end(&half, sizeof half, [&](const std::uint8_t* at) {
    for (int i = 0; i < F::kWidth; ++i) CHECK(F::lane(splat_f16<F>(at), i) == half_value(half));
  });
}

template <class F, class U, int kPermuteBits>
void check_vectors() {
  if constexpr (F::kWidth > 1) {
    check_loads_and_stores<F, U>();
    check_halves<F>();
    check_shuffles<F>();
    check_max_or_nan<F>();
    check_codes<F, U>();
    check_conversions<F, U, kPermuteBits>();
  }
}

}  // namespace
}  // namespace kernstamp::simd
