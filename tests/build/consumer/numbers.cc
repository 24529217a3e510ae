// Prints results that this project's floating-point flags would change, were they to reach them.
#include <kernstamp/embedding_bag.h>
#include <kernstamp/solve.h>

#include <bit>
#include <cmath>
#include <complex>
#include <cstdio>
#include <vector>

namespace eb = kernstamp::embedding_bag;
namespace solve = kernstamp::solve;

template <class T>
T solved(solve::Type type, T a, T b, std::int32_t& info) {
  const kernstamp::View<T> x(&b, 1);
  solve::plan({}, {type, solve::Method::lu, 1})
      ->run(solve::Solve{1, kernstamp::View(&a, 1), x, x, 1, {&info, 1}})
      .throw_if_error();
  return b;
}

int main(int count, char**) {
  // Without optimisation these are functions, and the linker meets this file's copies first.
  const float nan = std::bit_cast<float>(0x7FC00000 + count - 1);
  const std::complex<float> large(0x1p100F, 0x1p100F);
  std::complex<float> own = large;
  own /= large;
  volatile bool used = std::isfinite(nan) && std::isnan(nan) && own.real() > std::fabs(nan);
  static_cast<void>(used);

  std::int32_t info = 0;
  solved(solve::Type::f32, nan, 1.0F, info);
  std::printf("NaN gives info %d\n", info);
  std::printf("a quotient is %g\n", solved(solve::Type::c64, large, large, info).real());
  // Rounded first to the x87's 64 bits, this quotient would be one place lower.
  const double quotient =
      solved(solve::Type::f64, std::bit_cast<double>(0x3FEFFFFFFFFFFFFFULL), double{1}, info);
  std::printf("a double is %a\n", quotient);

  const std::vector<float> table = {1, nan, 2};
  const std::vector<std::int64_t> indices = {0, 1, 2};
  std::vector<float> out(1);
  eb::plan({}, {.dim = 1, .mode = eb::Mode::max})
      ->run({.table = table, .indices = indices, .out = out, .bag_size = 3})
      .throw_if_error();
  std::vector<std::uint8_t> packed(11);
  std::printf("the max is %x\n%s\n", std::bit_cast<unsigned>(out[0]),
              eb::quantize(eb::Table::u8_rowwise, 3, table, packed).message().c_str());
}
