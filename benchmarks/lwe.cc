// Keyswitches and re-randomisations. Each sample has fresh inputs, and is checked.
#include "kernstamp/lwe.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "lwe_peer.h"
#include "timing.h"

namespace kernstamp::bench {
namespace {

using Long = std::uint64_t;

enum class Operation : std::uint8_t { keyswitch, rerandomize };

template <class Word>
std::vector<Word> random_words(std::size_t count) {
  static std::mt19937_64 random(1);
  std::vector<Word> words(count);
  for (Word& word : words) word = static_cast<Word>(random());
  return words;
}

// One operation of one set, in one context. The key is made when a benchmark first needs it.
template <class Out>
class Subject {
 public:
  Subject(const Context& context, Operation operation, const lwe::Problem& problem,
          const Options& options = {})
      : context_(context),
        operation_(operation),
        problem_(problem),
        plan_(lwe::plan(context, problem, options).value()),
        columns_((problem.levels != 0 ? problem.output_dimension : problem.input_dimension) + 1) {
    if (plan_.target() == Target::cuda) stream_ = cuda::Stream::create(context).value();
  }

  [[nodiscard]] const std::string& kernel() const { return plan_.kernel(); }

  // A build without OpenMP refuses them.
  [[nodiscard]] bool has_threads() const {
    return !stream_ && plan_.run(lwe::Expand{}, 2).code() != Code::unavailable;
  }

  // On the CPU the kernel is handed the plain key.
  double time_kernel(std::size_t count, int threads = 1) {
    draw(count);
    std::vector<Out> out = before_;
    const double seconds = stream_ ? on_gpu(count, out) : cpu_seconds([&] {
      run(in_, key_, out, {}, [&](const auto& work) { return plan_.run(work, threads); });
    });
    check(count, out);
    return seconds;
  }

  double time_plain_loop(std::size_t count) {
    draw(count);
    std::vector<Out> out = before_;
    const double seconds =
        cpu_seconds([&] { plain_keyswitch(problem_, in_.data(), key_.data(), count, out.data()); });
    check(count, out);
    return seconds;
  }

  // The key, the input and the output, once each. Large batches are bound by arithmetic instead.
  [[nodiscard]] double floor(std::size_t count) const {
    const bool is_list = operation_ == Operation::rerandomize;
    const std::size_t in = (is_list ? columns_ : problem_.input_dimension + 1) * sizeof(Long);
    const std::size_t key = problem_.input_dimension * problem_.levels * columns_ * sizeof(Out);
    const std::size_t out = count * columns_ * sizeof(Out);
    if (stream_) return copy_seconds(context_, *stream_, key + count * in + out);
    return read_seconds(key + out + (is_list ? 0 : count * in));
  }

 private:
  void draw(std::size_t count) {
    const std::size_t n = problem_.input_dimension;
    if (key_.empty()) key_ = random_words<Out>(n * problem_.levels * columns_);
    const bool is_list = operation_ == Operation::rerandomize;
    in_ = random_words<Long>(is_list ? (count + n - 1) / n * n + count : count * (n + 1));
    before_ = random_words<Out>(count * columns_);
  }

  template <class Submit>
  void run(lwe::ConstWords in, lwe::KeyView key, lwe::Words out, View<std::byte> workspace,
           const Submit& submit) const {
    const Status status = operation_ == Operation::keyswitch
                              ? submit(lwe::Keyswitch{in, key, out, {}, {}, workspace})
                              : submit(lwe::Rerandomize{out, in, key, {}, workspace});
    status.throw_if_error();
  }

  double on_gpu(std::size_t count, std::vector<Out>& out) {
    const cuda::Stream& stream = stream_.value();  // NOLINT(bugprone-unchecked-optional-access)
    if (!prepared_ && !key_.empty()) {
      const auto plain = cuda::Buffer<Out>::copy_of(stream, key_).value();
      prepared_ = plan_.prepare(plain.view(), stream).value();
    }
    const auto in = cuda::Buffer<Long>::copy_of(stream, in_).value();
    auto there = cuda::Buffer<Out>::copy_of(stream, out).value();
    auto workspace =
        cuda::Buffer<std::byte>::allocate(stream, *plan_.workspace_bytes(count)).value();
    const double seconds = gpu_seconds(context_, stream, [&] {
      run(in.view(), prepared_ ? lwe::KeyView(*prepared_) : lwe::KeyView(), there.view(),
          workspace.view(), [&](const auto& work) { return plan_.run(work, stream); });
    });
    stream.copy(there.view(), out).throw_if_error();
    stream.synchronize().throw_if_error();
    return seconds;
  }

