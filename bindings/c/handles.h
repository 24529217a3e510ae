// Defines the C interface's handles, and the helpers of all its functions.
#pragma once

#include <algorithm>
#include <any>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "kernstamp/c_api.h"
#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/plan.h"

struct ks_error {
  kernstamp::Status status;
  std::string message;
};

struct ks_context {
  kernstamp::Context context;
  std::string name = context.name();
};

struct ks_stream {
  kernstamp::Context context;
  kernstamp::cuda::Stream stream;
};

struct ks_buffer {
  template <class Owner>
  static ks_buffer of(Owner owner) {
    const auto kept = std::make_shared<Owner>(std::move(owner));
    return {{kept, kept->view().data()}};
  }

  std::shared_ptr<void> data;
};

struct ks_plan {
  kernstamp::Context context;
  std::string kernel;
  std::string reason;
  std::any plan;  // a family's own
};

namespace kernstamp::c {

// Hands a status to the caller.
ks_status finish(const Status& status, ks_error** error) noexcept;
// Does the same for the exception that is being handled.
ks_status finish_exception(ks_error** error) noexcept;

// Runs `body`, which returns a Status or throws Error. No exception may reach C.
template <class Body>
ks_status guarded(ks_error** error, const Body& body) noexcept {
  try {
    return finish(body(), error);
  } catch (...) {
    return finish_exception(error);
  }
}

[[noreturn]] void refuse(const char* name, const char* why);

template <class T>
T& required(const char* name, T* pointer) {
  if (pointer == nullptr) refuse(name, "it is null");
  return *pointer;
}

template <class Enum>
Enum enumerator(const char* name, std::int64_t value) {
  if (value < 0 || value > UINT8_MAX ||
      std::string_view(to_string(static_cast<Enum>(value))) == "unknown") {
    throw Error(
        Status(Code::invalid_argument, "{value} is none of its constants", value).about(name));
  }
  return static_cast<Enum>(value);
}

// Sets *handle to what `make` returns, or to null.
template <class Handle, class Make>
ks_status create(const char* name, Handle** handle, ks_error** error, const Make& make) noexcept {
  return guarded(error, [&] {
    required(name, handle) = nullptr;
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): guarded catches it
    *handle = new Handle(make());
    return Status();
  });
}

// Copies a struct of any release into `size` bytes at `to`. `least` is its size in the first.
void read_struct(const char* name, const void* from, void* to, std::size_t size, std::size_t least);

template <class T>
T read(const char* name, const T* given, std::size_t least) {
  T whole{};
  read_struct(name, given, &whole, sizeof whole, least);
  return whole;
}

Options read(const ks_options* options);

inline int small(const char* name, std::int64_t value) {
  if (!std::in_range<int>(value)) refuse(name, "it is out of range");
  return static_cast<int>(value);
}

template <class Plan>
ks_plan wrap(const Context& context, const Plan& plan) {
  return {context, plan.kernel(), plan.reason(), plan};
}

template <class Plan>
const Plan& unwrap(const ks_plan* plan) {
  const Plan* own = std::any_cast<Plan>(&required("plan", plan).plan);
  if (own == nullptr) refuse("plan", "it is of another family");
  return *own;
}

// Views the memory of a context, which is the host's or its GPU's.
class Memory {
 public:
  explicit Memory(const Context& context) : context_(context) {}
  // A run has a stream on a GPU and none on the CPU.
  Memory(const ks_plan* plan, const ks_stream* stream);

  [[nodiscard]] const cuda::Stream* stream() const { return stream_ ? &stream_->stream : nullptr; }

  template <class Plan, class Args>
  [[nodiscard]] Status run(const Plan& plan, const Args& args) const {
    return stream_ != nullptr ? plan.run(args, stream_->stream) : plan.run(args);
  }

  // On a GPU, this checks the pointer and its length against their allocation.
  [[nodiscard]] detail::Extent extent(const char* name, const void* data, std::size_t count,
                                      std::size_t element_bytes) const;

  template <class T>
  [[nodiscard]] View<T> view(const char* name, T* data, std::size_t count) const {
    return detail::ViewAccess::make(data, count, extent(name, data, count, sizeof(T)).place);
  }

 private:
  const Context& context_;
  const ks_stream* stream_ = nullptr;
};

}  // namespace kernstamp::c
