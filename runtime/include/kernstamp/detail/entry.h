// How a plan calls a kernel of a user's family. No functions: AVX2 sources include this.
#pragma once

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/fault.h"

namespace kernstamp::detail {

template <class Call>
struct HostEntry {
  void (*run)(const Call& call);
};

template <class Call>
HostEntry(void (*)(const Call&)) -> HostEntry<Call>;

template <class Call>
struct DeviceEntry {
  int (*run)(const Call& call, const Launch& launch);  // returns a cudaError_t
};

}  // namespace kernstamp::detail