  // The reference is slow, so it takes the last ciphertext and one at random.
  void check(std::size_t count, const std::vector<Out>& out) {
    const lwe::Plan reference = lwe::plan(Context(), problem_).value();
    const std::size_t words = problem_.input_dimension + 1;
    for (const std::size_t c : {count - 1, random_words<std::size_t>(1)[0] % count}) {
      const View<Out> row = View(before_).slice(c * columns_, columns_);
      std::vector<Out> expected(row.data(), row.data() + columns_);
      const Status status =
          operation_ == Operation::keyswitch
              ? reference.run(lwe::Keyswitch{View(in_).slice(c * words, words), key_, expected})
              : reference.run(lwe::Rerandomize{expected, in_, key_, c});
      status.throw_if_error();
      if (!std::equal(expected.begin(), expected.end(), &out[c * columns_])) {
        throw std::runtime_error("ciphertext " + std::to_string(c) + " is wrong");
      }
    }
  }

  Context context_;
  Operation operation_;
  lwe::Problem problem_;
  lwe::Plan plan_;
  std::size_t columns_;
  std::optional<cuda::Stream> stream_;
  std::optional<lwe::Key> prepared_;
  std::vector<Out> key_;
  std::vector<Long> in_;
  std::vector<Out> before_;
};

// The plan that a user gets, or with --every-kernel each kernel that fits.
std::vector<Options> choices(const Context& context, const lwe::Problem& problem,
                             bool every_kernel) {
  if (!every_kernel) return {{}};
  std::vector<Options> all;
  for (const KernelInfo& kernel : context.kernels()) {
    if (kernel.pack != "reference" && lwe::plan(context, problem, {kernel.name}).ok()) {
      all.push_back({kernel.name});
    }
  }
  return all;
}

struct Device {
  Context context;
  std::string name;
  std::vector<std::size_t> counts;
  bool every_kernel;

  template <class Out>
  void add(Operation operation, const std::string& set) const {
    const lwe::Problem problem = set == "none" ? lwe::Problem{2048} : lwe::parameters(set).value();
    const std::string stem =
        "lwe/" + name + (operation == Operation::keyswitch ? "/keyswitch/" : "/rerandomize/") + set;
    const bool has_peer = name == "cpu" && operation == Operation::keyswitch;
    for (const Options& options : choices(context, problem, every_kernel)) {
      const auto subject = std::make_shared<Subject<Out>>(context, operation, problem, options);
      for (const std::size_t count : counts) {
        const std::string prefix = stem + "/batch" + std::to_string(count) + "/";
        add_median(prefix + subject->kernel(),
                   [=](benchmark::State&) { return subject->time_kernel(count); });
        if (every_kernel) continue;
        if (subject->has_threads()) {
          add_median(stem + "/batch" + std::to_string(count) + "_threads2/" + subject->kernel(),
                     [=](benchmark::State&) { return subject->time_kernel(count, 2); });
        }
        add_median(prefix + "floor", [=](benchmark::State&) { return subject->floor(count); });
        if constexpr (std::is_same_v<Out, Long>) {
          if (!has_peer) continue;
          add_median(prefix + "plain_loop",
                     [=](benchmark::State&) { return subject->time_plain_loop(count); });
        }
      }
    }
  }

  void add_all() const {
    lwe::register_kernels(context).throw_if_error();
    add<Long>(Operation::keyswitch, "default_2_2");
    add<std::uint32_t>(Operation::keyswitch, "ks32_2_2");
    add<Long>(Operation::keyswitch, "gpu_group4_2_2");
    add<Long>(Operation::rerandomize, "rerandomization");
    add<Long>(Operation::rerandomize, "none");
  }
};

void add_all(bool every_kernel) {
  const Context cpu;
  const Result<Context> gpu = cuda::open();
  Device{cpu, "cpu", {1, 4, 32, 256}, every_kernel}.add_all();
  if (gpu.ok()) Device{*gpu, "gpu", {1, 32, 256, 1024, 2048, 4096}, every_kernel}.add_all();
}

}  // namespace
}  // namespace kernstamp::bench

int main(int argc, char** argv) {
  return kernstamp::bench::run_benchmarks(argc, argv, kernstamp::bench::add_all);
}
