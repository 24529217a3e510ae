#include <atomic>
#include <new>

#include "core/team.h"
#include "kernstamp/detail/checks.h"
#include "msm/cpu_schedule.h"
#include "msm/engine.h"

namespace kernstamp::msm::detail {
namespace {

void run_task(const Request& request, const CpuSchedule& schedule, std::size_t vector,
              std::size_t number, const CpuTask& task) {
  const int first_window = static_cast<int>(number % schedule.shares) * schedule.windows_per_share;
  const int end_window =
      std::min(first_window + schedule.windows_per_share, schedule.windows.count);
  const std::size_t begin = number / schedule.shares * schedule.slice;
  const std::size_t end = std::min(begin + schedule.slice, request.count);
  *task.total = {};
  for (std::size_t start = begin; start < end && !core::interrupted(); start += schedule.chunk) {
    const Terms terms = request.terms(vector, start, std::min(schedule.chunk, end - start));
    request.engine->entry.cpu->sum({terms, schedule.windows, first_window, end_window,
                                    schedule.windows_per_pass, task.scratch, core::interrupted},
                                   *task.total);
  }
}

}  // namespace

Status for_each_task(int threads, std::size_t tasks, const std::function<void(std::size_t)>& body) {
  std::atomic<std::size_t> next = 0;
  core::run_team(tasks < 2 ? 1 : threads, [&] {
    for (std::size_t task = next++; task < tasks && !core::interrupted(); task = next++) body(task);
  });
  return core::unless_interrupted();
}

Result<std::shared_ptr<std::byte>> allocate_host(std::size_t bytes) {
  static constexpr std::align_val_t kCacheLine{64};
  auto* memory = static_cast<std::byte*>(operator new(bytes, kCacheLine, std::nothrow));
  if (memory == nullptr) {
    return Status(Code::out_of_memory, "the host cannot allocate {bytes} bytes", bytes);
  }
  return std::shared_ptr<std::byte>(memory,
                                    [](std::byte* own) { operator delete(own, kCacheLine); });
}

Result<std::size_t> cpu_workspace_bytes(const Request& request) {
  KERNSTAMP_ASSIGN(const auto& schedule,
                   schedule_cpu(*request.engine, request.count, request.table->copies));
  return measure(*request.engine, schedule) * schedule.tasks();
}

Status run_on_cpu(const Request& request, View<std::byte> workspace, const Output& out) {
  const Engine& engine = *request.engine;
  KERNSTAMP_ASSIGN(const auto& schedule,
                   schedule_cpu(engine, request.count, request.table->copies));
  const std::size_t task_bytes = measure(engine, schedule);
  core::Workspace own;
  KERNSTAMP_ASSIGN(std::byte* const memory, own.take(workspace, task_bytes * schedule.tasks()));

  const auto task_at = [&](std::size_t number) {
    core::Arena arena(memory + number * task_bytes);
    return lay_out(arena, engine, schedule);
  };
  for (std::size_t vector = 0; vector < request.batch; ++vector) {
    const auto work = [&](std::size_t number) {
      run_task(request, schedule, vector, number, task_at(number));
    };
    KERNSTAMP_TRY(for_each_task(engine.problem.threads, schedule.tasks(), std::cref(work)));
    Total total = {};
    for (std::size_t number = 0; number < schedule.tasks(); ++number) {
      engine.entry.points->add_total(total, *task_at(number).total);
    }
    out.write(vector, total);
  }
  return {};
}

}  // namespace kernstamp::msm::detail
