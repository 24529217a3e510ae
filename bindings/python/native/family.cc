#include "family.h"

#include <optional>
#include <set>

#include "call.h"
#include "device.h"
#include "families.h"
#include "family_problem.h"
#include "settings.h"

namespace kernstamp::python {
namespace {

using detail::DeclaredArgument;
using detail::ElementType;
using detail::Length;
using Role = DeclaredArgument::Role;

constexpr const char* kHelpers = "kernstamp._family";

class Invocation {
 public:
  Invocation(const Family& family, std::size_t operation)
      : family_(family),
        operation_(family.signature().operations[operation]),
        problem_(family),
        bound_{operation} {
    for (std::size_t i = 0; i < operation_.dimensions.size(); ++i)
      dimensions_[i].name = operation_.dimensions[i];
  }

  // Inputs and scalars may be given by position, and anything by keyword.
  void match(const nb::tuple& positional, const nb::dict& keywords) {
    std::size_t used = 0;
    for (std::size_t i = 0; i < count() && used < positional.size(); ++i) {
      if (argument(i).role != Role::out) given_[i] = positional[used++];
    }
    if (used < positional.size()) {
      refuse("{} takes {} arguments by position, and was given {}", operation_.name, used,
             positional.size());
    }
    for (const auto [key, value] : keywords) {
      if (!take_keyword(nb::cast<std::string_view>(key), value)) {
        refuse("{} has no argument or axis named {!r}", operation_.name, key);
      }
    }
  }

  nb::object run() {
    // With no array to follow, the results are NumPy's.
    static const nb::handle kNothing = nb::list().release();
    const std::optional<std::size_t> first = lead();
    Call call(first ? Lead(argument(*first).name, given_[*first]) : Lead("out", kNothing), wait_);
    bound_.place = call.memory();
    // Inputs come first, since they decide whether an output joins a graph of gradients.
    for (const bool inputs : {true, false}) {
      for (std::size_t i = 0; i < count(); ++i) {
        if ((argument(i).role == Role::in) == inputs) take(call, i);
      }
    }
    for (std::size_t i = 0; i < operation_.dimensions.size(); ++i) {
      const auto& [name, value, source] = dimensions_[i];
      if (!value) refuse("{0}: no array implies it, so give {0}=", name);
      bound_.dimensions[i] = *value;
    }
    const auto& sizes = bound_.dimensions;
    const detail::ErasedPlan plan = problem_.plan(call.context(), {sizes[0], sizes[1], sizes[2]});

    std::array<nb::object, detail::kMaxArguments> made;
    const bool in_python = needs_python(call);
    for (std::size_t i = 0; i < count(); ++i) {
      if (argument(i).role == Role::out && !given_[i].is_valid())
        made[i] = make(call, i, in_python);
    }
    Stream* stream = call.stream();
    run_on(stream, [&](const cuda::Stream* on) { return family_.run(*plan, bound_, on); });
    // A graph may read the plan's state long after the cache has dropped it.
    static auto& captured = *new std::set<detail::ErasedPlan>;
    if (stream != nullptr && stream->captured()) captured.insert(plan);
    return results(call, made, in_python);
  }

  // An error about a length is about the array that has it.
  [[nodiscard]] Status blamed(Status status) const {
    for (const std::span<const Variable> all : {std::span(problem_.axes), std::span(dimensions_)}) {
      for (const auto& [name, value, source] : all) {
        if (source != nullptr && status.argument() == name) return std::move(status).blame(source);
      }
    }
    return status;
  }

 private:
  [[nodiscard]] std::size_t count() const { return operation_.arguments.size(); }
  [[nodiscard]] const DeclaredArgument& argument(std::size_t i) const {
    return operation_.arguments[i];
  }
  Variable& variable(const Length& length) {
    return length.kind == Length::Kind::axis ? problem_.axes[length.value]
                                             : dimensions_[length.value];
  }

  bool take_keyword(std::string_view keyword, nb::handle value) {
    if (keyword == "wait") return wait_ = value, true;
    for (std::size_t i = 0; i < count(); ++i) {
      if (keyword != argument(i).name) continue;
      if (given_[i].is_valid()) refuse("{}: it was given twice", keyword);
      if (argument(i).role != Role::out || !value.is_none()) given_[i] = value;
      return true;
    }
    for (Variable& each : std::span(dimensions_).first(operation_.dimensions.size())) {
      if (keyword == each.name) return each.value = whole_number(each.name, value, INT64_MAX), true;
    }
    return problem_.take(keyword, value);
  }

