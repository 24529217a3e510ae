#include "call_overhead.h"

#include <stdexcept>
#include <vector>

#include "embedding_bag/reference.h"
#include "embedding_bag/validate.h"
#include "kernstamp/detail/registry.h"
#include "timing.h"

namespace kernstamp::bench {
namespace {

namespace eb = embedding_bag;

template <class Call>
double seconds_a_call(const Call& call) {
  constexpr int kCalls = 100'000;
  const auto repeat = [&call] {
    for (int i = 0; i < kCalls; ++i) {
      if (!call()) throw std::runtime_error("the call failed");
    }
  };
  return cpu_seconds(repeat) / kCalls;
}

double sample(const Context& cpu, const eb::Plan& plan, bool less_kernel) {
  const std::vector<float> table(plan.problem().dim, 1);
  const std::vector<std::int64_t> indices = {0};
  const std::vector<std::int64_t> offsets = {0, 1};
  std::vector<float> out(table.size());
  const auto args = [&] {
    return eb::Args{.table = table, .indices = indices, .offsets = offsets, .out = out};
  };
  const double whole = seconds_a_call([&] { return plan.run(args()).ok(); });
  if (out != table) throw std::runtime_error("wrong result");
  if (!less_kernel) return whole;

  const detail::ProblemAxis axes[] = {
      {"table", "f32"}, {"index", "i64"}, {"dim", std::to_string(plan.problem().dim)}};
  const auto* entry = static_cast<const eb::detail::CpuEntry*>(
      detail::choose(cpu, eb::detail::kReference, axes, {plan.kernel()})->entry);
  eb::detail::Call call{};
  make_call(plan.problem(), args(), detail::kHost, call).throw_if_error();
  const eb::detail::Share share{{0, 0}, {1, 1}, reinterpret_cast<std::uint8_t*>(out.data())};
  std::int64_t skipped = 0;
  return whole - seconds_a_call([&] { return entry->pool(call, share, skipped); });
}

}  // namespace

void add_call_overhead() {
  const Context cpu;
  eb::register_kernels(cpu).throw_if_error();
  const eb::Plan plan = eb::plan(cpu, {eb::Table::f32, 16}).value();
  for (const bool less_kernel : {false, true}) {
    const std::string what = less_kernel ? "call_overhead" : "call_whole";
    add_median("embedding_bag/cpu/" + what + "/f32/16/" + plan.kernel(),
               [=](benchmark::State&) { return sample(cpu, plan, less_kernel); });
  }
}

}  // namespace kernstamp::bench
