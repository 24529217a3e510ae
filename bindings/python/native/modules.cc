#include "modules.h"

#include <algorithm>
#include <array>

#include "families.h"
#include "look_up.h"
#include "module_call.h"
#include "settings.h"

namespace kernstamp::python {
namespace {

bool is_float(Element element) {
  return element == Element::f32 || element == Element::f16 || element == Element::bf16;
}

// Reads a module's dictionary, since its attributes take microseconds to find.
class Module {
 public:
  explicit Module(nb::handle module)
      : module_(module), own_(checked(PyObject_GenericGetDict(module.ptr(), nullptr))) {}

  enum Key : std::uint8_t {
    kParameters,
    kBuffers,
    kWeight,
    kLike,
    kFormat,
    kMaxNorm,
    kMode,
    kPadding,
    kHasLast,
    kByFrequency,
    kWait,
    kUnpooled
  };

  static nb::handle word(Key key) {
    static const auto words = [] {
      constexpr std::array kTexts = {"_parameters",
                                     "_buffers",
                                     "weight",
                                     "_like",
                                     "format",
                                     "max_norm",
                                     "mode",
                                     "padding_idx",
                                     "include_last_offset",
                                     "scale_grad_by_freq",
                                     "wait",
                                     "unpooled"};
      std::array<nb::handle, kTexts.size()> made;
      std::ranges::transform(kTexts, made.begin(), PyUnicode_InternFromString);
      return made;
    }();
    return words[key];
  }

  // What is missing is None.
  nb::object operator[](Key key) const { return item(own_, key); }
  [[nodiscard]] bool says(Key key) const { return PyObject_IsTrue((*this)[key].ptr()) == 1; }

  // Returns false unless a kernel can do just what the module would with these.
  bool take_table(const Torch& torch, nb::handle input) {
    if (!torch.is_plain(input) || !(*this)[kMaxNorm].is_none()) return false;
    format = (*this)[kFormat];
    const nb::object holder = (*this)[format.is_none() ? kParameters : kBuffers];
    table = item(holder, kWeight);
    const nb::object like = format.is_none() ? table : item(holder, kLike);
    if (!torch.is_plain(table) || !torch.is_plain(like) || torch.is_watched()) return false;
    nb::dlpack::dltensor layout;
    if (!torch.describe(table, layout) || layout.ndim != 2) return false;
    const std::optional<int> found = device_in(layout);
    const Array rows(layout);
    device = found.value_or(kCpu);
    output = format.is_none() ? rows.element() : torch.element_of(dtype_of(like));
    // A float table with gaps within its rows is torch's, since we would copy all of it.
    return found && is_float(output) && (device == kCpu || KERNSTAMP_HAS_CUDA != 0) &&
           (format.is_none() ? rows.has_rows() : rows.element() == Element::u8);
  }

  nb::object look_up(const Torch& torch, LookUp given) const {
    given.output = output;
    if (device != kCpu && PyObject_IsTrue(nb::getattr(module_, word(kWait)).ptr()) == 1) {
      given.wait = module_;
    }
    try {
      return python::look_up(torch, Lead("table", table, {device}, true), given);
    } catch (const Error& error) {
      set_error(error.status());
    } catch (nb::python_error& error) {
      error.restore();
    }
    nb::python_error raised;
    if (!raised.matches(imported("kernstamp._errors", "Error"))) throw std::move(raised);
    const nb::object named = imported("kernstamp.torch._models", "named")(raised.value(), module_);
    PyErr_SetObject(named.type().ptr(), named.ptr());
    throw nb::python_error();
  }

  nb::object table, format;
  Element output = Element::other;
  int device = kCpu;

 private:
  static nb::object item(nb::handle dict, Key key) {
    PyObject* found =
        PyDict_Check(dict.ptr()) ? PyDict_GetItem(dict.ptr(), word(key).ptr()) : nullptr;
    return found != nullptr ? nb::borrow(found) : nb::none();
  }

  nb::handle module_;
  nb::object own_;
};

// These functions of the package make results that need a gradient. They are never released.
nb::handle record_bags, record_rows;

void install_gradients(nb::object of_bags, nb::object of_rows) {
  record_bags = of_bags.release();
  record_rows = of_rows.release();
}

}  // namespace

nb::object pool_bags(nb::handle bag, nb::handle input, nb::handle offsets, nb::handle weights) {
  take_call_slot(bag);
  const Torch* torch = Torch::get();
  Module own(bag);
  if (torch == nullptr || !own.take_table(*torch, input) ||
      !(offsets.is_none() || torch->is_plain(offsets))) {
    return nb::none();
  }
  const nb::object mode = own[Module::kMode], padding = own[Module::kPadding];
  std::string_view word;
  if (!nb::try_cast(mode, word) || !(word == "sum" || word == "mean" || word == "max") ||
      !(weights.is_none() || (word == "sum" && torch->is_plain(weights)))) {
    return nb::none();
  }
  if (word == "max" && own.says(Module::kByFrequency)) return nb::none();  // torch refuses that.
  const bool trains = torch->records_gradients() &&
                      (requires_grad(own.table) || (!weights.is_none() && requires_grad(weights)));
  nb::object result = own.look_up(*torch, {own.table, own.format, mode, padding, input, offsets,
                                           weights, own.says(Module::kHasLast)});
  if (!trains || result.is_none()) return result;
  return record_bags(result, bag, own.table, input, offsets, weights);
}

// An embedding's padding_idx only stops its gradient.
nb::object embed(nb::handle embedding, nb::handle input) {
  take_call_slot(embedding);
  const Torch* torch = Torch::get();
  Module own(embedding);
  if (torch == nullptr || !own.take_table(*torch, input)) return nb::none();
  // torch can be captured on a stream that has had no call before.
  if (own.device != kCpu && own.format.is_none() &&
      is_capturing(own.device, torch->current_stream(own.device))) {
    return nb::none();
  }
  const bool trains = torch->records_gradients() && requires_grad(own.table);
  nb::object result =
      own.look_up(*torch, {own.table, own.format, Module::word(Module::kUnpooled), Py_None, input});
  if (!trains || result.is_none()) return result;
  return record_rows(result, embedding, own.table, input);
}

void bind_modules(nb::module_& module) {
  module.def("install_gradients", install_gradients);
  module.def("pool_bags", pool_bags, kArg, kOrNone, kOrNone, kOrNone,
             nb::sig("def pool_bags(bag: object, input: object, offsets: object, weights: object, "
                     "/) -> typing.Any"));
  module.def("embed", embed, kArg, kOrNone,
             nb::sig("def embed(embedding: object, input: object, /) -> typing.Any"));
}

}  // namespace kernstamp::python
