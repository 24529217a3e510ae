#include <cmath>

#include "row_norm/family.h"

void RowNormFamily::run(const Call& call) {
  for (std::size_t first = 0; first < call.rows * call.dim; first += call.dim) {
    double length = 0;
    for (std::size_t i = first; i < first + call.dim; ++i) length = std::hypot(length, call.x[i]);
    for (std::size_t i = first; i < first + call.dim; ++i) {
      call.y[i] = length == 0 ? 0 : static_cast<float>(call.x[i] / length);
    }
  }
}
