// Encrypts, re-randomises with and without a keyswitch, and decrypts.
#include <kernstamp/lwe.h>

#include <cinttypes>
#include <cstdio>

#include "toy_scheme.h"

namespace lwe = kernstamp::lwe;

namespace {

constexpr int kNoiseLog = 17;

// Whether every word changed, and no message did.
bool report(const char* title, const toy::Words& before, const toy::Words& after,
            const toy::Words& secret) {
  std::size_t changed = 0;
  for (std::size_t i = 0; i < after.size(); ++i) changed += after[i] != before[i] ? 1 : 0;
  std::printf("%s\n  first word: %016" PRIx64 " -> %016" PRIx64 "\n", title, before[0], after[0]);
  std::printf("  %zu of %zu words changed\n  messages:", changed, after.size());
  for (const std::uint64_t message : toy::decrypt(secret, after)) std::printf(" %" PRIu64, message);
  std::printf("\n");
  return changed == after.size() && toy::decrypt(secret, after) == toy::decrypt(secret, before);
}

}  // namespace

int main() {
  toy::Scheme scheme(1);
  const toy::Words messages = {3, 1, 4, 1, 5, 9, 2, 6};
  const toy::Words secret = scheme.secret(2048);
  const toy::Words fresh = scheme.encrypt(secret, messages, kNoiseLog);
  toy::Words ciphertexts = fresh;
  toy::Words zeros = scheme.zeros(secret, messages.size(), kNoiseLog);

  const kernstamp::Context cpu;
  lwe::register_kernels(cpu).throw_if_error();
  const lwe::Plan adding = lwe::plan(cpu, {.input_dimension = 2048}).value();
  adding.run(lwe::Rerandomize{.ciphertexts = ciphertexts, .zeros = zeros}).throw_if_error();
  bool right = report("Zeros under the same secret", fresh, ciphertexts, secret);

  const toy::Words once = ciphertexts;
  const toy::Words other = scheme.secret(2048);
  const lwe::Problem problem = lwe::parameters("rerandomization").value();
  const toy::Words plain_key = scheme.keyswitch_key(problem, other, secret, kNoiseLog);
  zeros = scheme.zeros(other, messages.size(), kNoiseLog);

  const lwe::Plan switching = lwe::plan(cpu, problem).value();
  const lwe::Key key = switching.prepare(plain_key).value();
  switching.run(lwe::Rerandomize{.ciphertexts = ciphertexts, .zeros = zeros, .key = key})
      .throw_if_error();
  right &= report("Zeros under another secret, keyswitched", once, ciphertexts, secret);
  return right && toy::decrypt(secret, ciphertexts) == messages ? 0 : 1;
}
