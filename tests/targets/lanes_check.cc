// The operations of a target's vector header, beside plain arithmetic on each lane. This is
// compiled once for each CPU target, with that header in front, that target's flags, and its
// record's fields.
#include "lanes_check.h"

#include <random>
#include <utility>

#include "templates/simd/scalar.h"
#include "vector_checks.h"

#ifndef VECTOR_BYTES
#define VECTOR_BYTES 0
#define PERMUTE_BITS 0
#endif

namespace kernstamp::simd {
namespace {

// The numbers are small and whole, so that a product is exact whether or not it is fused.
template <class T>
void check_reals() {
  using L = Lanes<T>;
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    T a[L::kWidth + 1], b[L::kWidth];
    for (T& value : a) value = static_cast<T>(random() % 9) - 4;
    for (T& value : b) value = static_cast<T>(random() % 9) - 4;
    const auto x = L::load(a + 1), y = L::generate([&](int i) { return b[i]; }), one = L::splat(1);
    for (int i = 0; i < L::kWidth; ++i) {
      const T p = a[i + 1], q = b[i];
      CHECK(L::lane(L::add_product(one, x, y), i) == 1 + p * q);
      CHECK(L::lane(L::sub_product(one, x, y), i) == 1 - p * q);
      CHECK(L::lane(L::sqrt(x * x), i) == L::lane(L::abs(x), i));
      CHECK(L::lane(L::abs(x), i) == (p < 0 ? -p : p));
      CHECK(L::lane(L::max(x, y), i) == (p > q ? p : q));
      CHECK(L::lane(L::max(L::splat(NAN), y), i) == q);
      CHECK(L::lane(L::select(L::greater(x, y), one, y), i) == (p > q ? 1 : q));
      CHECK((L::lanes_in(L::both(L::equal(x, y), L::greater(x, one))) >> i & 1) ==
            (p == q && p > 1));
      CHECK(__builtin_signbit(L::lane(L::splat(-T(0)), i)));
    }
  }
}

template <class T>
void check_special_values() {
  using L = Lanes<T>;
  const T values[] = {NAN, -INFINITY, -1, -T(0), 0, 2, INFINITY};
  for (int first = 0; first < 49; ++first) {
    const auto x = L::generate([&](int i) { return values[(first + i) % 7]; });
    const auto y = L::generate([&](int i) { return values[(first + i) / 7 % 7]; });
    unsigned greater = 0, equal = 0;
    for (int i = 0; i < L::kWidth; ++i) {
      const T p = L::lane(x, i), q = L::lane(y, i);
      CHECK(same(L::lane(L::max(x, y), i), p > q ? p : q));
      CHECK(same(L::lane(L::abs(x), i), std::fabs(p)));
      CHECK(same(L::lane(L::sqrt(x), i), std::sqrt(p)));
      greater |= unsigned{p > q} << i;
      equal |= unsigned{p == q} << i;
    }
    CHECK(L::lanes_in(L::greater(x, y)) == greater);
    CHECK(L::lanes_in(L::equal(x, y)) == equal);
  }
}

template <class T, int kLane = 0>
void check_with_lane() {
  using L = Lanes<T>;
  const auto x = L::generate([](int i) { return static_cast<T>(i + 1); });
  const auto mixed = L::template with_lane<kLane>(x, -x);
  for (int i = 0; i < L::kWidth; ++i) CHECK(L::lane(mixed, i) == (i == kLane ? -i - 1 : i + 1));
  if constexpr (kLane + 1 < L::kWidth) check_with_lane<T, kLane + 1>();
}

// The lanes lie out of order and unaligned, with a gap after each chunk.
template <class T>
void check_chunks() {
  using L = Lanes<T>;
  constexpr int kStride = L::kChunk + 1, kSize = L::kWidth * kStride, kStep = 3;
  std::int64_t lanes[L::kWidth];
  for (int i = 0; i < L::kWidth; ++i) lanes[i] = 3 * i % L::kWidth * kStride;
  T from[kSize], to[kSize] = {};
  for (int i = 0; i < kSize; ++i) from[i] = static_cast<T>(i + 1);
  typename L::V vectors[L::kChunk * kStep] = {};
  L::load_chunk(from, lanes, vectors, kStep);
  L::store_chunk(to, lanes, vectors, kStep);
  for (int i = 0; i < L::kWidth; ++i) {
    CHECK(L::lane(L::gather(from + 1, lanes), i) == from[lanes[i] + 1]);
    for (int k = 0; k < L::kChunk * kStep; ++k) {
      CHECK(L::lane(vectors[k], i) == (k % kStep == 0 ? from[lanes[i] + k / kStep] : 0));
    }
  }
  for (int i = 0; i < kSize; ++i) CHECK(to[i] == (i % kStride < L::kChunk ? from[i] : 0));
}

template <class T>
void check_whole_vectors() {
  using L = Lanes<T>;
  static_assert(L::kWidth == (VECTOR_BYTES == 0 ? 1 : VECTOR_BYTES / sizeof(T)));
  const auto x = L::generate([](int i) { return static_cast<T>(i) + 1; });
  GuardedPage().at_each_end(&x, sizeof x, [](std::uint8_t* at) {
    L::store(at, L::load(at) * 2);
    L::stream(at, L::load(at) + 1);
    L::fence();
    for (int i = 0; i < L::kWidth; ++i)
      CHECK(read<T>(at + i * sizeof(T)) == 2 * static_cast<T>(i) + 3);
  });
}

template <class T>
void check_integers() {
  using L = Lanes<T>;
  std::mt19937_64 random(1);
  T a[L::kWidth];
  alignas(64) T stored[2][L::kWidth];
  for (T& value : a) value = static_cast<T>(random());
  const auto x = L::load(a);
  L::store(stored[0], (x * x + L::splat(~T{0})) >> 3 ^ x << 5);
  L::stream(stored[1], x);
  L::fence();
  for (int i = 0; i < L::kWidth; ++i) {
    CHECK(stored[0][i] == ((a[i] * a[i] - 1) >> 3 ^ a[i] << 5));
    CHECK(stored[1][i] == a[i]);
  }
}

template <class T, int... kLanes>
void check_shuffle_sum_and_min(std::integer_sequence<int, kLanes...> /*lanes*/) {
  using L = Lanes<T>;
  constexpr int kWidth = L::kWidth;
  const auto x = L::generate([](int i) { return static_cast<T>(i); }), y = x + L::splat(kWidth);
  const auto mixed = L::template shuffle<(3 * kLanes + 1) % (2 * kWidth)...>(x, y);
  for (int i = 0; i < kWidth; ++i) {
    CHECK(L::lane(mixed, i) == static_cast<T>((3 * i + 1) % (2 * kWidth)));
    CHECK(L::lane(L::min(x, L::splat(1)), i) == (i == 0 ? 0 : 1));
    CHECK(L::lane(L::max(x, L::splat(1)), i) == static_cast<T>(i == 0 ? 1 : i));
  }
  CHECK(2 * L::sum(y) == kWidth * (3 * kWidth - 1));
}

void check_unsigned_words() {
  using L = Lanes<std::uint32_t>;
  std::mt19937 random(2);
  for (int trial = 0; trial < 100; ++trial) {
    const auto draw = [&](int /*lane*/) {
      return trial == 0 ? UINT32_MAX : static_cast<std::uint32_t>(random());
    };
    const auto x = L::generate(draw), y = L::generate(draw);
    for (int i = 0; i < L::kWidth; ++i) {
      const std::uint64_t p = L::lane(x, i), q = L::lane(y, i);
      CHECK(L::lane(L::multiply_high(x, y), i) == p * q >> 32);
      CHECK(L::lane(L::min(x, y), i) == (p < q ? p : q));
    }
  }
}

template <class Real, class Integer>
void check_types() {
  check_shuffle_sum_and_min<Real>(std::make_integer_sequence<int, Lanes<Real>::kWidth>());
  check_shuffle_sum_and_min<Integer>(std::make_integer_sequence<int, Lanes<Integer>::kWidth>());
  check_reals<Real>();
  check_special_values<Real>();
  check_with_lane<Real>();
  check_chunks<Real>();
  check_whole_vectors<Real>();
  check_whole_vectors<Integer>();
  check_integers<Integer>();
}

}  // namespace
}  // namespace kernstamp::simd

int main() {
  using namespace kernstamp::simd;
  check_types<float, std::uint32_t>();
  check_types<double, std::uint64_t>();
  check_unsigned_words();
  check_vectors<Lanes<float>, Lanes<std::uint32_t>, PERMUTE_BITS>();
  std::printf("%ld of %ld checks failed\n", failures, checks);
  return failures == 0 ? 0 : 1;
}
