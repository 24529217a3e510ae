// Implements errors, contexts, plans, and structs that grow.
#include <cstddef>
#include <new>
#include <span>

#include "handles.h"

namespace kernstamp {

static_assert(KS_INVALID_ARGUMENT == static_cast<int>(Code::invalid_argument) &&
              KS_DEVICE_ERROR == static_cast<int>(Code::device_error));

const Context& context_of(const ks_context& context) { return context.context; }

namespace c {
namespace {

constexpr std::size_t kLargestStruct = 4096;

// This is given out when there is no memory for an error. Its short message needs none.
ks_error* no_memory() noexcept {
  static ks_error error{Status(Code::out_of_memory, "out of memory"), "out of memory"};
  return &error;
}

}  // namespace

ks_status finish(const Status& status, ks_error** error) noexcept {
  if (error != nullptr) {
    try {
      *error = status.ok() ? nullptr : new ks_error{status, status.message()};
    } catch (const std::bad_alloc&) {
      *error = no_memory();
    }
  }
  return static_cast<ks_status>(status.code());
}

ks_status finish_exception(ks_error** error) noexcept {
  try {
    throw;
  } catch (const Error& thrown) {
    return finish(thrown.status(), error);
  } catch (...) {  // the standard library, which fails only for lack of resources
    return finish(no_memory()->status, error);
  }
}

void refuse(const char* name, const char* why) {
  throw Error(Status(Code::invalid_argument, why).about(name));
}

void read_struct(const char* name, const void* from, void* to, std::size_t size,
                 std::size_t least) {
  const std::size_t given = required(name, static_cast<const std::size_t*>(from));
  if (given < least || given > kLargestStruct) {
    throw Error(Status(Code::invalid_argument, "its size is {have}; set that to its sizeof", given)
                    .about(name));
  }
  const std::size_t known = std::min(given, size);
  const auto later = std::span(static_cast<const std::byte*>(from), given).subspan(known);
  if (std::any_of(later.begin(), later.end(), [](std::byte b) { return b != std::byte{0}; })) {
    refuse(name, "it sets a field of a later release than this library's");
  }
  std::memcpy(to, from, known);
}

Options read(const ks_options* options) {
  if (options == nullptr) return {};
  const ks_options given = read("options", options, offsetof(ks_options, require_specialised) + 8);
  return {given.kernel != nullptr ? given.kernel : "",
          given.require_specialised != 0,
          {given.typical_batch, given.typical_rows, given.typical_length}};
}

}  // namespace c
}  // namespace kernstamp

using namespace kernstamp;

const char* ks_version() { return KERNSTAMP_VERSION; }

const char* ks_status_name(ks_status status) {
  return status >= 0 && status <= UINT8_MAX ? to_string(static_cast<Code>(status)) : "unknown";
}

const char* ks_error_message(const ks_error* error) { return error ? error->message.c_str() : ""; }

int ks_error_number(const ks_error* error, const char* name, int64_t* value) {
  if (error == nullptr || name == nullptr) return 0;
  const std::optional<std::int64_t> number = error->status.number(name);
  if (number && value != nullptr) *value = *number;
  return number ? 1 : 0;
}

void ks_error_free(ks_error* error) {
  if (error != c::no_memory()) delete error;
}

ks_status ks_context_cpu(ks_context** context, ks_error** error) {
  return c::create("context", context, error, [] { return ks_context{Context()}; });
}

const char* ks_context_name(const ks_context* context) {
  return context ? context->name.c_str() : "";
}

void ks_context_free(ks_context* context) { delete context; }

const char* ks_plan_kernel(const ks_plan* plan) { return plan ? plan->kernel.c_str() : ""; }

const char* ks_plan_reason(const ks_plan* plan) { return plan ? plan->reason.c_str() : ""; }

void ks_plan_free(ks_plan* plan) { delete plan; }
