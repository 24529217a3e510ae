#include "kernstamp/context.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "core/cpu.h"
#include "core/digest.h"
#include "core/formats.h"
#include "core/trace_file.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/registry.h"

namespace kernstamp {

const char* to_string(Target target) {
  const bool known = static_cast<std::size_t>(target) < std::size(detail::kTargets);
  return known ? detail::record_of(target).name : "unknown";
}

Context::Context() : state_(std::make_shared<detail::ContextState>()) {
  static const detail::CpuRegisters registers = detail::read_cpu_registers();
  state_->cpu = detail::detect_cpu(registers, std::getenv("KERNSTAMP_TARGET"));
  state_->trace_path = detail::trace_path();
}

std::string Context::name() const {
  if (state_->device) return state_->device->name();
  return std::string("CPU with ") + to_string(state_->cpu.best);
}

std::vector<KernelInfo> Context::kernels() const {
  std::vector<KernelInfo> list;
  for (const detail::Pack* pack : state_->snapshot()) {
    for (const detail::Kernel& kernel : std::span(pack->kernels, pack->kernel_count)) {
      KernelInfo& info = list.emplace_back(KernelInfo{
          kernel.name, pack->family, pack->name, kernel.target, {}, state_->runs(kernel)});
      for (const detail::AxisValue& axis : std::span(kernel.axes, kernel.axis_count)) {
        info.axes.emplace_back(axis.axis, axis.value);
      }
    }
  }
  return list;
}

namespace detail {
namespace {

bool is_current(const Pack& pack) {
  if (pack.version != kPackVersion) return false;
  return pack.source_digest == nullptr || std::strcmp(pack.source_digest, kSourceDigest) == 0;
}

}  // namespace

std::string ContextState::model() const {
  static const std::string processor = cpu_model();
  return device ? device->model() : processor;
}

bool ContextState::runs(Target target) const {
  const TargetRecord& record = record_of(target);
  if (device || record.is_gpu) return device && record.is_gpu;
  return cpu.obstacles[static_cast<std::size_t>(target)].empty() &&
         record.rank <= record_of(cpu.best).rank;
}

bool ContextState::runs(const Kernel& kernel) const {
  return runs(kernel.target) && (kernel.features & ~cpu.features) == 0;
}

std::string ContextState::obstacle(Target target) const {
  if (device) return "this context is a GPU";
  if (record_of(target).is_gpu) return "this context is the CPU";
  return cpu.obstacles[static_cast<std::size_t>(target)];
}

Status ContextState::check(const Kernel& kernel) const {
  if (runs(kernel)) return {};
  const std::string why =
      runs(kernel.target) ? lack_of(kernel.features, cpu.features) : obstacle(kernel.target);
  return Status::with_text(Code::unavailable, kernel.name + (" cannot run: " + why))
      .blame("kernel");
}

std::vector<const Pack*> ContextState::snapshot() const {
  const std::scoped_lock lock(mutex);
  return packs;
}

Context ContextAccess::make(std::shared_ptr<Device> device) {
  static std::atomic<Place> last_place = kHost;
  auto state = std::make_shared<ContextState>();
  state->device = std::move(device);
  state->place = ++last_place;
  state->trace_path = trace_path();
  return Context(std::move(state));
}

Status add_pack(const Context& context, const Pack& pack) {
  if (!is_current(pack)) {
    return {Code::unavailable,
            "the pack was built with another version of kernstamp; run `kernstamp generate` again "
            "if you keep its sources, and then `cmake BUILD_DIR && cmake --build BUILD_DIR`"};
  }
  KERNSTAMP_TRY(declare_formats(pack));
  ContextState& state = ContextAccess::state(context);
  const std::scoped_lock lock(state.mutex);
  if (std::find(state.packs.begin(), state.packs.end(), &pack) == state.packs.end()) {
    state.packs.push_back(&pack);
  }
  return {};
}

}  // namespace detail
}  // namespace kernstamp
