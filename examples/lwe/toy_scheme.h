// Keys, encryption and decryption for the example and the tests alone.
// NOT SECURE: its random numbers are predictable, and nothing in it runs in constant time.
#pragma once

#include <kernstamp/lwe.h>

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

namespace toy {

using Words = std::vector<std::uint64_t>;

inline constexpr int kMessageShift = 59;  // messages are below 16, under one bit of padding

// The message and its noise.
inline std::uint64_t phase(const Words& secret, const std::uint64_t* ciphertext) {
  const std::uint64_t mask =
      std::inner_product(secret.begin(), secret.end(), ciphertext, std::uint64_t{0});
  return ciphertext[secret.size()] - mask;
}

inline Words decrypt(const Words& secret, const Words& ciphertexts) {
  Words messages;
  for (std::size_t at = 0; at < ciphertexts.size(); at += secret.size() + 1) {
    messages.push_back(((phase(secret, &ciphertexts[at]) >> (kMessageShift - 1)) + 1) / 2 % 32);
  }
  return messages;
}

// u times the reverse of v, modulo X^n + 1.
inline Words star(const Words& u, const Words& v) {
  const std::size_t n = u.size();
  Words product(n);
  for (std::size_t j = 0; j < n; ++j) {
    const std::uint64_t factor = v[n - 1 - j];
    for (std::size_t i = j; i < n; ++i) product[i] += u[i - j] * factor;
    for (std::size_t i = 0; i < j; ++i) product[i] -= u[n + i - j] * factor;
  }
  return product;
}

// Each `noise_log` bounds a noise at plus or minus 2^noise_log.
class Scheme {
 public:
  explicit Scheme(std::uint64_t seed) : random_(seed) {}

  Words secret(std::size_t dimension) { return draw(dimension, 1); }

  Words encrypt(const Words& secret, const Words& messages, int noise_log) {
    Words out;
    for (const std::uint64_t message : messages) {
      append(out, secret, message << kMessageShift, noise_log, 64);
    }
    return out;
  }

  // Its words have problem.output_bits bits.
  Words keyswitch_key(const kernstamp::lwe::Problem& problem, const Words& from, const Words& to,
                      int noise_log) {
    Words key;
    for (const std::uint64_t bit : from) {
      for (int level = problem.levels; level > 0; --level) {
        const int bits = problem.output_bits;
        append(key, to, bit << (bits - problem.base_log * level), noise_log, bits);
      }
    }
    return key;
  }

  // A compact list of encryptions of zero, made with a fresh public key of `secret`.
  Words zeros(const Words& secret, std::size_t count, int noise_log) {
    const std::size_t n = secret.size();
    const Words public_mask = draw(n, UINT64_MAX);
    const Words public_body = noisy(star(public_mask, secret), noise_log);
    Words list;
    Words bodies;
    while (bodies.size() < count) {
      const Words bits = draw(n, 1);
      const Words mask = noisy(star(public_mask, bits), noise_log);
      const Words body = noisy(star(public_body, bits), noise_log);
      list.insert(list.end(), mask.begin(), mask.end());
      bodies.insert(bodies.end(), body.rbegin(), body.rend());
    }
    bodies.resize(count);
    list.insert(list.end(), bodies.begin(), bodies.end());
    return list;
  }

 private:
  Words draw(std::size_t count, std::uint64_t kept) {
    Words words(count);
    for (std::uint64_t& word : words) word = random_() & kept;
    return words;
  }

  std::uint64_t noise(int noise_log) {
    const std::uint64_t draw = random_() >> (62 - noise_log);
    return draw / 2 + draw % 2 - (std::uint64_t{1} << noise_log);
  }

  Words noisy(Words words, int noise_log) {
    for (std::uint64_t& word : words) word += noise(noise_log);
    return words;
  }

  void append(Words& out, const Words& secret, std::uint64_t plain, int noise_log, int bits) {
    const std::uint64_t kept = UINT64_MAX >> (64 - bits);
    Words ciphertext = draw(secret.size(), kept);
    ciphertext.push_back(0);
    ciphertext.back() = (plain + noise(noise_log) - phase(secret, ciphertext.data())) & kept;
    out.insert(out.end(), ciphertext.begin(), ciphertext.end());
  }

  std::mt19937_64 random_;
};

}  // namespace toy
