// These enumerations of kernstamp/msm.h are apart from it, since kernels read them too.
#pragma once

#include <cstdint>

namespace kernstamp::msm {

// In the first three, a coordinate has 32 bytes, or 48 where p has more than 256 bits. The others
// are what that project writes on the plan's curve. Plan::point_bytes tells the size.
enum class Encoding : std::uint8_t {
  native,               // x then y, in Montgomery form and little-endian; zeros for infinity
  big_endian,           // x then y, plain; zeros for infinity
  compressed,           // x alone, big-endian, below the three flag bits of BLS12-381's usual form
  gnark,                // gnark-crypto's RawBytes
  gnark_compressed,     // gnark-crypto's Bytes
  arkworks,             // serialize_uncompressed, from arkworks 0.4 on
  arkworks_compressed,  // serialize_compressed, from arkworks 0.4 on
};

// A scalar has 32 bytes. One of r or more counts modulo r.
enum class ScalarForm : std::uint8_t {
  little_endian,
  big_endian,
  montgomery,  // times 2^256 modulo r, little-endian
};

}  // namespace kernstamp::msm
