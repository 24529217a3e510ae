#include "device.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>
#include <sys/syscall.h>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "array.h"
#include "cuda/gpu.h"
#include "families.h"
#include "kernstamp/detail/queue.h"
#include "streams.h"

namespace kernstamp::python {
namespace {

// Returns memory from the context's pool, as an object with __dlpack__.
nb::ndarray<nb::array_api> allocate(Stream& stream, int device,
                                    const std::vector<std::size_t>& shape, std::uint8_t code,
                                    std::uint8_t bits) {
  std::size_t bytes = bits / 8;
  for (const std::size_t length : shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes)) bytes = SIZE_MAX;
  }
  using Bytes = cuda::Buffer<std::byte>;
  std::unique_ptr<Bytes> buffer;
  stream.run([&](const cuda::Stream& on) {
    // Some consumers refuse a null pointer even for an empty array.
    buffer = std::make_unique<Bytes>(*Bytes::allocate(on, std::max<std::size_t>(bytes, 1)));
    return Status();
  });
  void* data = buffer->view().data();
  const nb::capsule owner = capsule_of(std::move(buffer));
  const nb::dlpack::dtype dtype{code, bits, 1};
  return {data, shape.size(), shape.data(), owner, nullptr, dtype, nb::device::cuda::value, device};
}

// Both are dense. CUDA itself knows which is on the GPU.
void copy(Stream& stream, const Array& to, const Array& from) {
  stream.run([&](const cuda::Stream& on) {
    return on.copy(from.view<const std::byte>(), to.view<std::byte>());
  });
}

detail::Driver& driver_of(const Context& gpu) { return (*detail::Gpu::of(gpu))->driver(); }

// The legacy stream cannot be captured, and CUDA refuses a launch there that spoils a capture.
bool is_captured(const Context& gpu, CUstream_st* stream) {
  return reinterpret_cast<std::uintptr_t>(stream) > kLegacyStream &&
         *driver_of(gpu).is_capturing(stream);
}

std::vector<const detail::Pack*> shared_packs;

std::map<int, Context>& open_contexts() {
  static auto& contexts = *new std::map<int, Context>;
  return contexts;
}

}  // namespace

// A handler that raises leaves its exception set, and that is raised in place of the call's error.
bool Unlocked::should_stop() noexcept {
  if (syscall(SYS_gettid) != getpid()) return false;  // Python runs handlers on its main thread
  PyEval_RestoreThread(state_);
  const bool raised = PyErr_CheckSignals() != 0;
  state_ = PyEval_SaveThread();
  return raised;
}

const Context& context_on(int device) {
  std::map<int, Context>& open = open_contexts();
  if (const auto found = open.find(device); found != open.end()) return found->second;
  const auto made = open.emplace(device, device == kCpu ? Context() : *cuda::open(device)).first;
  for (const detail::Pack* pack : shared_packs) add_pack(made->second, *pack).throw_if_error();
  return made->second;
}

void share_pack(const detail::Pack& pack) {
  withdraw_pack(pack);  // The latest pack wins a tie, even if it was loaded before.
  shared_packs.push_back(&pack);
  for (const auto& [device, context] : open_contexts()) add_pack(context, pack).throw_if_error();
}

void withdraw_pack(const detail::Pack& pack) {
  std::erase(shared_packs, &pack);
  ++pack_changes;
  for (const auto& [device, context] : open_contexts()) {
    detail::ContextState& state = detail::ContextAccess::state(context);
    const std::scoped_lock lock(state.mutex);
    std::erase(state.packs, &pack);
  }
}

bool shares_gpu_kernels() {
  return std::ranges::any_of(shared_packs, [](const detail::Pack* pack) {
    const std::span kernels(pack->kernels, pack->kernel_count);
    return std::ranges::find(kernels, Target::cuda, &detail::Kernel::target) != kernels.end();
  });
}

bool is_capturing(int device, std::uintptr_t stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has it as a number
  return is_captured(context_on(device), reinterpret_cast<CUstream_st*>(stream));
}

Stream::Stream(int device, std::uintptr_t native, nb::object owner, Waits waits)
    : owner_(std::move(owner)),
      device_(device),
      context_(context_on(device)),
      // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has it as a number
      stream_(*cuda::Stream::borrow(context_, reinterpret_cast<CUstream_st*>(native))),
      waits_(waits) {
  if (waits != Waits::deferred) return;
  last_ = *cuda::Event::create(context_);
  detail::StreamAccess::queue(stream_)->raises_faults = true;
}

Stream::~Stream() {
  const Unlocked unlocked;  // destroying it waits
  workspace_.reset();
  const cuda::Stream last = std::move(stream_);
}

bool Stream::is_capturing() const { return is_captured(context_, stream_.native()); }

std::uint64_t Stream::launches() const { return detail::StreamAccess::queue(stream_)->launches(); }

// One whose waits are deferred is never chosen during a capture.
void Stream::check_capture() {
  capturing_ = waits_ == Waits::at_once ? *driver_of(context_).is_capturing(stream_.native())
                                        : waits_ == Waits::never && is_capturing();
  if (!capturing_) return;
  if (waits_ == Waits::at_once) {
    throw Error({Code::invalid_argument, "wait: a call that waits cannot be captured in a graph"});
  }
  captured_ = true;
}

View<std::byte> Stream::workspace(std::size_t bytes) {
  if (capturing_) return {};
  if (!workspace_ || workspace_->size() < bytes) {
    workspace_.reset();
    workspace_ = *cuda::Buffer<std::byte>::allocate(stream_, bytes);
  }
  return workspace_->view();
}

void Stream::synchronize() {
  const Unlocked unlocked;
  // The first wait takes no lock, so that other threads go on queueing.
  driver_of(context_).synchronize(stream_.native()).throw_if_error();
  const std::scoped_lock lock(mutex_);
  stream_.synchronize().throw_if_error();
}

Status Stream::finish_deferred(std::uint64_t& launch) {
  const Unlocked unlocked;
  const std::scoped_lock lock(mutex_);
  if (!last_ || launches() == 0) return {};
  return detail::StreamAccess::queue(stream_)->synchronize(*last_, launch);
}

Explanation describe(const detail::PlanBase& plan) {
  constexpr const char* kChoices[] = {"forced", "specialised", "any_size", "reference", "vendor"};
  return {plan.kernel(), to_string(plan.target()),
          kChoices[static_cast<std::size_t>(plan.choice())], plan.reason()};
}

void bind_devices(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def("allocate", allocate)
      .def("copy", copy)
      .def("synchronize", &Stream::synchronize);
  module.def("is_pinned", [](int device, const Array& matrix) {
    const View<const char> bytes = matrix.rows_view<const char>(detail::kHost).first;
    return cuda::borrow(context_on(device), bytes.data(), matrix.size() == 0 ? 0 : bytes.size())
        .ok();
  });
  module.def("device_name", [](int device) { return context_on(device).name(); });
  module.def("device_model",
             [](int device) { return detail::ContextAccess::state(context_on(device)).model(); });
}

}  // namespace kernstamp::python
