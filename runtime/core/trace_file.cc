#include "core/trace_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "core/trace_entries.h"

namespace kernstamp::detail {
namespace {

constexpr std::size_t kMaxBytes = 1 << 20;  // the generator's limit
constexpr const char* kTooLarge = "a manifest may have at most 1 MiB";
constexpr std::size_t kTailBytes = 256;
constexpr int kMaxReopenings = 100;
constexpr std::string_view kHead =
    "# The problems that a program planned. `kernstamp tune` picks their schedules.\n"
    "version = 1\n"
    "fallbacks = true  # also build any-size kernels, for sizes that were not traced\n";

struct Failure : std::runtime_error {
  using runtime_error::runtime_error;
};

[[noreturn]] void fail_with_errno() { throw Failure(std::generic_category().message(errno)); }

class LockedFile {
 public:
  // Without O_NONBLOCK, opening a pipe could wait for ever.
  explicit LockedFile(const std::string& path)
      : fd_(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)) {
    if (fd_ < 0) fail_with_errno();
  }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile() {
    flock(fd_, LOCK_UN);  // closing would not do, if another thread has forked meanwhile
    close(fd_);
  }

  // Returns false if the path names another file by then, as when the tuner has replaced it.
  [[nodiscard]] bool lock(const std::string& path) const {
    struct stat held{};
    struct stat named{};
    if (fstat(fd_, &held) != 0) fail_with_errno();
    if (!S_ISREG(held.st_mode)) throw Failure("it is not a regular file");
    if (static_cast<std::size_t>(held.st_size) > kMaxBytes) throw Failure(kTooLarge);
    while (flock(fd_, LOCK_EX) != 0) {
      if (errno != EINTR) fail_with_errno();
    }
    return stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino &&
           named.st_dev == held.st_dev;
  }

  [[nodiscard]] std::pair<dev_t, ino_t> identity() const {
    struct stat held{};
    if (fstat(fd_, &held) != 0) fail_with_errno();
    return {held.st_dev, held.st_ino};
  }

  // Reads from `start` to the end, or to a little past the limit.
  [[nodiscard]] std::string text_from(std::size_t start) const {
    std::string all;
    char block[4096];
    while (start + all.size() <= kMaxBytes) {
      const ssize_t got = pread(fd_, block, sizeof block, static_cast<off_t>(start + all.size()));
      if (got == 0) break;
      if (got > 0) all.append(block, static_cast<std::size_t>(got));
      if (got < 0 && errno != EINTR) fail_with_errno();
    }
    return all;
  }

  // Appends all of `more`, or none of it.
  void append(std::string_view more, std::size_t size) const {
    rlimit limit{};  // a write past it would end the process with a signal
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size + more.size() > limit.rlim_cur) {
      throw Failure("it would pass this process's limit on the size of a file");
    }
    while (!more.empty()) {
      const ssize_t written = write(fd_, more.data(), more.size());
      if (written >= 0) more.remove_prefix(static_cast<std::size_t>(written));
      if (written >= 0 || errno == EINTR) continue;
      const std::string why = std::generic_category().message(errno);
      const bool undone = ftruncate(fd_, static_cast<off_t>(size)) == 0;
      throw Failure(undone ? why : why + ", and its last entry is cut short");
    }
  }

 private:
  int fd_;
};

// The process keeps what it has read of the file, so that an append reads only what is new.
struct ReadCache {
  std::pair<dev_t, ino_t> identity;
  std::size_t size = 0;
  std::string tail;  // the bytes before `size`, which show whether the file has only grown
  TraceEntries entries;

  void catch_up(const LockedFile& file) {
    std::string text = file.text_from(size - tail.size());
    if (file.identity() != identity || !continues_with(text)) {
      *this = {file.identity(), 0, {}, {}};
      text = file.text_from(0);
    }
    entries.read(std::string_view(text).substr(tail.size()));
    size += text.size() - tail.size();
    tail = text.substr(text.size() - std::min(text.size(), kTailBytes));
  }

  [[nodiscard]] bool continues_with(std::string_view text) const {
    if (!text.starts_with(tail)) return false;
    const std::size_t next = text.find_first_not_of('\n', tail.size());
    return next == std::string_view::npos || text.substr(next).starts_with(kEntryStart);
  }
};

// Takes the process's ReadCache for a while. A mutex in its place could stay locked in a child that
// was forked meanwhile, whereas a child that finds no cache just reads the file again.
std::unique_ptr<ReadCache, void (*)(ReadCache*)> borrow_read_cache() {
  static std::atomic<ReadCache*> kept = nullptr;
  const auto give_back = [](ReadCache* cache) { delete kept.exchange(cache); };
  ReadCache* const cache = kept.exchange(nullptr);
  return {cache != nullptr ? cache : new ReadCache(), give_back};
}

void append_or_throw(const std::string& path, const std::string& entry) {
  for (int attempt = 0; attempt < kMaxReopenings; ++attempt) {
    const LockedFile file(path);
    if (!file.lock(path)) continue;
    const auto read = borrow_read_cache();
    read->catch_up(file);
    if (const std::string why = read->entries.obstacle(); !why.empty()) throw Failure(why);
    if (read->entries.holds(entry)) return;
    std::string more(read->entries.blank() ? kHead : read->tail.ends_with('\n') ? "" : "\n");
    more += "\n" + entry;
    if (read->size + more.size() > kMaxBytes) throw Failure(kTooLarge);
    file.append(more, read->size);
    return;
  }
  throw Failure("something keeps replacing it");
}

}  // namespace

std::string trace_path() {
  const char* given = secure_getenv("KERNSTAMP_TRACE");
  if (given == nullptr || *given == '\0') return {};
  char folder[PATH_MAX];
  if (*given == '/' || getcwd(folder, sizeof folder) == nullptr) return given;
  return std::string(folder) + "/" + given;
}

void append_to_trace(const std::string& path, const std::string& entry) {
  static std::atomic<bool> warned = false;
  try {
    append_or_throw(path, entry);
  } catch (const Failure& failure) {
    if (warned.exchange(true)) return;
    std::fprintf(stderr, "kernstamp: warning: KERNSTAMP_TRACE cannot write to %s: %s\n",
                 path.c_str(), failure.what());
  }
}

}  // namespace kernstamp::detail
