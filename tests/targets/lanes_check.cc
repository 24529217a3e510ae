// The operations that every target's vector header has, beside plain arithmetic on each lane. This
// is compiled once for each CPU target, with that header in front and that target's flags.
#include <cstdio>
#include <random>

#include "templates/simd/scalar.h"

namespace kernstamp::simd {
namespace {

int failures = 0;

void check(bool holds, int line) {
  if (!holds && ++failures < 10) std::printf("line %d does not hold\n", line);
}
#define CHECK(condition) check(condition, __LINE__)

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

}  // namespace
}  // namespace kernstamp::simd

int main() {
  using namespace kernstamp::simd;
  check_reals<float>();
  check_reals<double>();
  check_integers<std::uint32_t>();
  check_integers<std::uint64_t>();
  return failures == 0 ? 0 : 1;
}
