// Reads the bags of an EmbeddingBagGroup, which in Python takes longer than all the rest of a call.
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "families.h"
#include "tensor_watch.h"
#include "torch.h"

namespace kernstamp::python {
namespace {

class Bag {
 public:
  enum Key : std::uint8_t {
    kForwardHooks,
    kForwardPreHooks,
    kBackwardHooks,
    kBackwardPreHooks,
    kByFrequency,
    kForward,
    kMaxNorm,
    kParameters,
    kWeight,
    kMode,
    kPadding,
    kSparse,
    kKeys
  };

  explicit Bag(nb::handle bag) : own_(checked(PyObject_GenericGetDict(bag.ptr(), nullptr))) {}

  // What is missing is None.
  nb::handle operator[](Key key) const { return item(own_, key); }
  [[nodiscard]] nb::handle table() const { return item((*this)[kParameters], kWeight); }

  [[nodiscard]] bool is_ordinary() const {
    const auto is_empty = [&](Key key) { return PyObject_Not((*this)[key].ptr()) == 1; };
    return is_empty(kForwardHooks) && is_empty(kForwardPreHooks) && is_empty(kBackwardHooks) &&
           is_empty(kBackwardPreHooks) && is_empty(kByFrequency) && (*this)[kForward].is_none() &&
           (*this)[kMaxNorm].is_none();
  }

 private:
  static nb::handle item(nb::handle dict, Key key) {
    static const auto words = [] {
      constexpr std::array<const char*, kKeys> kTexts = {"_forward_hooks",
                                                         "_forward_pre_hooks",
                                                         "_backward_hooks",
                                                         "_backward_pre_hooks",
                                                         "scale_grad_by_freq",
                                                         "forward",
                                                         "max_norm",
                                                         "_parameters",
                                                         "weight",
                                                         "mode",
                                                         "padding_idx",
                                                         "sparse"};
      std::array<PyObject*, kKeys> made{};
      std::ranges::transform(kTexts, made.begin(), PyUnicode_InternFromString);
      return made;
    }();
    PyObject* found = PyDict_Check(dict.ptr()) ? PyDict_GetItem(dict.ptr(), words[key]) : nullptr;
    return found != nullptr ? found : Py_None;
  }

  nb::object own_;
};

// Returns the tables, and a key that is equal for groups whose calls and gradients are alike. It
// returns None unless each bag is of one of the `kinds`, and only pools a plain parameter.
nb::any read_group(const nb::dict& modules, const nb::set& kinds) {
  const auto none = [] { return nb::borrow<nb::any>(nb::none()); };
  const Torch* torch = Torch::get();
  if (torch == nullptr || modules.empty() || torch->is_watched()) return none();
  nb::list tables;
  std::vector<PyObject*> met;
  std::string settings;
  for (const auto [name, module] : modules) {
    if (!kinds.contains(module.type())) return none();
    const Bag bag(module);
    const nb::handle table = bag.table();
    std::string_view mode;
    std::array<std::int64_t, 4> numbers{INT64_MIN};
    if (!bag.is_ordinary() || !torch->is_plain(table) || !nb::try_cast(bag[Bag::kMode], mode) ||
        !(bag[Bag::kPadding].is_none() || nb::try_cast(bag[Bag::kPadding], numbers[0]))) {
      return none();
    }
    numbers[1] = std::ranges::find(met, table.ptr()) - met.begin();  // Bags may share a table.
    numbers[2] = PyObject_IsTrue(bag[Bag::kSparse].ptr()) * 2 + (requires_grad(table) ? 1 : 0);
    numbers[3] = std::ssize(mode);
    settings.append(reinterpret_cast<const char*>(numbers.data()), sizeof numbers).append(mode);
    met.push_back(table.ptr());
    tables.append(table);
  }
  const nb::object memory = layouts(nb::tuple(tables), {});
  if (memory.is_none()) return none();
  const nb::tuple key = nb::make_tuple(memory, nb::bytes(settings.data(), settings.size()));
  return nb::borrow<nb::any>(nb::make_tuple(tables, key));
}

}  // namespace

void bind_group_module(nb::module_& module) { module.def("read_group", read_group); }

}  // namespace kernstamp::python