  [[nodiscard]] std::optional<std::size_t> lead() const {
    for (const bool outputs : {false, true}) {
      for (std::size_t i = 0; i < count(); ++i) {
        const Role role = argument(i).role;
        if (role != Role::scalar && (role == Role::out) == outputs && given_[i].is_valid())
          return i;
      }
    }
    return std::nullopt;
  }

  // There is one, unless the axis that decides it is still open.
  [[nodiscard]] std::span<const ElementType> elements_of(const DeclaredArgument& array) const {
    const auto word = array.element_axis < 0 ? 0 : problem_.axes[array.element_axis].value;
    return word ? array.elements.subspan(*word, 1) : array.elements;
  }

  void take(Call& call, std::size_t i) {
    const DeclaredArgument& declared = argument(i);
    if (declared.role == Role::scalar)
      return void(bound_.scalars[i] = scalar_value(declared, given_[i]));
    if (!given_[i].is_valid() && declared.role == Role::out) return;
    if (!given_[i].is_valid()) refuse("{}: it must be given", declared.name);

    const bool is_input = declared.role == Role::in;
    const std::span<const ElementType> allowed = elements_of(declared);
    const auto element_of = [&](const Array& array) {
      const std::string_view dtype = array.dtype();
      return std::ranges::find_if(allowed,
                                  [&](const ElementType& each) { return dtype == each.dtype; });
    };
    const Array* array = is_input ? call.direct(given_[i]) : call.direct_output(given_[i]);
    if (array == nullptr || element_of(*array) == allowed.end() ||
        array->ndim() != declared.shape.size() ||
        !(is_input ? family_.reads(*array) : array->dense())) {
      nb::list dtypes;
      for (const ElementType& each : allowed) dtypes.append(each.dtype);
      array = call.keep(imported(kHelpers, is_input ? "take_input" : "take_output")(
          nb::cast(&family_, nb::rv_policy::reference), call.place(), declared.name, given_[i],
          dtypes, declared.shape.size()));
    }
    bound_.arrays[i] = array;
    if (declared.element_axis >= 0 && !problem_.axes[declared.element_axis].value) {
      problem_.axes[declared.element_axis].value = element_of(*array) - allowed.begin();
    }
    match_shape(call, declared, *array);
  }

  void match_shape(const Call& call, const DeclaredArgument& declared, const Array& array) {
    bool matches = true;
    for (std::size_t at = 0; at < array.ndim(); ++at) {
      const Length& length = declared.shape[at];
      if (length.kind != Length::Kind::constant && !variable(length).value) {
        variable(length) = {variable(length).name, array.shape(at), declared.name};
      }
      matches = matches && array.shape(at) == length_of(length);
    }
    if (matches) return;
    // If an earlier array has made a problem that is refused, that is the cause.
    const auto is_own = [&](const Variable& each) { return each.source == declared.name; };
    if (problem_.is_whole() && std::ranges::none_of(problem_.axes, is_own))
      problem_.plan(call.context(), {});
    nb::list shape, wanted;
    for (std::size_t at = 0; at < array.ndim(); ++at) {
      const Length& length = declared.shape[at];
      shape.append(array.shape(at));
      const bool is_open = length.kind != Length::Kind::constant && is_own(variable(length));
      wanted.append(is_open ? variable(length).name : std::to_string(length_of(length)));
    }
    refuse("{}: its shape is {}, but must be ({})", declared.name, nb::tuple(shape),
           nb::str(", ").attr("join")(wanted));
  }

  std::uint64_t length_of(const Length& length) {
    return length.kind == Length::Kind::constant ? length.value
                                                 : variable(length).value.value_or(0);
  }

  [[nodiscard]] bool needs_python(const Call& call) const {
    return call.has_place() ||
           std::ranges::any_of(operation_.arguments, [&](const DeclaredArgument& each) {
             return each.role == Role::out &&
                    (each.shape.size() > Array::kMostCopiedAxes || elements_of(each)[0].bytes == 2);
           });
  }

  nb::object make(Call& call, std::size_t i, bool in_python) {
    const DeclaredArgument& declared = argument(i);
    std::array<std::size_t, detail::kMaxRank> lengths = {};
    const std::span shape = std::span(lengths).first(declared.shape.size());
    const ElementType& element = elements_of(declared)[0];
    std::size_t bytes = element.bytes;
    for (std::size_t at = 0; at < shape.size(); ++at) {
      shape[at] = length_of(declared.shape[at]);
      if (__builtin_mul_overflow(bytes, std::max<std::size_t>(shape[at], 1), &bytes) ||
          bytes > INT64_MAX) {
        throw Error(Status(Code::length_too_large, "its size overflows").about(declared.name));
      }
    }
    if (in_python) {
      nb::object made = call.place().attr("empty")(tuple_of(shape), element.dtype);
      bound_.arrays[i] = call.keep(made.attr("array"));
      return made;
    }
    Call::Result made = call.empty(shape, element_named(element.dtype));
    bound_.arrays[i] = made.array;
    return std::move(made.object);
  }

