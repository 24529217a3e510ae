// How a plan calls a kernel of a user's family. Kernels include this, so no code here runs.
#pragma once

#include <typeinfo>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/fault.h"

namespace kernstamp::detail {

#ifdef __GXX_RTTI
#define KERNSTAMP_TYPE_OF(Call) &typeid(Call)
#else
#define KERNSTAMP_TYPE_OF(Call) nullptr
#endif

// A template and its family's header are compiled apart, so only planning can compare their types.
struct EntryHead {
  const std::type_info* call;
};

template <class Call>
struct HostEntry {
  using Argument = Call;

  EntryHead head = {KERNSTAMP_TYPE_OF(Call)};
  void (*run)(const Call& call);
};

template <class Call>
struct DeviceEntry {
  EntryHead head = {KERNSTAMP_TYPE_OF(Call)};
  int (*run)(const Call& call, const Launch& launch);  // returns a cudaError_t
};

template <class Entry>
using CallOf = typename Entry::Argument;

template <class Call>
static constexpr HostEntry<Call> host_entry(void (*run)(const Call&)) {
  return {.run = run};
}

}  // namespace kernstamp::detail
