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
#include <stdexcept>
#include <system_error>

namespace kernstamp::detail {
namespace {

constexpr std::size_t kMaxBytes = 1 << 20;  // the generator's limit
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

  // False if the path names another file by then, as when the tuner has replaced it.
  [[nodiscard]] bool lock(const std::string& path) const {
    struct stat held{};
    struct stat named{};
    if (fstat(fd_, &held) != 0) fail_with_errno();
    if (!S_ISREG(held.st_mode)) throw Failure("it is not a regular file");
    while (flock(fd_, LOCK_EX) != 0) {
      if (errno != EINTR) fail_with_errno();
    }
    return stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino &&
           named.st_dev == held.st_dev;
  }

  // At most a little more than the limit.
  [[nodiscard]] std::string text() const {
    std::string all;
    char block[4096];
    while (all.size() <= kMaxBytes) {
      const ssize_t got = pread(fd_, block, sizeof block, std::ssize(all));
      if (got == 0) break;
      if (got > 0) all.append(block, static_cast<std::size_t>(got));
      if (got < 0 && errno != EINTR) fail_with_errno();
    }
    return all;
  }

  // All of it, or none.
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

// Whether some line begins with `key =`, followed by `value`.
bool assigns(std::string text, const std::string& key, const std::string& value = "") {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t'; });
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return ("\n" + text).find("\n" + key + "=" + value) != std::string::npos;
}

void append_or_throw(const std::string& path, const std::string& entry,
                     const std::function<bool(std::string_view)>& has_it) {
  for (int attempt = 0; attempt < kMaxReopenings; ++attempt) {
    const LockedFile file(path);
    if (!file.lock(path)) continue;
    std::string text = file.text();
    const std::size_t size = text.size();
    std::erase(text, '\r');
    if (size != 0 && !assigns(text + "\n", "version", "1\n") && !assigns(text, "version", "1#")) {
      throw Failure("it holds something other than a UTF-8 manifest of version 1");
    }
    if (assigns(text, "kernels")) throw Failure("its entries do not begin with [[kernels]]");
    if (has_it(text)) return;
    std::string more = size == 0 ? std::string(kHead) : text.ends_with('\n') ? "" : "\n";
    more += "\n" + entry;
    if (size + more.size() > kMaxBytes) throw Failure("a manifest may have at most 1 MiB");
    file.append(more, size);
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

void append_to_trace(const std::string& path, const std::string& entry,
                     const std::function<bool(std::string_view)>& has_it) {
  static std::atomic<bool> warned = false;
  try {
    append_or_throw(path, entry, has_it);
  } catch (const Failure& failure) {
    if (warned.exchange(true)) return;
    std::fprintf(stderr, "kernstamp: warning: KERNSTAMP_TRACE cannot write to %s: %s\n",
                 path.c_str(), failure.what());
  }
}

}  // namespace kernstamp::detail
