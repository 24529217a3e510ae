// lwe.py checks shapes and makes the arrays dense, and these run the work.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <optional>
#include <tuple>

#include "array.h"
#include "device.h"
#include "families.h"
#include "kernstamp/detail/lwe/access.h"
#include "lwe/plain_key.h"

namespace kernstamp::python {
namespace {

using lwe::detail::Access;

// The first six members of lwe::Problem.
using Numbers = std::tuple<std::size_t, std::size_t, int, int, int, int>;

lwe::Plan plan_for(const Context& context, const Numbers& numbers, std::size_t count) {
  return cached<lwe::Plan>(
      std::pair(place_of(context), numbers), {count}, [&](const Sizes& typical) {
        lwe::register_kernels(context).throw_if_error();
        return *lwe::plan(context,
                          std::apply([](auto... all) { return lwe::Problem{all...}; }, numbers),
                          {.typical = typical});
      });
}

// One call's plan and memory.
class Run {
 public:
  // `ciphertexts` has a row for each in the batch, or is null.
  Run(const Numbers& numbers, const Array* ciphertexts, Stream* stream)
      : plan_(plan_for(
            context_of(stream), numbers,
            ciphertexts != nullptr && ciphertexts->ndim() == 2 ? ciphertexts->shape(0) : 0)),
        place_(place_of(context_of(stream))),
        stream_(stream) {}

  template <class View = lwe::ConstWords>
  [[nodiscard]] View words(const Array& array) const {
    return Access::words<View>({array.data(), array.size(), array.item_bytes(), place_});
  }

  // From None, an Array or an LweKey.
  [[nodiscard]] lwe::KeyView key(nb::handle given) const {
    if (given.is_none()) return {};
    if (nb::isinstance<Array>(given)) return words(nb::cast<const Array&>(given));
    return nb::cast<const lwe::Key&>(given);
  }

  [[nodiscard]] std::optional<IndexView> indices(const Array* array) const {
    if (array == nullptr) return {};
    if (array->item_bytes() == 4) return array->view<const std::int32_t>(place_);
    return array->view<const std::int64_t>(place_);
  }

  template <class Work>
  void submit(const Work& work) const {
    run_on(stream_,
           [&](const cuda::Stream* on) { return on ? plan_.run(work, *on) : plan_.run(work); });
  }

  [[nodiscard]] lwe::Key prepare(const Array& plain) const {
    Result<lwe::Key> made = Status();
    run_on(stream_, [&](const cuda::Stream* on) {
      made = on ? plan_.prepare(words(plain), *on) : plan_.prepare(words(plain));
      return made.status();
    });
    return *made;
  }

 private:
  lwe::Plan plan_;
  detail::Place place_;
  Stream* stream_;
};

lwe::Key prepare(const Numbers& numbers, const Array& plain, Stream* stream) {
  return Run(numbers, nullptr, stream).prepare(plain);
}

void expand(const Numbers& numbers, const Array& list, const Array& out, Stream* stream) {
  const Run run(numbers, &out, stream);
  run.submit(lwe::Expand{run.words(list), run.words<lwe::Words>(out)});
}

void keyswitch(const Numbers& numbers, const Array& in, nb::handle key, const Array& out,
               const Array* in_index, const Array* out_index, Stream* stream) {
  const Run run(numbers, &in, stream);
  run.submit(lwe::Keyswitch{run.words(in), run.key(key), run.words<lwe::Words>(out),
                            run.indices(in_index), run.indices(out_index)});
}

void rerandomize(const Numbers& numbers, const Array& ciphertexts, const Array& zeros,
                 nb::handle key, Stream* stream) {
  const Run run(numbers, &ciphertexts, stream);
  run.submit(lwe::Rerandomize{run.words<lwe::Words>(ciphertexts), run.words(zeros), run.key(key)});
}

void copy_key(const lwe::Key& key, const Array& plain, Stream* stream) {
  run_on(stream, [&](const cuda::Stream* on) {
    return lwe::detail::copy_plain_key(key, plain.data(), on);
  });
}

Numbers parameters(const std::string& name) {
  const lwe::Problem set = *lwe::parameters(name);
  return {set.input_dimension, set.output_dimension, set.base_log,
          set.levels,          set.input_bits,       set.output_bits};
}

// Dimensions play no part in the choice.
nb::tuple explain(int device, const std::string& words, int base_log, int levels) {
  const Numbers numbers{1,
                        base_log == 0 && levels == 0 ? 0 : 1,
                        base_log,
                        levels,
                        words == "u32" ? 32 : 64,
                        words == "u64" ? 64 : 32};
  return describe(plan_for(context_on(device), numbers, 0));
}

}  // namespace

void bind_lwe(nb::module_& module) {
  const nb::arg one;
  const auto optional = nb::arg().none();
  const nb::class_<lwe::Key> key(module, "LweKey");
  module.attr("LWE_MAX_DIMENSION") = lwe::kMaxDimension;
  module.def("lwe_parameters", parameters);
  module.def("lwe_prepare", prepare, one, one, optional);
  module.def("lwe_copy_key", copy_key, one, one, optional);
  module.def("lwe_expand", expand, one, one, one, optional);
  module.def("lwe_keyswitch", keyswitch, one, one, one, one, optional, optional, optional);
  module.def("lwe_rerandomize", rerandomize, one, one, one, optional, optional);
  module.def("explain_lwe", explain);
}

}  // namespace kernstamp::python
