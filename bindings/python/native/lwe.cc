// _lwe.py checks shapes and makes the arrays dense, and these run the work.
#include "array.h"
#include "device.h"
#include "families.h"
#include "kernstamp/detail/lwe/access.h"
#include "lwe/plain_key.h"
#include "lwe/validate.h"

namespace kernstamp::python {
namespace {

using lwe::detail::Access;

// These are the first six members of lwe::Problem.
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

template <class View = lwe::ConstWords>
View words(const Array& array, const Stream* stream) {
  return Access::words<View>(
      {array.data(), array.size(), array.item_bytes(), place_of(context_of(stream))});
}

// `given` is None, an Array or an LweKey.
lwe::KeyView key_of(nb::handle given, const Stream* stream) {
  if (given.is_none()) return {};
  if (nb::isinstance<Array>(given)) return words(nb::cast<const Array&>(given), stream);
  return nb::cast<const lwe::Key&>(given);
}

lwe::Key prepare(const Numbers& numbers, const Array& plain, Stream* stream) {
  const lwe::Plan plan = plan_for(context_of(stream), numbers, 0);
  const lwe::ConstWords view = words(plain, stream);
  Result<lwe::Key> made = Status();
  run_on(stream, [&](const cuda::Stream* on) {
    made = on ? plan.prepare(view, *on) : plan.prepare(view);
    return made.status();
  });
  return *made;
}

template <lwe::Work W>
void run(Stream* stream, int threads, const lwe::Plan& plan, const W& work) {
  run_on(stream, [&](const cuda::Stream* on) {
    return on ? plan.run(work, *on) : plan.run(work, threads);
  });
}

void expand(const Numbers& numbers, const Array& list, const Array& out, Stream* stream,
            int threads) {
  run(stream, threads, plan_for(context_of(stream), numbers, out.shape(0)),
      lwe::Expand{words(list, stream), words<lwe::Words>(out, stream)});
}

void keyswitch(const Numbers& numbers, const Array& in, nb::handle key, const Array& out,
               const Array* in_index, const Array* out_index, Stream* stream, int threads) {
  const Context& context = context_of(stream);
  lwe::Keyswitch work{words(in, stream), key_of(key, stream), words<lwe::Words>(out, stream)};
  if (in_index != nullptr) work.in_index = in_index->index_view(place_of(context));
  if (out_index != nullptr) work.out_index = out_index->index_view(place_of(context));
  run(stream, threads, plan_for(context, numbers, in.shape(0)), work);
}

void rerandomize(const Numbers& numbers, const Array& ciphertexts, const Array& zeros,
                 nb::handle key, Stream* stream, int threads) {
  run(stream, threads, plan_for(context_of(stream), numbers, ciphertexts.shape(0)),
      lwe::Rerandomize{words<lwe::Words>(ciphertexts, stream), words(zeros, stream),
                       key_of(key, stream)});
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
Explanation explain(int device, const std::string& words, int base_log, int levels) {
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
  const nb::class_<lwe::Key> key(module, "LweKey");
  module.attr("LWE_MAX_DIMENSION") = lwe::kMaxDimension;
  module.def("lwe_parameters", parameters);
  module.def("lwe_check_list", [](std::size_t dimension, std::size_t words, std::size_t count) {
    lwe::detail::check_list("list", dimension, words, count).throw_if_error();
  });
  module.def("lwe_prepare", prepare, kArg, kArg, kOrNone);
  module.def("lwe_copy_key", copy_key, kArg, kArg, kOrNone);
  module.def("lwe_expand", expand, kArg, kArg, kArg, kOrNone, kArg);
  module.def("lwe_keyswitch", keyswitch, kArg, kArg, kArg, kArg, kOrNone, kOrNone, kOrNone, kArg);
  module.def("lwe_rerandomize", rerandomize, kArg, kArg, kArg, kOrNone, kOrNone, kArg);
  module.def("explain_lwe", explain, "device"_a, "words"_a, "base_log"_a, "levels"_a);
}

}  // namespace kernstamp::python
