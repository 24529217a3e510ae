// Verifies and times some kernels of one problem, for `kernstamp tune`:
//
//   timer FAMILY TARGET SEED ROUNDS BATCH ROWS LENGTH NAME=VALUE... KERNEL...
//
// The names are the problem's axes, and what its entry says of the inputs.
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <span>
#include <stdexcept>
#include <utility>

#include "kernstamp/family/workload.h"
#include "testing/tuning/clock.h"
#include "testing/tuning/report.h"
#include "testing/tuning/rounds.h"

namespace kernstamp::detail {

Status register_candidates(const Context& context);

namespace {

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
      if (and_time && operation.timed && rounds_ != 0) {
        const Rounds rounds{job.placer_, operation.make, own.size(), restorations_of(job)};
        rounds.run(kernels_, rounds_, seed_);
      }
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
      const Stopwatch call;
      finish(job, reference, turn);
      longest = std::max(longest, call.seconds());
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
      finish(job, runner, turn);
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

  static void finish(Job& job, const Runner& runner, std::size_t turn) {
    runner(turn).throw_if_error();
    if (job.stream() != nullptr) job.stream()->synchronize().throw_if_error();
  }

  static std::vector<Restoration> restorations_of(Job& job) {
    std::vector<Restoration> all;
    for (const Job::Output& out : job.outputs_) {
      if (out.initial) all.push_back({job.placer_.place(*out.initial), bytes_of(out.extent)});
    }
    return all;
  }

  std::string reference_;
  Context context_;
  std::uint64_t seed_;
  std::size_t rounds_;
  Sizes sizes_;
  Job::Axes axes_;
  std::vector<std::string> kernels_;
};

}  // namespace kernstamp::detail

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
