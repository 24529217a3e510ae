#include "cuda/model.h"

#include <sys/mman.h>

#include <cstring>
#include <new>

#include "cuda/gpu.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::detail {

class Model::ModelDriver final : public Driver {
 public:
  ModelDriver(Model& model, int ordinal) : model_(model), properties_{ordinal, "model", 90, 4} {}

  [[nodiscard]] const GpuProperties& properties() const override { return properties_; }

  Status invoke(const char* what, int (*body)(const void*), const void* argument) override {
    KERNSTAMP_TRY(step());
    return body(argument) == 0 ? Status() : Status(Code::device_error, "it failed").about(what);
  }

  Result<CUstream_st*> create_stream() override {
    const std::scoped_lock lock(model_.mutex_);
    KERNSTAMP_TRY(step());
    ++model_.handles_;
    return model_.foreign_stream(properties_.ordinal);
  }

  void destroy(CUstream_st* stream) override {
    const std::scoped_lock lock(model_.mutex_);
    drain(stream);
    --model_.handles_;
  }

  Result<int> ordinal_of(CUstream_st* stream) override {
    KERNSTAMP_TRY(step());
    return of(stream).ordinal;
  }

  Result<bool> is_capturing(CUstream_st* /*stream*/) override {
    KERNSTAMP_TRY(step());
    return model_.capturing;
  }

  // Launches have run by the time that they return.
  Status synchronize_device() override { return {}; }

  Status synchronize(CUstream_st* stream) override {
    KERNSTAMP_TRY(step());
    drain(stream);
    return {};
  }

  Result<CUevent_st*> create_event(bool /*timing*/) override {
    const std::scoped_lock lock(model_.mutex_);
    KERNSTAMP_TRY(step());
    ++model_.handles_;
    return reinterpret_cast<CUevent_st*>(new Mark);
  }

  void destroy(CUevent_st* event) override {
    const std::scoped_lock lock(model_.mutex_);
    delete &of(event);
    --model_.handles_;
  }

  Status record(CUevent_st* event, CUstream_st* stream) override {
    const std::scoped_lock lock(model_.mutex_);
    KERNSTAMP_TRY(step());
    of(event) = {&of(stream), of(stream).work.size()};
    return {};
  }

  Status wait(CUstream_st* stream, CUevent_st* event) override {
    return queue(stream, [mark = of(event)] { mark.stream->run_until(mark.position); });
  }

  Status synchronize(CUevent_st* event) override {
    const std::scoped_lock lock(model_.mutex_);
    KERNSTAMP_TRY(step());
    of(event).stream->run_until(of(event).position);
    return {};
  }

  // Each piece of work takes a second.
  Result<double> seconds_between(CUevent_st* start, CUevent_st* stop) override {
    KERNSTAMP_TRY(step());
    return static_cast<double>(of(stop).position - of(start).position);
  }

  Result<void*> allocate(std::size_t bytes, CUstream_st* /*stream*/) override {
    const std::scoped_lock lock(model_.mutex_);
    if (const auto hook = std::exchange(model_.during_next_allocation, {})) hook();
    KERNSTAMP_TRY(step());
    if (model_.used_ + model_.cached + bytes > model_.capacity) {
      model_.cached = model_.capacity - model_.used_;  // as CUDA's pools do
      return Status(Code::out_of_memory, "the model is full");
    }
    model_.used_ += bytes;
    return take(Allocation::Kind::device, bytes);
  }

  void free(void* memory, CUstream_st* stream) override {
    model_.enqueue(stream, [&model = model_, memory] {
      const std::size_t bytes = give_back(model, memory);
      model.used_ -= bytes;
      model.cached += bytes;
    });
  }

  Status release_cached(CUstream_st* stream) override {
    const std::scoped_lock lock(model_.mutex_);
    KERNSTAMP_TRY(synchronize(stream));
    model_.cached = 0;
    ++model_.releases;
    return {};
  }

  Result<std::size_t> reserved_bytes() override {
    const std::scoped_lock lock(model_.mutex_);
    KERNSTAMP_TRY(step());
    return model_.used_ + model_.cached;
  }

