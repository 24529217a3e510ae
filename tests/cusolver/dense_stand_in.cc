// cusolver/dense.h on the scalar reference, for a GPU whose memory is the host's.
#include <algorithm>
#include <vector>

#include "cusolver/dense.h"
#include "kernstamp/detail/solve/types.h"
#include "solve/reference.h"

namespace kernstamp::cusolver::detail {
namespace {

using solve::detail::Call;

// Calls `prepare(call)` to say what is done to each system, which is found through its pointers.
template <class Prepare>
Status on_each(solve::Type type, const Packed& packed, const Prepare& prepare) {
  const solve::Method method = packed.lu         ? solve::Method::lu
                               : packed.cholesky ? solve::Method::cholesky
                                                 : solve::Method::qr;
  for (int system = 0; system < packed.systems; ++system) {
    std::int32_t unused = 0;
    Call call{};
    call.batch = 1;
    call.n = packed.n;
    call.a = {packed.a_pointers[system], 0, 1, packed.rows};
    call.b = call.x = {packed.x_pointers[system], 0, 1, packed.rows};
    call.pivots = packed.pivots + system * packed.n;
    call.info = &unused;
    prepare(call, system);
    if (Status status = solve::detail::run_reference({type, method, packed.n, packed.rows}, call);
        !status.ok()) {
      return status;
    }
    // potrf does not promise what it leaves where it stopped.
    if (const int failed = *call.info - 1; packed.cholesky && !call.factored && failed >= 0) {
      solve::detail::with_type(type, [&]<class T>(T) {
        T& element = static_cast<T*>(call.a.data)[failed * (packed.n + 1)];
        if (std::real(element) > 0 && std::isfinite(std::real(element))) {
          *call.info = 0;  // only our own rule objects to a pivot that is merely small
        } else {
          element = 1;
        }
      });
    }
  }
  return {};
}

}  // namespace

Result<int> scratch_elements(solve::Type, const Packed&, CUstream_st*) noexcept { return 0; }

Status factor(solve::Type type, const Packed& packed, CUstream_st*) noexcept {
  return on_each(type, packed, [&](Call& call, int system) {
    call.factors = call.a;
    call.info = packed.infos + system;
    if (packed.is_qr()) call.rhs = packed.rhs;
  });
}

Status substitute(solve::Type type, const Packed& packed, CUstream_st*) noexcept {
  return on_each(type, packed, [&](Call& call, int) {
    call.factored = true;
    call.rhs = packed.rhs;
  });
}

}  // namespace kernstamp::cusolver::detail
