#include "kernstamp/detail/testing/cases.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "kernstamp/detail/testing/rig.h"

namespace kernstamp::detail {
namespace {

// This reads the name, since a build without that target has no descriptor to ask.
Target target_of(const std::string& kernel) {
  for (const TargetRecord& record : kTargets) {
    if ((kernel + ".").find(std::string(".") + record.name + ".") != std::string::npos) {
      return record.target;
    }
  }
  return Target::scalar;
}

// No context lists the reference of a user's family.
KernelInfo reference_of(const Case& one) {
  const std::string name = one.kernel;
  KernelInfo info = {name, name.substr(0, name.find('.')), "reference", Target::scalar, {}, true};
  std::istringstream axes(one.axes != nullptr ? one.axes : "");
  for (std::string axis, value; std::getline(axes, axis, '=') && std::getline(axes, value, ',');) {
    info.axes.emplace_back(axis, value);
  }
  return info;
}

class CaseTest : public testing::Test {
 public:
  CaseTest(Case what, Status (*add)(const Context&), void (*test)(const Trial&))
      : case_(what), add_(add), test_(test) {}

  void TestBody() override {
    const std::unique_ptr<Rig> rig = Rig::open(target_of(case_.kernel));
    if (!rig) return;
    KERNSTAMP_ASSERT_OK(add_(rig->context()));
    if (std::string_view(case_.kernel).ends_with(".reference.scalar")) {
      return test_({*rig, reference_of(case_), case_.sizes});
    }
    const std::vector<KernelInfo> kernels = rig->context().kernels();
    const auto found = std::find_if(kernels.begin(), kernels.end(),
                                    [this](const KernelInfo& k) { return k.name == case_.kernel; });
    ASSERT_NE(found, kernels.end()) << case_.kernel << " is not registered";
    if (!found->runs_here) GTEST_SKIP() << "this CPU lacks a feature that the kernel needs";
    test_({*rig, *found, case_.sizes});
  }

 private:
  Case case_;
  Status (*add_)(const Context&);
  void (*test_)(const Trial&);
};

}  // namespace

std::int64_t Trial::size(std::string_view name) const {
  const std::string all = std::string(",").append(sizes);
  const std::size_t at = all.find(std::string(",").append(name) + "=");
  if (at == std::string::npos) throw std::out_of_range("no size named " + std::string(name));
  return static_cast<std::int64_t>(std::stoull(all.substr(at + name.size() + 2)));
}

const std::string& Trial::axis(std::string_view name) const {
  for (const auto& [axis, value] : kernel.axes) {
    if (axis == name) return value;
  }
  throw std::out_of_range("no axis named " + std::string(name));
}

bool list_cases(const char* pack, std::span<const Case> cases, Status (*add)(const Context&),
                void (*test)(const Trial&)) {
  for (const Case& one : cases) {
    const std::string name = std::string(one.kernel) + "/" +
                             (one.axes != nullptr ? one.axes + std::string("/") : "") + one.sizes;
    testing::RegisterTest(pack, name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [=]() -> CaseTest* { return new CaseTest(one, add, test); });
  }
  return true;
}

}  // namespace kernstamp::detail