  // Returns all that the operation wrote. A single array comes bare.
  nb::object results(Call& call, std::span<const nb::object> made, bool in_python) const {
    nb::list all;
    for (std::size_t i = 0; i < count(); ++i) {
      const DeclaredArgument& declared = argument(i);
      if (declared.role == Role::in || declared.role == Role::scalar) continue;
      if (!in_python) {
        all.append(made[i].is_valid() ? made[i] : given_[i]);
      } else if (made[i].is_valid()) {
        all.append(imported(kHelpers, "wrap")(call.place(), made[i]));
      } else {
        all.append(call.place().attr("written")(declared.name, given_[i]));
      }
    }
    return all.size() == 1 ? nb::object(all[0]) : nb::tuple(all);
  }

  const Family& family_;
  const detail::DeclaredOperation& operation_;
  Problem problem_;
  BoundCall bound_;
  std::array<Variable, detail::kMaxDimensions> dimensions_;
  std::array<nb::handle, detail::kMaxArguments> given_;
  nb::handle wait_ = Py_True;
};

// The module's translator would rename an argument that one of the shipped families has too.
[[noreturn]] void raise_as_named(const Status& status) {
  set_error(status, status.argument());
  throw nb::python_error();
}

nb::any call_operation(const Family& family, std::size_t operation, const nb::args& positional,
                       const nb::kwargs& keywords) {
  if (operation >= family.signature().operations.size()) throw nb::index_error();
  Invocation invocation(family, operation);
  try {
    invocation.match(positional, keywords);
    return nb::borrow<nb::any>(invocation.run());
  } catch (const Error& error) {
    raise_as_named(invocation.blamed(error.status()));
  }
}

Explanation explain(const Family& family, int device, const nb::dict& keywords) {
  Problem problem(family);
  try {
    for (const auto [key, value] : keywords) {
      if (!problem.take(nb::cast<std::string_view>(key), value)) {
        refuse("{} has no axis named {!r}", family.signature().family, key);
      }
    }
    return describe(*problem.plan(context_on(device), {}));
  } catch (const Error& error) {
    raise_as_named(error.status());
  }
}

// Each has its name, its words, and its default or None.
nb::list axes_of(const Family& family) {
  nb::list all;
  for (const auto& [name, words, has_default, otherwise] : family.signature().axes) {
    const nb::object value = words.empty() ? nb::cast(otherwise) : nb::cast(words[otherwise]);
    all.append(nb::make_tuple(name, std::vector(words.begin(), words.end()),
                              has_default ? value : nb::none()));
  }
  return all;
}

// Each has its name, and its arguments' names, roles, elements and lengths.
nb::list operations_of(const Family& family) {
  constexpr const char* kRoles[] = {"in", "out", "in and out", "scalar"};
  const auto& axes = family.signature().axes;
  nb::list all;
  for (const detail::DeclaredOperation& operation : family.signature().operations) {
    nb::list arguments;
    for (const DeclaredArgument& each : operation.arguments) {
      nb::list shape;
      for (const auto& [kind, value] : each.shape) {
        shape.append(kind == Length::Kind::constant ? std::to_string(value)
                     : kind == Length::Kind::axis   ? axes[value].name
                                                    : operation.dimensions[value]);
      }
      const char* element =
          each.element_axis < 0 ? each.elements[0].dtype : axes[each.element_axis].name;
      arguments.append(
          nb::make_tuple(each.name, kRoles[static_cast<int>(each.role)], element, shape));
    }
    all.append(nb::make_tuple(operation.name, arguments));
  }
  return all;
}

}  // namespace

void bind_families(nb::module_& module) {
  nb::class_<Family>(module, "Family")
      .def_prop_ro("axes", axes_of)
      .def_prop_ro("operations", operations_of)
      .def("reads", &Family::reads)
      .def("call", call_operation,
           nb::sig(
               "def call(self, operation: int, /, *given: object, **named: object) -> typing.Any"))
      .def("explain", explain);
}

}  // namespace kernstamp::python
