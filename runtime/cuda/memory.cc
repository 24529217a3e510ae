#include "cuda/gpu.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/queue.h"

namespace kernstamp::detail {

Result<Block> allocate_on(const cuda::Stream& stream, std::size_t count,
                          std::size_t element_bytes) {
  const std::shared_ptr<Queue>& queue = StreamAccess::queue(stream);
  if (!queue) return moved_from("stream");
  if (!size_fits(count, element_bytes)) return too_large("buffer", count, element_bytes);
  if (count == 0) return Block{nullptr, 0, queue->place()};
  const std::size_t bytes = count * element_bytes;
  KERNSTAMP_ASSIGN(void* const memory, queue->gpu().allocate(bytes, queue->native()));
  const auto free = [queue, bytes](void* data) { queue->gpu().free(data, bytes, queue->native()); };
  return Block{std::shared_ptr<void>(memory, free), count, queue->place()};
}

Result<Block> allocate_pinned(const Context& context, std::size_t count,
                              std::size_t element_bytes) {
  KERNSTAMP_ASSIGN(Gpu* const gpu, Gpu::of(context));
  if (!size_fits(count, element_bytes)) return too_large("buffer", count, element_bytes);
  if (count == 0) return Block{};
  Driver& driver = gpu->driver();
  const Result<void*> memory = driver.allocate_pinned(count * element_bytes);
  if (memory.status().code() == Code::out_of_memory) {
    return Status(Code::out_of_memory, "the host cannot pin {bytes} bytes", count * element_bytes);
  }
  KERNSTAMP_TRY(memory.status());
  const auto free = [context, &driver](void* data) { driver.free_pinned(data); };
  return Block{std::shared_ptr<void>(*memory, free), count, kHost};
}

Result<Place> check_borrowed(const Context& context, const Extent& memory) {
  KERNSTAMP_ASSIGN(Gpu* const gpu, Gpu::of(context));
  if (!is_usable(memory, kHost, 1)) return unusable("pointer", memory, kHost, 1);
  const Place place = ContextAccess::state(context).place;
  if (memory.size == 0) return place;

  Driver& driver = gpu->driver();
  KERNSTAMP_ASSIGN(const Allocation& found, driver.allocation_of(memory.data));
  if (found.kind == Allocation::Kind::unknown) {
    return Status(Code::invalid_argument, "the pointer is not in device, managed or pinned memory")
        .blame("pointer");
  }
  if (found.kind == Allocation::Kind::device && found.ordinal != driver.properties().ordinal) {
    return Status(Code::invalid_argument,
                  "the pointer is on GPU {have}, but the context is on GPU {required}",
                  found.ordinal, driver.properties().ordinal)
        .blame("pointer");
  }
  if (found.bytes_left < memory.bytes()) {
    return Status(Code::invalid_argument,
                  "{required} bytes were claimed, but the allocation ends {have} past the pointer",
                  memory.bytes(), found.bytes_left)
        .blame("pointer");
  }
  return place;
}

}  // namespace kernstamp::detail
