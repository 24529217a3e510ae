#include "kernstamp/detail/testing/placer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "kernstamp/detail/registry.h"

namespace kernstamp::detail {

Placer::Placer(const Context& context) : context_(context) {
  if (ContextAccess::state(context).device) stream_ = cuda::Stream::create(context).value();
}

Extent Placer::place_bytes(const void* data, std::size_t bytes, Guard guard, std::size_t shift) {
  if (stream_) {
    using Bytes = cuda::Buffer<std::byte>;
    const auto buffer = std::make_shared<Bytes>(Bytes::allocate(*stream_, shift + bytes).value());
    arrays_.push_back(buffer);
    const View<std::byte> view = buffer->view().slice(shift);
    copy(View(static_cast<const std::byte*>(data), bytes), view);
    return extent(view);
  }
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t open = (shift + bytes + page - 1) / page * page;
  const std::size_t mapped = open + 2 * page;
  void* start = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  arrays_.emplace_back(start, [mapped](void* memory) { munmap(memory, mapped); });
  std::byte* first = static_cast<std::byte*>(start) + page;
  // qemu refuses a length of 0.
  if (open != 0 && mprotect(first, open, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  first += guard == Guard::after ? open - bytes : shift;
  if (bytes != 0) std::memcpy(first, data, bytes);
  return {first, bytes};
}

}  // namespace kernstamp::detail
