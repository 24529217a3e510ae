// Implements GPU contexts, streams, buffers, and the check on callers' pointers.
#include "handles.h"

namespace kernstamp::c {

Memory::Memory(const ks_plan* plan, const ks_stream* stream)
    : context_(required("plan", plan).context), stream_(stream) {
  const bool on_gpu = detail::ContextAccess::state(context_).device != nullptr;
  if (on_gpu && stream == nullptr) refuse("stream", "it is null, but the plan runs on a GPU");
  if (!on_gpu && stream != nullptr) refuse("stream", "the plan runs on the CPU, so it takes none");
}

detail::Extent Memory::extent(const char* name, const void* data, std::size_t count,
                              std::size_t element_bytes) const {
  detail::Extent extent{data, count, element_bytes};
  if (!detail::ContextAccess::state(context_).device || count == 0) return extent;
  const Result<detail::Place> place = detail::check_borrowed(context_, extent);
  if (!place.ok()) throw Error(Status(place.status()).about(name));
  extent.place = *place;
  return extent;
}

}  // namespace kernstamp::c

using namespace kernstamp;

// The stream is made first, as GCC 11 leaks the members of an aggregate that throws half built.
static ks_stream handle_of(const Context& gpu, cuda::Stream made) { return {gpu, std::move(made)}; }

ks_status ks_context_cuda(int device, ks_context** context, ks_error** error) {
  return c::create("context", context, error, [&] { return ks_context{*cuda::open(device)}; });
}

ks_status ks_stream_create(const ks_context* context, ks_stream** stream, ks_error** error) {
  return c::create("stream", stream, error, [&] {
    const Context& gpu = c::required("context", context).context;
    return handle_of(gpu, *cuda::Stream::create(gpu));
  });
}

ks_status ks_stream_borrow(const ks_context* context, void* native, ks_stream** stream,
                           ks_error** error) {
  return c::create("stream", stream, error, [&] {
    const Context& gpu = c::required("context", context).context;
    return handle_of(gpu, *cuda::Stream::borrow(gpu, static_cast<CUstream_st*>(native)));
  });
}

void* ks_stream_native(const ks_stream* stream) {
  return stream ? stream->stream.native() : nullptr;
}

ks_status ks_stream_copy(ks_stream* stream, void* to, const void* from, size_t bytes,
                         ks_error** error) {
  return c::guarded(error, [&] {
    const ks_stream& on = c::required("stream", stream);
    // Memory that CUDA knows must hold all the bytes. The rest is the host's.
    for (const auto& [name, data] :
         {std::pair<const char*, const void*>{"to", to}, {"from", from}}) {
      const Status found = detail::check_borrowed(on.context, {data, bytes}).status();
      if (found.number("required")) return Status(found).about(name);
    }
    return on.stream.copy(View(static_cast<const std::byte*>(from), bytes),
                          View(static_cast<std::byte*>(to), bytes));
  });
}

ks_status ks_stream_synchronize(ks_stream* stream, ks_error** error) {
  return c::guarded(error, [&] { return c::required("stream", stream).stream.synchronize(); });
}

void ks_stream_free(ks_stream* stream) { delete stream; }

ks_status ks_buffer_allocate(ks_stream* stream, size_t bytes, ks_buffer** buffer,
                             ks_error** error) {
  return c::create("buffer", buffer, error, [&] {
    return ks_buffer::of(
        *cuda::Buffer<std::byte>::allocate(c::required("stream", stream).stream, bytes));
  });
}

void* ks_buffer_data(const ks_buffer* buffer) { return buffer ? buffer->data.get() : nullptr; }

void ks_buffer_free(ks_buffer* buffer) { delete buffer; }
