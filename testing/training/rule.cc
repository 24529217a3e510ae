// Evaluates an optimiser's assignments, with a bound on what float32 may make of each value.
#include <algorithm>
#include <cctype>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "kernstamp/detail/registry.h"
#include "kernstamp/detail/training/call.h"
#include "testing/training/oracle.h"

namespace kernstamp::training::tester {
namespace {

// Each operation may be off by two units in the last place, as a GPU's quick division is.
constexpr double kRounding = 0x1p-22;
constexpr Bounded kAnything = {0, HUGE_VAL};

// An operation on exact numbers is exact if float32 holds its result.
Bounded rounded(Bounded x) {
  if (!(std::fabs(x.value) + x.error < FLT_MAX)) return kAnything;
  if (x.error == 0 && static_cast<float>(x.value) == x.value) return x;
  return {x.value, x.error + kRounding * std::fabs(x.value) + FLT_TRUE_MIN};
}

// Where a comparison is too close to call, a kernel may take either branch.
Bounded select(std::string_view sign, Bounded a, Bounded b, Bounded yes, Bounded no) {
  const double doubt = a.error + b.error;
  if (doubt != 0 && !(std::fabs(a.value - b.value) > doubt)) {
    return {yes.value, std::max(yes.error, no.error + std::fabs(yes.value - no.value))};
  }
  if (a.value == b.value) return sign.back() == '=' ? yes : no;
  return sign[0] == (a.value < b.value ? '<' : '>') ? yes : no;
}

// It leaves the result's own rounding to the caller.
Bounded operate(std::string_view name, const Row& x) {
  const auto [a, da] = x.front();
  const auto [b, db] = x.back();
  if (x.size() == 4) return select(name, x[0], x[1], x[2], x[3]);
  if (name == "+") return {a + b, da + db};
  if (name == "-") return {a - b, da + db};
  if (name == "*") return {a * b, std::fabs(a) * db + std::fabs(b) * da + da * db};
  if (name == "/") {
    if (db >= std::fabs(b)) return kAnything;
    return {a / b, (da + std::fabs(a / b) * db) / (std::fabs(b) - db)};
  }
  if (name == "**") {
    const double size = std::pow(std::fabs(a), b);
    return {std::pow(a, b), std::fabs(std::pow(std::fabs(a) + da, b + db) - size)};
  }
  if (name == "sqrt") {
    return {std::sqrt(a), a > da ? std::sqrt(a) - std::sqrt(a - da) : std::sqrt(da)};
  }
  if (name == "abs") return {std::fabs(a), da};
  if (name == "sign") return select(">", x[0], {}, {1}, select("<", x[0], {}, {-1}, {}));
  if (name == "min") return select("<", x[0], x[1], x[0], x[1]);
  if (name == "max") return select(">", x[0], x[1], x[0], x[1]);
  throw std::invalid_argument("the tester knows no function " + std::string(name));
}

// Kernels get a value of the call as a float.
Value for_a_kernel(Value value) {
  if (value.per_call) value.items[0] = rounded(value.items[0]);
  value.per_call = false;
  return value;
}

Value combine(std::string_view name, std::vector<Value> operands) {
  Value result{{}, true};
  for (const Value& operand : operands) {
    result.items.resize(std::max(result.items.size(), operand.items.size()));
    result.per_call = result.per_call && operand.per_call;
  }
  for (Value& operand : operands) {
    if (!result.per_call) operand = for_a_kernel(std::move(operand));
  }
  Row items(operands.size());
  for (std::size_t i = 0; i < result.items.size(); ++i) {
    for (std::size_t k = 0; k < items.size(); ++k) {
      items[k] = operands[k].items[i % operands[k].items.size()];
    }
    const Bounded item = operate(name, items);
    result.items[i] = result.per_call ? item : rounded(item);
  }
  return result;
}

// It descends through Python's precedences, and evaluates as it reads.
class Evaluator {
 public:
  Evaluator(std::string_view text, std::size_t dim, Variables& variables)
      : rest_(text), dim_(dim), variables_(variables) {}

