// Verifies and times some kernels of one problem, for `kernstamp tune`:
//
//   timer FAMILY TARGET SEED ROUNDS BATCH ROWS LENGTH AXIS=VALUE... KERNEL...
//
// It reports in lines, so that whoever watches knows which kernel crashed or hangs:
//
//   setup                     no candidate is running
//   reference SECONDS         what the longest call of the reference took
//   begin KERNEL
//   wrong KERNEL WHY
//   time KERNEL SECONDS       of one call, in one round
//   error WHY, or done        the last line
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <span>
#include <stdexcept>
#include <utility>

#include "kernstamp/family/workload.h"

namespace kernstamp {
namespace family {

Job::Job(const Context& context, Axes axes, const Sizes& sizes, std::uint64_t seed, Body body)
    : placer_(context),
      axes_(std::move(axes)),
      sizes_(sizes),
      random_(seed),
      body_(std::move(body)) {}

const std::string& Job::word(const std::string& axis) const {
  const auto found = axes_.find(axis);
  if (found == axes_.end()) throw std::out_of_range("the family has no axis named " + axis);
  return found->second;
}

Sizes Job::sizes(const Sizes& otherwise) const {
  const auto pick = [](std::uint64_t given, std::uint64_t other) { return given ? given : other; };
  return {pick(sizes_.batch, otherwise.batch), pick(sizes_.rows, otherwise.rows),
          pick(sizes_.length, otherwise.length)};
}

// A kernel that changed an input would otherwise make those after it look wrong.
void Job::forbid_writes(const detail::Extent& input) {
  if (input.place != detail::kHost || input.size == 0) return;
  const std::size_t before = reinterpret_cast<std::uintptr_t>(input.data) % sysconf(_SC_PAGESIZE);
  auto* page = static_cast<std::byte*>(const_cast<void*>(input.data)) - before;
  if (mprotect(page, before + input.bytes(), PROT_READ) != 0) throw std::bad_alloc();
}

}  // namespace family

namespace detail {

Status register_candidates(const Context& context);

namespace {

constexpr double kSampleSeconds = 2e-3;
constexpr std::uint64_t kAwkwardBatches[] = {1, 3, 37};
constexpr std::uint64_t kSmallRows = 256;

// A workload's turns may differ in their operation, so only those that were verified are timed.
// Past the first few, as many are verified as these limits allow, to keep inputs out of the caches.
constexpr std::size_t kLeastTurns = 8;
constexpr std::size_t kMostTurns = std::size_t{1} << 20;
constexpr std::size_t kMostKeptBytes = std::size_t{256} << 20;  // of the reference's outputs
constexpr double kReferenceSeconds = 1;
constexpr double kCandidateSeconds = 0.25;

using Bytes = std::vector<std::byte>;
using Outputs = std::vector<Bytes>;     // after one turn
using Expected = std::vector<Outputs>;  // for each turn of an operation

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Kernels may print too, so our lines are marked.
void say(std::string line) {
  std::ranges::replace(line, '\n', ' ');
  std::printf("\n@ %s\n", line.c_str());
  std::fflush(stdout);
}

std::string scientific(double number) {
  char text[32];
  std::snprintf(text, sizeof text, "%e", number);
  return text;
}

View<std::byte> bytes_of(const Extent& extent) {
  return ViewAccess::make(static_cast<std::byte*>(const_cast<void*>(extent.data)), extent.bytes(),
                          extent.place);
}

}  // namespace

class Timer {
 public:
  explicit Timer(const std::vector<std::string>& words)
      : reference_(words.at(0) + ".reference.scalar"),
        context_(words.at(1) == "cuda" ? *cuda::open() : Context()),
        seed_(std::stoull(words.at(2))),
        rounds_(std::stoull(words.at(3))),
        sizes_{std::stoull(words.at(4)), std::stoull(words.at(5)), std::stoull(words.at(6))} {
    for (const std::string& word : std::span(words).subspan(7)) {
      if (const std::size_t equals = word.find('='); equals != std::string::npos) {
        axes_[word.substr(0, equals)] = word.substr(equals + 1);
      } else {
        kernels_.push_back(word);
      }
    }
    register_candidates(context_).throw_if_error();
  }

  void run() {
    for (const std::uint64_t batch : kAwkwardBatches) {
      const std::uint64_t rows = sizes_.rows == 0 ? kSmallRows : std::min(sizes_.rows, kSmallRows);
      verify({batch, rows, sizes_.length}, false);
    }
    verify(sizes_, true);
  }

 private:
  using Job = family::Job;

