// CUDA contexts, streams, events and memory. Needs no CUDA header, and links in a CPU-only build,
// where open() reports `unavailable`. No call changes the thread's current device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "kernstamp/context.h"
#include "kernstamp/status.h"
#include "kernstamp/view.h"

struct CUstream_st;  // a cudaStream_t points to one

namespace kernstamp {

namespace detail {
class Queue;
struct EventState;
struct StreamAccess;
}  // namespace detail

namespace cuda {

struct Limits {
  // The most bytes that the context's buffers and workspaces may hold at once.
  std::size_t max_bytes = SIZE_MAX;
};

// A context on one GPU, with a private memory pool. `unavailable` gives the cause.
Result<Context> open(int device = 0, const Limits& limits = {});

struct MemoryUse {
  std::size_t current_bytes = 0;   // held by buffers and workspaces now
  std::size_t peak_bytes = 0;      // the most that they have held
  std::size_t reserved_bytes = 0;  // taken from the GPU, including what the pool keeps warm
};

Result<MemoryUse> memory_use(const Context& context);

class Event;

// Used by one thread at a time. The last owner (the stream, or a buffer allocated on it) waits for
// its work when destroyed.
class Stream {
 public:
  static Result<Stream> create(const Context& context);
  // The caller's stream must be on the context's device, and outlive this one and its buffers.
  // Borrow it before a graph capture begins, and destroy this one after the capture ends.
  static Result<Stream> borrow(const Context& context, CUstream_st* stream);

  Stream(Stream&&) = default;
  Stream& operator=(Stream&&) = default;
  ~Stream() = default;

  // The cudaStream_t; null once moved from.
  [[nodiscard]] CUstream_st* native() const noexcept;

  // Queues a copy between any two of host memory and this context's memory. Both sides must stay
  // alive until it has run.
  template <class From, class To>
  Status copy(From&& from, To&& to) const noexcept {
    using T = detail::ElementOf<To>;
    static_assert(!std::is_const_v<T> && std::is_trivially_copyable_v<T>);
    return copy_extent(detail::extent(View<const T>(std::forward<From>(from))),
                       detail::extent(View<T>(std::forward<To>(to))));
  }

  // Later work on this stream waits for the event. The host does not.
  Status wait(const Event& event) const noexcept;

  // Waits, then returns the first fault that a kernel found in its data since the last call.
  Status synchronize() const noexcept;

 private:
  friend struct detail::StreamAccess;
  explicit Stream(std::shared_ptr<detail::Queue> queue) : queue_(std::move(queue)) {}
  Status copy_extent(const detail::Extent& from, const detail::Extent& to) const noexcept;

  std::shared_ptr<detail::Queue> queue_;
};

class Event {
 public:
  enum class Timing : std::uint8_t { off, on };

  static Result<Event> create(const Context& context, Timing timing = Timing::off);

  Event(Event&&) = default;
  Event& operator=(Event&&) = default;
  ~Event() = default;

  // Marks the work queued so far on a stream of the same context.
  Status record(const Stream& stream) const noexcept;
  // Waits for the marked work. Faults in its data stay with the stream.
  Status synchronize() const noexcept;
  // Waits for both events, which need Timing::on.
  [[nodiscard]] Result<double> seconds_since(const Event& start) const noexcept;

 private:
  friend class Stream;
  explicit Event(std::shared_ptr<detail::EventState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::EventState> state_;
};

}  // namespace cuda

namespace detail {

// Owned memory of any kind. The deleter keeps alive whatever freeing needs.
struct Block {
  std::shared_ptr<void> memory;
  std::size_t count = 0;
  Place place = kHost;

  template <class T>
  [[nodiscard]] View<T> view() const noexcept {
    return ViewAccess::make(static_cast<T*>(memory.get()), memory ? count : 0, place);
  }
};

Result<Block> allocate_on(const cuda::Stream& stream, std::size_t count, std::size_t element_bytes);
Result<Block> allocate_pinned(const Context& context, std::size_t count, std::size_t element_bytes);
Result<Place> check_borrowed(const Context& context, const Extent& memory);

template <class T>
class Owner {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 256);

 public:
  Owner(Owner&&) = default;
  Owner& operator=(Owner&&) = default;

  // Empty once moved from.
  [[nodiscard]] View<T> view() & noexcept { return block_.view<T>(); }
  [[nodiscard]] View<const T> view() const& noexcept { return block_.view<const T>(); }
  void view() const&& = delete;  // it would outlive the memory
  [[nodiscard]] std::size_t size() const noexcept { return view().size(); }

 protected:
  explicit Owner(Block block) : block_(std::move(block)) {}
  ~Owner() = default;

 private:
  Block block_;
};

}  // namespace detail

namespace cuda {

// Device memory from the context's pool, allocated and freed in the order of one stream. Another
// stream that uses it must first wait for that one, and be joined before it is destroyed.
template <class T>
class Buffer : public detail::Owner<T> {
 public:
  // The contents are undefined.
  static Result<Buffer> allocate(const Stream& stream, std::size_t count) {
    Result<detail::Block> block = detail::allocate_on(stream, count, sizeof(T));
    if (!block.ok()) return block.status();
    return Buffer(*std::move(block));
  }

  // Allocates and queues a copy. `from` must stay alive until the copy has run.
  static Result<Buffer> copy_of(const Stream& stream, View<const T> from) {
    Result<Buffer> buffer = allocate(stream, from.size());
    if (!buffer.ok()) return buffer;
    if (Status copied = stream.copy(from, buffer->view()); !copied.ok()) return copied;
    return buffer;
  }

 private:
  using detail::Owner<T>::Owner;
};

// Page-locked host memory, which copies can use without the host waiting. Its view is a host view.
// Destroying it waits for the whole device.
template <class T>
class PinnedBuffer : public detail::Owner<T> {
 public:
  static Result<PinnedBuffer> allocate(const Context& context, std::size_t count) {
    Result<detail::Block> block = detail::allocate_pinned(context, count, sizeof(T));
    if (!block.ok()) return block.status();
    return PinnedBuffer(*std::move(block));
  }

 private:
  using detail::Owner<T>::Owner;
};

// A view of memory that the caller owns: on the context's device, managed, or pinned. The pointer
// and its length are checked against the allocation here, and never again.
template <class T>
Result<View<T>> borrow(const Context& context, T* pointer, std::size_t count) {
  const Result<detail::Place> place =
      detail::check_borrowed(context, detail::extent(View<T>(pointer, count)));
  if (!place.ok()) return place.status();
  return detail::ViewAccess::make(pointer, count, *place);
}

}  // namespace cuda
}  // namespace kernstamp
