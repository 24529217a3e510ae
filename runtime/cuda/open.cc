// This is alone in its file, so that only a program which opens a GPU links the CUDA runtime.
#include "cuda/gpu.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::cuda {

Result<Context> open(int device, const Limits& limits) {
  if (device < 0) return Status(Code::invalid_argument, "GPU number {device} is negative", device);
  KERNSTAMP_ASSIGN(std::unique_ptr<detail::Driver> driver, detail::open_driver(device, limits));
  return detail::ContextAccess::make(std::make_shared<detail::Gpu>(std::move(driver), limits));
}

}  // namespace kernstamp::cuda