  Result<void*> allocate_pinned(std::size_t bytes) override {
    const std::scoped_lock lock(model_.mutex_);
    KERNSTAMP_TRY(step());
    if (bytes > model_.capacity) return Status(Code::out_of_memory, "the model is full");
    return take(Allocation::Kind::shared, bytes);
  }

  void free_pinned(void* memory) override {
    const std::scoped_lock lock(model_.mutex_);
    give_back(model_, memory);
  }

  Result<Allocation> allocation_of(const void* pointer) override {
    const std::scoped_lock lock(model_.mutex_);
    KERNSTAMP_TRY(step());
    for (auto [start, found] : model_.allocations_) {
      const std::size_t offset =
          reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(start);
      if (offset < found.bytes_left)
        return Allocation{found.kind, found.ordinal, found.bytes_left - offset};
    }
    return Allocation{};
  }

  Status copy(void* to, const void* from, std::size_t bytes, CUstream_st* stream) override {
    return queue(stream, [=] { std::memcpy(to, from, bytes); });
  }

  Status zero(void* memory, std::size_t bytes, CUstream_st* stream) override {
    return queue(stream, [=] { std::memset(memory, 0, bytes); });
  }

 private:
  static constexpr std::align_val_t kAlignment{256};
  static constexpr std::size_t kPage = 65536;  // a multiple of any machine's

  struct Mark {
    Stream* stream = nullptr;
    std::size_t position = 0;
  };

  static Stream& of(CUstream_st* stream) { return *reinterpret_cast<Stream*>(stream); }
  static Mark& of(CUevent_st* event) { return *reinterpret_cast<Mark*>(event); }

  Status step() {
    const std::scoped_lock lock(model_.mutex_);
    if (++model_.calls != model_.failing_call) return {};
    return {model_.failure, "the model was told to fail"};
  }

  Status queue(CUstream_st* stream, std::function<void()> work) {
    KERNSTAMP_TRY(step());
    model_.enqueue(stream, std::move(work));
    return {};
  }

  void drain(CUstream_st* stream) {
    const std::scoped_lock lock(model_.mutex_);
    of(stream).run_until(of(stream).work.size());
  }

  static std::size_t whole_pages(std::size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

  static void* map_guarded(std::size_t bytes) {
    const std::size_t open = whole_pages(bytes);
    void* pages = mmap(nullptr, open + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages, open, PROT_READ | PROT_WRITE) != 0) {
      throw std::bad_alloc();
    }
    return static_cast<char*>(pages) + open - bytes;
  }

  void* take(Allocation::Kind kind, std::size_t bytes) {
    void* memory = model_.emulating ? map_guarded(bytes) : operator new(bytes, kAlignment);
    std::memset(memory, 0xCD, bytes);
    model_.allocations_[static_cast<std::byte*>(memory)] = {kind, properties_.ordinal, bytes};
    return memory;
  }

  // Throws on a second free.
  static std::size_t give_back(Model& model, void* memory) {
    const std::size_t bytes = model.allocations_.at(static_cast<std::byte*>(memory)).bytes_left;
    model.allocations_.erase(static_cast<std::byte*>(memory));
    if (model.emulating) {
      munmap(static_cast<char*>(memory) + bytes - whole_pages(bytes), whole_pages(bytes) + kPage);
    } else {
      operator delete(memory, kAlignment);
    }
    return bytes;
  }

  Model& model_;
  GpuProperties properties_;
};

void Model::Stream::run_until(std::size_t end) {
  while (done < end) std::exchange(work[done++], {})();
}

Context Model::open(int ordinal, const cuda::Limits& limits) {
  return ContextAccess::make(std::make_shared<Gpu>(driver(ordinal), limits));
}

std::unique_ptr<Driver> Model::driver(int ordinal) {
  return std::make_unique<ModelDriver>(*this, ordinal);
}

CUstream_st* Model::foreign_stream(int ordinal) {
  const std::scoped_lock lock(mutex_);
  streams_.push_back(std::make_unique<Stream>());
  streams_.back()->ordinal = ordinal;
  return reinterpret_cast<CUstream_st*>(streams_.back().get());
}

void Model::enqueue(CUstream_st* stream, std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  if (emulating) return work();
  reinterpret_cast<Stream*>(stream)->work.push_back(std::move(work));
}

}  // namespace kernstamp::detail
