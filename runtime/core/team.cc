#include "core/team.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

namespace kernstamp::detail {
namespace {

// Returns a field of /proc/self/stat, numbered as in proc(5), or else -1.
long process_field(int number) {
  std::array<char, 512> text{};
  const int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return -1;
  const bool has_text = read(file, text.data(), text.size() - 1) > 0;
  close(file);
  const char* at = has_text ? std::strrchr(text.data(), ')') : nullptr;  // the name is field 2
  for (int field = 2; at != nullptr && field < number; ++field) at = std::strchr(at + 1, ' ');
  return at != nullptr ? std::strtol(at, nullptr, 10) : -1;
}

// A fork copies OpenMP's record of its threads, but not the threads. They may be any library's, so
// only the child of a process with one thread is known to be safe.
enum class Forks : std::uint8_t { none_seen, safe, unsafe };
std::atomic<Forks> forks = Forks::none_seen;
thread_local Forks forks_of_child;

bool has_lost_threads() {
  if (forks != Forks::none_seen) return forks == Forks::unsafe;
  // This library may have been loaded after the fork.
  constexpr long kForkedWithoutExec = 0x40;
  const long flags = process_field(9);
  forks = flags > 0 && (flags & kForkedWithoutExec) != 0 ? Forks::unsafe : Forks::safe;
  return forks == Forks::unsafe;
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(
      [] {
        const bool safe = !has_lost_threads() && process_field(20) == 1;
        forks_of_child = safe ? Forks::safe : Forks::unsafe;
      },
      nullptr, [] { forks = forks_of_child; });
}

// Returns how many more threads can exist at once, up to `wanted`.
int count_startable(int wanted) {
  std::array<pthread_t, 1024> threads;
  std::mutex gate;
  const auto wait = [](void* shut) -> void* {
    const std::scoped_lock lock(*static_cast<std::mutex*>(shut));
    return nullptr;
  };
  const int most = std::min<int>(wanted, threads.size());
  int started = 0;
  gate.lock();
  while (started < most && pthread_create(&threads[started], nullptr, wait, &gate) == 0) ++started;
  gate.unlock();
  for (int i = 0; i < started; ++i) pthread_join(threads[i], nullptr);
  return started;
}

}  // namespace

int team_size(int wanted) noexcept {
  if (wanted <= 1 || has_lost_threads()) return 1;
  // OpenMP keeps a team for each thread that calls it.
  thread_local int proven = 1;
  thread_local bool at_limit = false;
  if (wanted > proven && !at_limit) {
    const int more = count_startable(wanted - proven);
    at_limit = more < wanted - proven;
    proven += at_limit ? more / 2 : more;  // the other half is room for the rest of the program
  }
  return std::min(wanted, proven);
}

void wait_for_team(const std::atomic<int>& busy) noexcept {
  constexpr int kSpinsAwake = 10'000;  // some milliseconds, beside which a nap costs little
  for (int spins = 0; busy != 0; spins += spins < kSpinsAwake ? 1 : 0) {
    if (spins < kSpinsAwake) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      interrupted();
    }
  }
}

}  // namespace kernstamp::detail
