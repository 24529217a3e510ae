#include "cuda/driver.h"

namespace kernstamp::detail {

Result<std::unique_ptr<Driver>> open_driver(int /*ordinal*/, const cuda::Limits& /*limits*/) {
  return Status(Code::unavailable, "CUDA is unavailable: kernstamp was built without it");
}

}  // namespace kernstamp::detail
