// Makes cuda::open give a model of a GPU, on which work runs at once.
#include "cuda/model.h"

namespace kernstamp {

Result<std::unique_ptr<detail::Driver>> detail::open_driver(int ordinal, const cuda::Limits&) {
  static Model& model = *new Model;
  model.emulating = true;
  model.capacity = SIZE_MAX / 2;
  return model.driver(ordinal);
}

}  // namespace kernstamp