  void with_job(const Context& context, const Sizes& sizes, const Job::Body& body) const {
    say("setup");
    bool measured = false;
    std::map<std::string, bool> verified;
    Job job(context, axes_, sizes, seed_, [&](Job& own, const TunedOperation& operation) {
      if (operation.timed && std::exchange(measured, true)) {
        throw std::logic_error("it called measure() twice; verify() takes the other operations");
      }
      if (own.outputs_.empty()) throw std::logic_error("an operation has no output() to verify");
      if (operation.turns == 0) throw std::logic_error("it gave measure() no turns");
      for (std::size_t i = 0; i < operation.declared.size(); ++i) {
        verified[operation.declared[i]] |= i == operation.number;
      }
      body(own, operation);
      own.outputs_.clear();
      say("setup");
    });
    family::workload(job);
    if (!measured) throw std::logic_error("it never called measure()");
    for (const auto& [name, seen] : verified) {
      if (!seen) throw std::logic_error("it never verifies the operation " + name);
    }
  }

  void verify(const Sizes& sizes, bool and_time) {
    std::vector<Expected> expected;
    double longest = 0;
    with_job(Context(), sizes, [&](Job& job, const TunedOperation& operation) {
      const std::size_t turns = std::min(operation.turns, and_time ? kMostTurns : kLeastTurns);
      expected.push_back(record(job, operation.make({.kernel = reference_}), turns, longest));
    });
    say("reference " + scientific(longest));
    std::size_t number = 0;
    with_job(context_, sizes, [&](Job& job, const TunedOperation& operation) {
      Expected& own = expected.at(number++);
      std::erase_if(kernels_, [&](const std::string& kernel) {
        std::string why = fault_of(job, operation, kernel, own);
        if (why.empty()) return false;
        if (!operation.timed) why += ", in the workload's operation " + std::to_string(number);
        if (!and_time) why += ", at batch " + std::to_string(sizes.batch);
        say("wrong " + kernel + " " + why);
        return true;
      });
      if (and_time && operation.timed && rounds_ != 0) time(job, operation.make, own.size());
    });
  }

  // Runs the reference for up to `turns`, and raises `longest` to the seconds of its slowest call.
  static Expected record(Job& job, const Runner& reference, std::size_t turns, double& longest) {
    Expected expected;
    std::size_t kept = 0;
    const Stopwatch watch;
    for (std::size_t turn = 0; turn < turns; ++turn) {
      if (turn >= kLeastTurns && (kept > kMostKeptBytes || watch.seconds() > kReferenceSeconds))
        break;
      longest = std::max(longest, seconds(job, reference, 1, turn, turns));
      Outputs& outputs = expected.emplace_back();
      for (const auto& out : job.outputs_)
        kept += outputs.emplace_back(job.placer_.fetch(bytes_of(out.extent))).size();
    }
    return expected;
  }

  // Says what the kernel gets wrong, if anything, and drops the turns that it had no time for.
  // A failed call throws: after a fault, a GPU can run nothing more.
  static std::string fault_of(Job& job, const TunedOperation& operation, const std::string& kernel,
                              Expected& expected) {
    say("begin " + kernel);
    const Runner runner = operation.make({.kernel = kernel});
    const auto size_of = [](const Job::Output& out) { return out.extent.bytes(); };
    if (!std::ranges::equal(job.outputs_, expected[0], {}, size_of, std::ranges::size))
      return "the workload's outputs change in size";
    const Stopwatch watch;
    for (std::size_t turn = 0; turn < expected.size(); ++turn) {
      if (turn < kLeastTurns) {
        say("begin " + kernel);  // each of these calls may take as long as the watcher allows
      } else if (watch.seconds() > kCandidateSeconds) {
        expected.resize(turn);
        break;
      }
      // A later turn may read what the one before it wrote, or leave some of it alone.
      if (turn == 0) {
        set_outputs(job, before_first_turn(job, expected[0]));
      } else {
        set_outputs(job, expected[turn - 1]);
      }
      seconds(job, runner, 1, turn, expected.size());
      if (const std::string why = difference(job, expected[turn]); !why.empty())
        return turn == 0 ? why : why + ", in turn " + std::to_string(turn);
    }
    return {};
  }

  // An output begins with every bit wrong, so that an element which is not written shows.
  static Outputs before_first_turn(const Job& job, Outputs outputs) {
    for (std::size_t number = 0; number < outputs.size(); ++number) {
      if (const auto& initial = job.outputs_[number].initial) {
        outputs[number] = *initial;
      } else {
        for (std::byte& byte : outputs[number]) byte = ~byte;
      }
    }
    return outputs;
  }

  static void set_outputs(Job& job, const Outputs& outputs) {
    for (std::size_t number = 0; number < outputs.size(); ++number) {
      job.placer_.copy(View(outputs[number]), bytes_of(job.outputs_[number].extent));
    }
  }

