// Gives a prepared key back its plain words, so that it can be stored in a form that lasts.
#pragma once

#include "kernstamp/lwe.h"

namespace kernstamp::lwe::detail {

// `plain` is on the host, and has the key's length. `stream` is null on the CPU, and is waited for.
Status copy_plain_key(const Key& key, void* plain, const cuda::Stream* stream);

}  // namespace kernstamp::lwe::detail
