#include "kernstamp/detail/uploads.h"

#include "cuda/gpu.h"

namespace kernstamp::detail {

Uploads::~Uploads() {
  if (!buffers_.empty()) static_cast<void>((*Gpu::of(context_))->driver().synchronize_device());
}

Result<const void*> Uploads::add_bytes(View<const std::byte> bytes) {
  if (!ContextAccess::state(context_).device) return static_cast<const void*>(bytes.data());
  if (!stream_) {
    KERNSTAMP_ASSIGN(stream_, cuda::Stream::create(context_));
  }
  auto buffer = cuda::Buffer<std::byte>::copy_of(*stream_, bytes);
  KERNSTAMP_TRY(stream_->synchronize());
  KERNSTAMP_TRY(buffer.status());
  return static_cast<const void*>(buffers_.emplace_back(*std::move(buffer)).view().data());
}

}  // namespace kernstamp::detail
