#include <algorithm>

#include "ntt/family.h"

using std::uint64_t;

static uint64_t power(uint64_t base, uint64_t exponent, uint64_t prime) {
  if (exponent == 0) return 1;
  return power(base * base % prime, exponent / 2, prime) * (exponent % 2 != 0 ? base : 1) % prime;
}

// The root is w = z^((prime - 1) / n), where z is the least number that is not a square.
kernstamp::Status NttFamily::setup(const Problem& problem, State& state) {
  const auto [prime, n] = problem;
  const auto refuse = [](const char* axis, const char* why, uint64_t value) {
    return kernstamp::Status(kernstamp::Code::invalid_argument, why, value).about(axis);
  };
  bool is_prime = prime < 1U << 31;
  for (uint64_t d = 2; is_prime && d * d <= prime; ++d) is_prime = prime % d != 0;
  if (!is_prime) return refuse("prime", "{value} is no prime below 2^31", prime);
  if (n > 4096 || (n & (n - 1)) != 0) return refuse("n", "{value} is not 2^4 to 2^12", n);
  if (prime % n != 1) return refuse("prime", "it is not 1 modulo n = {n}", n);

  uint64_t z = 2;
  while (power(z, prime / 2, prime) == 1) ++z;
  const uint64_t w = power(z, prime / n, prime);
  for (uint64_t i = 0; i < n; ++i)
    state.roots.push_back(power(w, i < n / 2 ? i : n / 2 * 3 - i, prime));
  state.roots.push_back(prime - prime / n);
  for (const uint64_t root : state.roots) state.quotients.push_back((root << 32) / prime);
  return {};
}

// A row with a fault is left as it was.
static void transform(const NttCall& call, const std::uint32_t* roots, uint64_t scale) {
  const uint64_t n = call.n, prime = call.prime;
  for (std::uint32_t* row = call.data; row != call.data + call.batch * n; row += n) {
    const auto* bad = std::find_if(row, row + n, [&](uint64_t x) { return x >= prime; });
    if (bad != row + n) call.faults.unreduced(bad - call.data, *bad);
    for (uint64_t stride = 1; bad == row + n && stride < n; stride *= 2) {
      uint64_t x[4096];
      std::copy_n(row, n, x);
      const uint64_t last = stride == n / 2 ? scale : 1;
      for (uint64_t i = 0; i < n / 2; ++i) {
        const uint64_t a = x[i], b = x[i + n / 2], block = i / stride * stride;
        row[block + i] = (a + b) * last % prime;
        row[block + i + stride] = (a + prime - b) * roots[block] % prime * last % prime;
      }
    }
  }
}

void NttFamily::forward(const Call& call) { transform(call, call.roots, 1); }
void NttFamily::inverse(const Call& call) {
  transform(call, call.roots + call.n / 2, call.roots[call.n]);
}