  static std::string difference(Job& job, const Outputs& expected) {
    for (std::size_t number = 0; number < expected.size(); ++number) {
      const Job::Output& out = job.outputs_[number];
      const Bytes got = job.placer_.fetch(bytes_of(out.extent));
      for (std::size_t at = 0; at < got.size(); at += out.extent.element_bytes) {
        if (out.is_close(&got[at], &expected[number][at], out.tolerance)) continue;
        return "element " + std::to_string(at / out.extent.element_bytes) + " of output " +
               std::to_string(number) + " differs from the reference's";
      }
    }
    return {};
  }

  // Makes `calls` from the turn `first` on, and starts again at turn 0 after `turns`.
  static double seconds(Job& job, const Runner& runner, std::size_t calls, std::size_t first,
                        std::size_t turns) {
    const Stopwatch watch;
    for (std::size_t call = 0; call < calls; ++call)
      runner((first + call) % turns).throw_if_error();
    if (job.stream() != nullptr) job.stream()->synchronize().throw_if_error();
    return watch.seconds() / static_cast<double>(calls);
  }

  // An array that changes in place could drift into values that are slower, or are a fault.
  struct Restoration {
    View<const std::byte> from;
    View<std::byte> to;
  };

  static std::vector<Restoration> restorations_of(Job& job) {
    std::vector<Restoration> all;
    for (const Job::Output& out : job.outputs_) {
      if (out.initial) all.push_back({job.placer_.place(*out.initial), bytes_of(out.extent)});
    }
    return all;
  }

  // On a GPU this only queues the copies, and the next launch is made while they run.
  static void restore(Job& job, const std::vector<Restoration>& restorations) {
    for (const auto& [from, to] : restorations) {
      if (job.stream() != nullptr) {
        job.stream()->copy(from, to).throw_if_error();
      } else {
        job.placer_.copy(from, to);
      }
    }
  }

  // This leaves out whatever was queued before the call.
  static double seconds_of_one(Job& job, const Runner& runner, std::size_t turn) {
    if (job.stream() == nullptr) return seconds(job, runner, 1, turn, turn + 1);
    const cuda::Event start = *cuda::Event::create(job.context(), cuda::Event::Timing::on);
    const cuda::Event stop = *cuda::Event::create(job.context(), cuda::Event::Timing::on);
    start.record(*job.stream()).throw_if_error();
    runner(turn).throw_if_error();
    stop.record(*job.stream()).throw_if_error();
    job.stream()->synchronize().throw_if_error();
    return *stop.seconds_since(start);
  }

  // Each round has every kernel once, in a new order, so that drift and neighbours favour none.
  void time(Job& job, const MakeRunner& make, std::size_t turns) const {
    struct Candidate {
      std::string kernel;
      Runner runner;
      std::size_t calls = 1;
    };
    std::vector<Candidate> candidates;
    const std::vector<Restoration> restorations = restorations_of(job);
    std::size_t turn = 0;
    const auto sample = [&](const Candidate& one, std::size_t calls) {
      const std::size_t first = std::exchange(turn, turn + calls);
      if (restorations.empty()) return seconds(job, one.runner, calls, first, turns);
      double total = 0;
      for (std::size_t next = first; next < turn; ++next) {
        if (next % turns == 0) restore(job, restorations);
        total += seconds_of_one(job, one.runner, next % turns);
      }
      return total / static_cast<double>(calls);
    };
    for (const std::string& kernel : kernels_) {
      say("begin " + kernel);
      Candidate& one = candidates.emplace_back(Candidate{kernel, make({.kernel = kernel})});
      while (sample(one, one.calls) * static_cast<double>(one.calls) < kSampleSeconds)
        one.calls *= 2;
    }
    std::mt19937_64 random(seed_);
    for (std::size_t round = 0; round < rounds_; ++round) {
      std::ranges::shuffle(candidates, random);
      for (const Candidate& one : candidates) {
        say("begin " + one.kernel);
        sample(one, one.calls / 4 + 1);  // the caches hold what the last kernel left
        say("time " + one.kernel + " " + scientific(sample(one, one.calls)));
      }
    }
  }

  std::string reference_;
  Context context_;
  std::uint64_t seed_;
  std::size_t rounds_;
  Sizes sizes_;
  Job::Axes axes_;
  std::vector<std::string> kernels_;
};

}  // namespace detail
}  // namespace kernstamp

int main(int argc, char** argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // a kernel that hangs must not outlive the tuner
  prctl(PR_SET_DUMPABLE, 0);         // nor one that crashes leave a core file
  try {
    kernstamp::detail::Timer({argv + 1, argv + argc}).run();
  } catch (const std::exception& error) {
    kernstamp::detail::say(std::string("error ") + error.what());
    return 1;
  }
  kernstamp::detail::say("done");
  return 0;
}