  void run() {
    while (!rest_.empty()) {
      const std::string name(word());
      expect("=");
      Value value = terms();
      expect("\n");
      const auto old = variables_.find(name);
      const bool is_stored = old != variables_.end() && !old->second.per_call;
      variables_[name] = is_stored ? for_a_kernel(std::move(value)) : std::move(value);
    }
  }

 private:
  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }

  // Returns the first of the signs that comes next, or null.
  const char* take(std::initializer_list<const char*> signs) {
    skip_spaces();
    for (const char* sign : signs) {
      if (!rest_.starts_with(sign)) continue;
      rest_.remove_prefix(std::string_view(sign).size());
      return sign;
    }
    return nullptr;
  }

  [[noreturn]] void fail() const {
    throw std::invalid_argument("the tester cannot read the rule at: " + std::string(rest_));
  }

  void expect(const char* sign) {
    if (take({sign}) == nullptr) fail();
  }

  std::string_view word() {
    skip_spaces();
    std::size_t size = 0;
    while (size < rest_.size() && (std::isalnum(rest_[size]) != 0 || rest_[size] == '_')) ++size;
    const std::string_view found = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return found;
  }

  Value terms() {
    Value value = factors();
    while (const char* sign = take({"+", "-"})) value = combine(sign, {value, factors()});
    return value;
  }

  Value factors() {
    Value value = power();
    while (const char* sign = take({"*", "/"})) value = combine(sign, {value, power()});
    return value;
  }

  Value power() {
    if (take({"-"}) != nullptr) return combine("-", {{Row(1), true}, power()});
    const Value base = atom();
    return take({"**"}) != nullptr ? combine("**", {base, power()}) : base;
  }

  Value atom() {
    if (take({"("}) != nullptr) {
      Value inner = terms();
      expect(")");
      return inner;
    }
    if (!rest_.empty() && std::isdigit(rest_[0]) != 0) {
      double number = 0;
      const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number).ptr;
      rest_.remove_prefix(end - rest_.data());
      return {Row(1, {number}), true};
    }
    const std::string_view name = word();
    if (take({"("}) != nullptr) return call(name);
    const auto found = variables_.find(name);
    if (found == variables_.end()) fail();
    return found->second;
  }

  Value call(std::string_view name) {
    std::vector<Value> operands = {terms()};
    if (const char* sign = take({"<=", ">=", "==", "<", ">"})) {
      name = sign;
      operands.push_back(terms());
    }
    while (take({","}) != nullptr) operands.push_back(terms());
    expect(")");
    if (name != "sum" && name != "mean") return combine(name, std::move(operands));
    const Row items = for_a_kernel(operands[0]).items;
    const auto count = static_cast<double>(dim_);
    Bounded total;
    for (std::size_t i = 0; i < dim_; ++i) {
      const auto [value, error] = items[i % items.size()];
      total.value += value;
      total.error += error + count * 0x1p-24 * (std::fabs(value) + error);
    }
    return combine("/", {{Row(1, total)}, {Row(1, {name == "mean" ? count : 1})}});
  }

  std::string_view rest_;
  std::size_t dim_;
  Variables& variables_;
};

}  // namespace

const char* assignments_of(const Context& context, const Optimizer& optimizer) {
  namespace core = kernstamp::detail;
  for (const core::Pack* pack : core::ContextAccess::state(context).snapshot()) {
    for (const core::Kernel& kernel : std::span(pack->kernels, pack->kernel_count)) {
      if (kernel.name != optimizer.kernel()) continue;
      const void* entry = kernel.code->entry;
      return kernel.target == Target::cuda
                 ? static_cast<const detail::GpuEntry*>(entry)->declaration->assignments
                 : static_cast<const detail::CpuEntry*>(entry)->declaration->assignments;
    }
  }
  throw std::out_of_range("no pack has " + optimizer.kernel());
}

Value row_of(const Floats& all, std::int64_t row, std::size_t dim) {
  Value value{Row(dim)};
  for (std::size_t column = 0; column < dim; ++column) {
    const float own = all[row * dim + column];
    value.items[column] = std::isfinite(own) ? Bounded{own} : kAnything;
  }
  return value;
}

void evaluate(std::string_view assignments, std::size_t dim, Variables& variables) {
  Evaluator(assignments, dim, variables).run();
}

}  // namespace kernstamp::training::tester
