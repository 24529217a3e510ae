#include "process/calls.h"

#include <algorithm>
#include <random>

#include "kernstamp/detail/solve/types.h"
#include "kernstamp/embedding_bag.h"
#include "kernstamp/lwe.h"
#include "kernstamp/msm.h"
#include "kernstamp/training.h"

namespace kernstamp::calls {
namespace {

template <class T>
std::vector<std::uint8_t> bytes_of(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

std::vector<std::uint64_t> random_words(std::size_t count) {
  std::vector<std::uint64_t> words(count);
  std::ranges::generate(words, std::mt19937_64(count));
  return words;
}

}  // namespace

Call bags(std::size_t count, int threads, float value, std::int64_t dim) {
  namespace eb = embedding_bag;
  const Context cpu;
  eb::register_kernels(cpu).throw_if_error();
  return [=, plan = *eb::plan(cpu, {.dim = dim}), table = std::vector(2 * dim, value),
          indices = std::vector<std::int64_t>(count * 20)] {
    std::vector<float> out(count * dim);
    plan.run({.table = table,
              .indices = indices,
              .padding_index = 1,
              .out = out,
              .bag_size = 20,
              .threads = {threads}})
        .throw_if_error();
    return bytes_of(out);
  };
}

Call systems(const solve::Problem& problem, std::size_t batch, std::size_t rhs) {
  const Context cpu;
  solve::register_kernels(cpu).throw_if_error();
  return solve::detail::with_type(problem.type, [&]<class T>(T) -> Call {
    const auto n = static_cast<std::size_t>(problem.n);
    std::vector<T> a(batch * n * n, 1);
    for (std::size_t row = 0; row < batch * n; ++row) a[row * n + row % n] = 3;
    return [=, plan = *solve::plan(cpu, problem)] {
      std::vector<T> x(batch * n * rhs, 1);
      std::vector<std::int32_t> info(batch, 9);
      plan.run(solve::Solve{batch, a, x, x, rhs, info}).throw_if_error();
      return std::ranges::count(info, 0) == std::ssize(info) ? bytes_of(x) : bytes_of(info);
    };
  });
}

Call keyswitch(std::size_t count, std::size_t dimension, bool in_place, int threads) {
  const Context cpu;
  lwe::register_kernels(cpu).throw_if_error();
  const std::size_t list = (count + dimension - 1) / dimension * dimension + count;
  return [=, plan = *lwe::plan(cpu, {dimension, dimension, 4, 4}),
          key = random_words(dimension * 4 * (dimension + 1)),
          in = random_words(in_place ? list : count * (dimension + 1))] {
    std::vector<std::uint64_t> out(count * (dimension + 1));
    (in_place ? plan.run(lwe::Rerandomize{out, in, key}, threads)
              : plan.run(lwe::Keyswitch{in, key, out}, threads))
        .throw_if_error();
    return bytes_of(out);
  };
}

Call sum(std::size_t terms, int threads) {
  const Context cpu;
  msm::register_kernels(cpu).throw_if_error();
  std::vector<std::uint8_t> points(terms * 64);
  for (std::size_t i = 0; i < terms; ++i) points[i * 64 + 31] = 1, points[i * 64 + 63] = 2;
  return [=, plan = *msm::plan(cpu, {.curve = "bn254", .threads = threads}),
          scalars = random_words(terms * 4)] {
    const msm::Bases bases =
        *plan.load({.data = points, .encoding = msm::Encoding::big_endian}, 1 << 16);
    std::vector<std::uint8_t> out(64);
    plan.run(bases, {.scalars = scalars, .out = out}).throw_if_error();
    return out;
  };
}

Call training_step(std::size_t samples, int threads, std::int64_t dim) {
  const Context cpu;
  training::register_kernels(cpu).throw_if_error();
  const training::Problem problem{{{50, dim}, {50, dim}}, {{0, training::Mode::max}, {1}}};
  std::vector<std::int64_t> indices(samples * 2 * 20);
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = static_cast<std::int64_t>(i % 47);
  return [=, plan = *training::plan(cpu, problem),
          optimizer = *training::plan_optimizer(cpu, "rowwise_adagrad"),
          lengths = std::vector<std::int64_t>(samples * 2, 20),
          values = std::vector(samples * 2 * dim, 0.1F)] {
    const embedding_bag::Threads on{threads};
    const training::Bags bags{.indices = indices, .lengths = lengths};
    std::vector<float> first(50 * dim), second(50 * dim), state(100);
    std::vector<std::int32_t> winners(values.size());
    std::vector<std::byte> memory(*plan.batch_bytes(indices.size(), lengths.size()));
    plan.find_winners(bags, {{.table = first}, {.table = second}}, winners, on).throw_if_error();
    const training::Batch batch = *plan.sort(bags, memory, on);
    const training::Gradient gradient{values, 0, winners};
    batch.gradients(gradient, {{View(first)}, {View(second)}}, on).throw_if_error();
    const training::Update update{
        {{View(first), {View(state).slice(0, 50)}}, {View(second), {View(state).slice(50)}}}};
    optimizer.run(batch, gradient, update, on).throw_if_error();
    first.insert(first.end(), second.begin(), second.end());
    return bytes_of(first);
  };
}

}  // namespace kernstamp::calls
