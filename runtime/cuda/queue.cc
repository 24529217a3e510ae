#include "kernstamp/detail/queue.h"

#include <algorithm>

#include "cuda/gpu.h"

namespace kernstamp::detail {
namespace {

constexpr std::uintptr_t kLegacyStream = 1;     // cudaStreamLegacy
constexpr std::uintptr_t kPerThreadStream = 2;  // cudaStreamPerThread

// Each stream has these in device memory.
struct Counters {
  FaultGate gate;
  unsigned long long arrivals[ArrivalCounters::kCount];
};

}  // namespace

Queue::Queue(const Context& context, Gpu& gpu) : context_(context), gpu_(gpu) {}

// On failure the destructor undoes the steps that were made.
Result<std::shared_ptr<Queue>> Queue::make(const Context& context, CUstream_st* borrowed) {
  KERNSTAMP_ASSIGN(Gpu* const gpu, Gpu::of(context));
  Driver& driver = gpu->driver();
  auto queue = std::make_shared<Queue>(context, *gpu);

  if (borrowed != nullptr) {
    // The fault gate would belong to the graph, and exist only while that runs.
    KERNSTAMP_ASSIGN(const bool capturing, driver.is_capturing(borrowed));
    if (capturing) {
      return Status(Code::invalid_argument,
                    "the stream is being captured; borrow it before the capture begins")
          .blame("stream");
    }
    KERNSTAMP_ASSIGN(const int ordinal, driver.ordinal_of(borrowed));
    if (ordinal != driver.properties().ordinal) {
      return Status(Code::invalid_argument,
                    "the stream is on GPU {have}, but the context is on GPU {required}", ordinal,
                    driver.properties().ordinal)
          .blame("stream");
    }
  }
  KERNSTAMP_ASSIGN(CUstream_st* const native,
                   borrowed != nullptr ? borrowed : driver.create_stream());
  queue->native_ = native;
  queue->owned_ = borrowed == nullptr;

  KERNSTAMP_ASSIGN(queue->faults_.record, gpu->take_record());

  KERNSTAMP_ASSIGN(void* const memory, gpu->allocate_uncounted(sizeof(Counters), native));
  auto* counters = static_cast<Counters*>(memory);
  queue->faults_.gate = &counters->gate;
  queue->arrivals_.counters = counters->arrivals;
  KERNSTAMP_TRY(queue->zero(counters, sizeof(Counters)));
  // A graph captured here may run on another stream. A caller's stream is not ours to wait for.
  if (queue->owned_) KERNSTAMP_TRY(driver.synchronize(native));
  return queue;
}

Queue::~Queue() {
  if (native_ == nullptr) return;
  Driver& driver = gpu_.driver();
  if (faults_.gate != nullptr) driver.free(faults_.gate, native_);
  // A kernel still queued could write the record after another stream has taken it.
  static_cast<void>(driver.synchronize(native_));
  if (faults_.record != nullptr) gpu_.give_back(faults_.record);
  if (owned_) driver.destroy(native_);
}

Status Queue::launch_erased(DescribeFault describe, int (*call)(const void*, const Launch&),
                            const void* body) noexcept {
  faults_.describe = describe;
  const Launch launch{native_, faults_, gpu_.driver().properties().multiprocessors};
  ++faults_.sequence;
  return gpu_.driver().call("launching a kernel", [&] { return call(body, launch); });
}

Result<ArrivalCounters> Queue::take_arrival_counters(unsigned long long* spare) noexcept {
  const auto handle = reinterpret_cast<std::uintptr_t>(native_);
  bool may_overlap = handle == kPerThreadStream;
  if (!may_overlap && handle != kLegacyStream) {  // CUDA cannot capture the legacy stream.
    KERNSTAMP_ASSIGN(may_overlap, gpu_.driver().is_capturing(native_));
  }
  if (may_overlap) {
    KERNSTAMP_TRY(zero(spare, sizeof(Counters::arrivals)));
    return ArrivalCounters{spare, 0};
  }
  arrivals_.zero += ArrivalCounters::kRoom;
  return arrivals_;
}

Status Queue::zero(void* memory, std::size_t bytes) noexcept {
  return gpu_.driver().zero(memory, bytes, native_);
}

Status Queue::synchronize() noexcept {
  KERNSTAMP_TRY(gpu_.driver().synchronize(native_));
  Status first = take_fault();
  std::erase_if(adopted_, [this](const auto& other) { return other->adopter_ != this; });
  for (const std::shared_ptr<Queue>& other : adopted_) {
    Status fault = other->take_fault();
    if (first.ok()) first = std::move(fault);
  }
  // The others stay, since a captured graph may use them again.
  std::erase_if(adopted_, [](const auto& other) { return other.use_count() == 1; });
  return first;
}

Status Queue::synchronize(const cuda::Event& last, std::uint64_t& launch) noexcept {
  KERNSTAMP_TRY(last.synchronize());
  if (faults_.record->describe != nullptr) {
    FaultGate gate{};
    KERNSTAMP_TRY(gpu_.driver().copy(&gate, faults_.gate, sizeof gate, native_));
    KERNSTAMP_TRY(gpu_.driver().synchronize(native_));
    launch = ~gate.priority >> kFaultRankBits;
  }
  return take_fault();
}

Status Queue::take_fault() noexcept {
  faults_.sequence = 0;
  if (faults_.record->describe == nullptr) return {};
  // The second wait is for graphs, which may next run on another stream.
  Driver& driver = gpu_.driver();
  KERNSTAMP_TRY(driver.zero(faults_.gate, sizeof(FaultGate), native_));
  KERNSTAMP_TRY(driver.synchronize(native_));
  const FaultRecord record = std::exchange(*faults_.record, {});
  return record.describe(record.fault);
}

void Queue::adopt_faults_of(const std::shared_ptr<Queue>& other) {
  const auto adopt = [this](const std::shared_ptr<Queue>& queue) {
    queue->adopter_ = this;
    const bool known = std::find(adopted_.begin(), adopted_.end(), queue) != adopted_.end();
    if (!known && queue.get() != this) adopted_.push_back(queue);
  };
  adopt(other);
  // They are handed up and not shared, so that queues never own one another.
  for (const auto& nested : std::exchange(other->adopted_, {})) {
    if (nested->adopter_ == other.get()) adopt(nested);
  }
}

Result<Queue*> queue_for(Place plan, const cuda::Stream& stream) noexcept {
  Queue* queue = StreamAccess::queue(stream).get();
  if (queue == nullptr) return moved_from("stream");
  if (plan == kHost) {
    return Status(Code::invalid_argument, "the plan runs on the CPU, so it takes no stream")
        .blame("stream");
  }
  if (queue->place() != plan) {
    return Status(Code::invalid_argument, "it belongs to another context").about("stream");
  }
  return queue;
}

}  // namespace kernstamp::detail
