#include "solve_vendor.h"

#include <cusolverDn.h>

#include <vector>

#include "cusolver/libraries.h"
#include "timing.h"

namespace kernstamp::bench {
namespace {

using cusolver::detail::check;
using cusolver::detail::for_type;

template <class T>
cuda::Buffer<T*> pointers_into(const cuda::Stream& stream, T* first, int batch, std::size_t step) {
  std::vector<T*> pointers(batch);
  for (int system = 0; system < batch; ++system) pointers[system] = first + system * step;
  cuda::Buffer<T*> buffer = *cuda::Buffer<T*>::copy_of(stream, pointers);
  stream.synchronize().throw_if_error();
  return buffer;
}

}  // namespace

template <class T>
double vendor_seconds(const Context& gpu, const cuda::Stream& stream, solve::Method method, int n,
                      View<T> a, View<T> b) {
  const auto batch = static_cast<int>(b.size() / n);
  auto matrices = pointers_into(stream, a.data(), batch, n * n);
  auto columns = pointers_into(stream, b.data(), batch, n);
  auto words = *cuda::Buffer<int>::allocate(stream, b.size() + batch);
  T** all_a = matrices.view().data();
  T** all_b = columns.view().data();
  int* info = words.view().data();
  const auto solver = *cusolver::dense_handle(stream.native());
  const auto blas = *cusolver::detail::blas_handle(stream.native());
  return gpu_seconds(gpu, stream, [&] {
    int bad_argument = 0;
    if (method == solve::Method::lu) {
      check("getrf", KERNSTAMP_ROUTINE(cublas, getrfBatched)(blas.get(), n, all_a, n, info + batch,
                                                             info, batch))
          .throw_if_error();
      check("getrs",
            KERNSTAMP_ROUTINE(cublas, getrsBatched)(blas.get(), CUBLAS_OP_N, n, 1, all_a, n,
                                                    info + batch, all_b, n, &bad_argument, batch))
          .throw_if_error();
    } else {
      check("potrf", KERNSTAMP_ROUTINE(cusolverDn, potrfBatched)(
                         solver.get(), CUBLAS_FILL_MODE_LOWER, n, all_a, n, info, batch))
          .throw_if_error();
      check("potrs",
            KERNSTAMP_ROUTINE(cusolverDn, potrsBatched)(solver.get(), CUBLAS_FILL_MODE_LOWER, n, 1,
                                                        all_a, n, all_b, n, info, batch))
          .throw_if_error();
    }
  });
}

template double vendor_seconds(const Context&, const cuda::Stream&, solve::Method, int, View<float>,
                               View<float>);
template double vendor_seconds(const Context&, const cuda::Stream&, solve::Method, int,
                               View<double>, View<double>);

double handle_seconds() {
  constexpr int kLookUps = 10'000;
  const auto look_up = [] { cusolver::dense_handle().status().throw_if_error(); };
  look_up();
  return cpu_seconds([&] {
           for (int i = 0; i < kLookUps; ++i) look_up();
         }) /
         kLookUps;
}

}  // namespace kernstamp::bench
