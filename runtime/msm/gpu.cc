#include <deque>
#include <optional>
#include <vector>

#include "core/interrupt.h"
#include "cuda/gpu.h"
#include "kernstamp/detail/queue.h"
#include "msm/engine.h"
#include "msm/gpu_schedule.h"

namespace kernstamp::msm::detail {
namespace {

// A survey waits for the device, which fewer terms for each resident thread would not repay.
constexpr std::size_t kSurveyedTerms = 8;

GpuWork work_of(const Request& request) {
  return {request.count, request.table->copies, request.batch, request.scalars_on_host};
}

// Brings a chunk's scalars to the device while the chunk before it is summed. One buffer
// is enough, since only a chunk's sort reads it.
struct Uploader {
  static Result<Uploader> make(const Context& context) {
    KERNSTAMP_ASSIGN(cuda::Stream stream, cuda::Stream::create(context));
    KERNSTAMP_ASSIGN(cuda::Event free, cuda::Event::create(context));
    KERNSTAMP_ASSIGN(cuda::Event full, cuda::Event::create(context));
    return Uploader{std::move(stream), std::move(free), std::move(full)};
  }

  cuda::Stream stream;
  cuda::Event free;
  cuda::Event full;
};

class StreamTask {
 public:
  StreamTask(const GpuPart& part, const GpuSchedule& schedule)
      : request_(part.request),
        engine_(*request_.engine),
        stream_(*part.stream),
        queue_(*core::StreamAccess::queue(stream_)),
        schedule_(schedule) {}
  StreamTask(const StreamTask&) = delete;
  StreamTask& operator=(const StreamTask&) = delete;

  // After a failure, queued work may still be reading the caller's memory.
  ~StreamTask() {
    if (busy_) static_cast<void>(queue_.gpu().driver().synchronize(stream_.native()));
  }

  [[nodiscard]] std::size_t chunks() const { return divide_up(request_.count, schedule_.chunk); }
  [[nodiscard]] std::size_t vectors_together() const { return schedule_.vectors; }

  Status prepare(View<std::byte> workspace) {
    KERNSTAMP_ASSIGN(const bool capturing, queue_.gpu().driver().is_capturing(stream_.native()));
    if (capturing) {
      return Status(Code::invalid_argument, "it is being captured, but this call waits for it")
          .about("stream");
    }
    const std::size_t bytes = measure(engine_, schedule_);
    KERNSTAMP_ASSIGN(std::byte* const memory, workspace_.take(workspace, bytes));
    if (request_.count >= kSurveyedTerms * schedule_.resident_threads) {
      KERNSTAMP_ASSIGN(const Survey& found, survey(memory));
      KERNSTAMP_ASSIGN(schedule_, schedule_gpu(engine_, work_of(request_), found, bytes));
    }
    core::Arena arena(memory);
    scratch_ = lay_out(arena, engine_, schedule_);
    if (!request_.scalars_on_host || chunks() == 1) return {};
    KERNSTAMP_ASSIGN(Uploader uploader, Uploader::make(engine_.context));
    return uploader_.emplace(std::move(uploader)).free.record(stream_);
  }

  Status queue_chunk(std::size_t vector, std::size_t chunk) {
    const GpuOps& ops = *engine_.entry.gpu;
    busy_ = true;
    Terms terms = request_.terms(vector, chunk * schedule_.chunk, schedule_.chunk);
    if (request_.scalars_on_host) KERNSTAMP_TRY(upload(terms));
    KERNSTAMP_TRY(queue_.zero(scratch_.counters, schedule_.counters() * sizeof(std::uint32_t)));
    scratch_.sort.terms = terms;
    KERNSTAMP_TRY(queue_.launch(
        nullptr, [&](const core::Launch& launch) { return ops.sort(scratch_.sort, launch); }));
    if (uploader_) KERNSTAMP_TRY(uploader_->free.record(stream_));
    AccumulateCall call = scratch_.accumulate;
    call.bases = terms.bases;
    call.fresh = chunk == 0;
    if (call.fresh) KERNSTAMP_TRY(queue_.zero(call.buckets, bytes_of(schedule_.buckets())));
    return queue_.launch(nullptr, [&](const core::Launch& launch) {
      const int error = ops.accumulate(call, launch);
      if (error != 0 || chunk + 1 != chunks()) return error;
      return ops.reduce(call.buckets, schedule_.windows, scratch_.sums + sums_offset(vector),
                        launch);
    });
  }

