// `kernstamp tune` runs a family's kernels on its workload. docs/families.md has an example.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "kernstamp/detail/testing/placer.h"
#include "kernstamp/plan.h"

namespace kernstamp {

namespace detail {

class Timer;

// Runs or queues one call. Successive turns may have different inputs.
using Runner = std::function<Status(std::size_t turn)>;
using MakeRunner = std::function<Runner(const Options& options)>;

struct TunedOperation {
  MakeRunner make;
  std::size_t turns;  // later turns bring nothing new
  bool timed;
  std::span<const char* const> declared = {};  // These are all the operations of a declared family.
  std::size_t number = 0;                      // This is the one among them.
};

template <class T>
bool is_close(const std::byte* got, const std::byte* expected, double tolerance) {
  if (std::memcmp(got, expected, sizeof(T)) == 0) return true;
  if constexpr (std::is_floating_point_v<T>) {
    T a, b;
    std::memcpy(&a, got, sizeof a);
    std::memcpy(&b, expected, sizeof b);
    return std::isfinite(b) && std::abs(a - b) <= tolerance * (1 + std::abs(b));
  }
  return false;
}

}  // namespace detail

namespace family {

// A job is one problem at one size. A workload calls measure() once, and verify() for each other
// operation. Each is judged by the outputs that were made since the last. The workload is run for
// the reference too, and must make the same inputs each time.
class Job {
 public:
  [[nodiscard]] const Context& context() const { return placer_.context(); }
  // The stream is null on the CPU.
  [[nodiscard]] const cuda::Stream* stream() const { return placer_.stream(); }

  // These return the problem's value on one of the manifest's axes.
  [[nodiscard]] const std::string& word(const std::string& axis) const;
  [[nodiscard]] std::size_t number(const std::string& axis) const {
    return std::stoull(word(axis));
  }
  // An entry of a shipped family may also describe its inputs, and word() gives those too.
  [[nodiscard]] bool has(const std::string& name) const { return axes_.contains(name); }
  // Returns the entry's typical sizes, and `otherwise` for those that it lacks.
  [[nodiscard]] Sizes sizes(const Sizes& otherwise) const;

  // Draws real numbers from -1 to 1, or integers with any bits, from the job's seed.
  template <class T>
  std::vector<T> random(std::size_t count) {
    std::vector<T> values(count);
    for (T& value : values) {
      if constexpr (std::is_floating_point_v<T>) {
        value = std::uniform_real_distribution<T>(-1, 1)(random_);
      } else {
        value = static_cast<T>(random_());
      }
    }
    return values;
  }

  // Returns a copy in the context's memory.
  template <class T>
  View<const T> input(const std::vector<T>& values) {
    const View<T> view = placer_.place(values);
    forbid_writes(detail::extent(view));
    return view;
  }

  // Turn 0 must write all of it. Real numbers may be off by `tolerance * (1 + |expected|)`.
  template <class T>
  View<T> output(std::size_t count, double tolerance = 0) {
    const View<T> view = placer_.place(std::vector<T>(count));
    outputs_.push_back({detail::extent(view), tolerance, detail::is_close<T>, std::nullopt});
    return view;
  }

  // This output begins as `values`, for an operation that reads it or writes only a part. It
  // gets them back before each call that is timed.
  template <class T>
  View<T> in_place(const std::vector<T>& values, double tolerance = 0) {
    const View<T> view = placer_.place(values);
    const auto* bytes = reinterpret_cast<const std::byte*>(values.data());
    outputs_.push_back({detail::extent(view), tolerance, detail::is_close<T>,
                        std::vector(bytes, bytes + values.size() * sizeof(T))});
    return view;
  }

  // `plan(options)` returns a Result of the family's plan. `args` is what that plan runs, or a
  // function from a turn's number to such, where repeated inputs would stay in a cache.
  // Only turns that were verified are timed. `turns` says how many there are, if they run out.
  template <class MakePlan, class Args>
  void measure(const MakePlan& plan, const Args& args, std::size_t turns = SIZE_MAX) {
    if constexpr (kTakesTurn<Args>) {
      submit<std::invoke_result_t<const Args&, std::size_t>>({runners(plan, args), turns, true});
    } else {
      submit<Args>({runners(plan, args), 1, true});
    }
  }

  // Verifies an operation that is not timed, so that no schedule wins which gets it wrong.
  template <class MakePlan, class Args>
  void verify(const MakePlan& plan, const Args& args) {
    static_assert(!kTakesTurn<Args>, "verify() takes the arguments of one call");
    submit<Args>({runners(plan, args), 1, false});
  }

 private:
  friend class detail::Timer;
  using Axes = std::map<std::string, std::string>;
  using Body = std::function<void(Job& job, const detail::TunedOperation& operation)>;

  struct Output {
    detail::Extent extent;
    double tolerance;
    bool (*is_close)(const std::byte* got, const std::byte* expected, double tolerance);
    std::optional<std::vector<std::byte>> initial;
  };

  template <class Args>
  static constexpr bool kTakesTurn = std::is_invocable_v<const Args&, std::size_t>;

  template <class Given>
  void submit(detail::TunedOperation&& operation) {
    using Args = std::remove_cvref_t<Given>;
    if constexpr (requires { Args::Family::kOperations[Args::kNumber]; }) {
      operation.declared = Args::Family::kOperations;
      operation.number = Args::kNumber;
    }
    body_(*this, operation);
  }

  template <class MakePlan, class Args>
  detail::MakeRunner runners(const MakePlan& plan, const Args& args) const {
    return [&](const Options& options) -> detail::Runner {
      return [&, made = plan(options).value()](std::size_t turn) {
        const auto run = [&](const auto& own) {
          return stream() != nullptr ? made.run(own, *stream()) : made.run(own);
        };
        if constexpr (kTakesTurn<Args>) {
          return run(args(turn));
        } else {
          return run(args);
        }
      };
    };
  }

  Job(const Context& context, Axes axes, const Sizes& sizes, std::uint64_t seed, Body body);
  static void forbid_writes(const detail::Extent& input);

  detail::Placer placer_;
  Axes axes_;
  Sizes sizes_;
  std::mt19937_64 random_;
  Body body_;
  std::vector<Output> outputs_;  // of the operation that comes next
};

// Each family's workload.cc defines this.
void workload(Job& job);

}  // namespace family
}  // namespace kernstamp
