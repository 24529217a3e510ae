// What .ci/compile precompiles. It has no header of kernstamp's, so no test's edit can go unseen.
#ifdef __AVX__  // A vector kernel includes little else.
#include <immintrin.h>

#include <cstdint>
#include <utility>
#else
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>
#endif