  // Waits for the vectors that were queued since the last time, and adds their sums.
  Status collect(std::span<Total> totals) {
    sums_.resize(totals.size() * bytes_of(schedule_.bit_sums()));
    KERNSTAMP_TRY(download<std::byte>(scratch_.sums, sums_));
    for (std::size_t i = 0; i < totals.size(); ++i) {
      engine_.entry.points->add_bit_sums(totals[i], &sums_[sums_offset(i)], schedule_.windows);
    }
    return {};
  }

 private:
  [[nodiscard]] std::size_t bytes_of(std::size_t points) const {
    return points * 4 * engine_.element_bytes();
  }

  [[nodiscard]] std::size_t sums_offset(std::size_t vector) const {
    return vector % schedule_.vectors * bytes_of(schedule_.bit_sums());
  }

  template <class T>
  View<T> on_device(T* data, std::size_t size) const {
    return core::ViewAccess::make(data, size, queue_.place());
  }

  // Points `terms` at the copy.
  Status upload(Terms& terms) {
    const View<const std::uint8_t> from(terms.scalars, terms.count * kScalarBytes);
    const View<std::uint8_t> to = on_device(scratch_.scalars, from.size());
    terms.scalars = to.data();
    if (!uploader_) return stream_.copy(from, to);
    KERNSTAMP_TRY(uploader_->stream.wait(uploader_->free));
    KERNSTAMP_TRY(uploader_->stream.copy(from, to));
    KERNSTAMP_TRY(uploader_->full.record(uploader_->stream));
    return stream_.wait(uploader_->full);
  }

  // Waits for all that was queued.
  template <class T>
  Status download(T* from, View<T> to) {
    KERNSTAMP_TRY(stream_.copy(on_device(from, to.size()), to));
    KERNSTAMP_TRY(queue_.gpu().driver().synchronize(stream_.native()));
    busy_ = false;
    return {};
  }

  // The workspace is still free, and any has room for the lengths.
  Result<Survey> survey(std::byte* workspace) {
    Survey lengths;
    const bool on_host = request_.scalars_on_host;
    const SurveyCall call = {request_.scalars,
                             on_host,
                             request_.form,
                             request_.batch,
                             request_.pitch,
                             request_.count,
                             on_host ? lengths.data() : reinterpret_cast<std::uint8_t*>(workspace)};
    busy_ = true;
    KERNSTAMP_TRY(queue_.launch(nullptr, [&](const core::Launch& launch) {
      return engine_.entry.gpu->survey(call, launch);
    }));
    if (!on_host) KERNSTAMP_TRY(download<std::uint8_t>(call.lengths, lengths));
    return lengths;
  }

  Request request_;
  const Engine& engine_;
  const cuda::Stream& stream_;
  core::Queue& queue_;
  GpuSchedule schedule_;
  GpuScratch scratch_ = {};
  std::vector<std::byte> sums_;
  core::Workspace workspace_{&queue_};
  std::optional<Uploader> uploader_;  // after the workspace: it waits for its copies as it goes
  bool busy_ = false;
};

}  // namespace

Result<std::size_t> gpu_workspace_bytes(const Request& request) {
  KERNSTAMP_ASSIGN(const GpuSchedule& schedule, schedule_gpu(*request.engine, work_of(request)));
  return measure(*request.engine, schedule);
}

Status run_on_gpus(std::span<const GpuPart> parts, View<std::byte> workspace, const Output& out) {
  std::deque<StreamTask> tasks;
  std::size_t chunks = 0;
  for (const GpuPart& part : parts) {
    KERNSTAMP_ASSIGN(const GpuSchedule& schedule,
                     schedule_gpu(*part.request.engine, work_of(part.request)));
    KERNSTAMP_TRY(tasks.emplace_back(part, schedule).prepare(workspace));
    chunks = std::max(chunks, tasks.back().chunks());
  }
  const std::size_t batch = parts.front().request.batch;
  const std::size_t together = tasks.front().vectors_together();
  for (std::size_t first = 0; first < batch; first += together) {
    if (core::interrupted()) return core::unless_interrupted();
    std::vector<Total> totals(std::min(together, batch - first));
    // The streams take turns, since an upload from pageable memory holds the host.
    for (std::size_t step = 0; step < totals.size() * chunks; ++step) {
      for (StreamTask& task : tasks) {
        const std::size_t chunk = step % chunks;
        if (chunk < task.chunks()) KERNSTAMP_TRY(task.queue_chunk(first + step / chunks, chunk));
      }
    }
    for (StreamTask& task : tasks) KERNSTAMP_TRY(task.collect(totals));
    for (std::size_t i = 0; i < totals.size(); ++i) out.write(first + i, totals[i]);
  }
  return {};
}

}  // namespace kernstamp::msm::detail
