// Says where each encoding puts a point's coordinates and flags on a given curve. Kernels include
// this, so its functions and tables have internal linkage.
#pragma once

#include <cstdint>

#include "kernstamp/detail/msm/forms.h"

namespace kernstamp::msm::detail {

inline constexpr Encoding kLastEncoding = Encoding::arkworks_compressed;

// The flags share the highest byte of x in a big-endian point, and of the last coordinate in a
// little-endian one. Each member but `mask` is a whole value of the bits in `mask`.
struct Flags {
  std::uint8_t mask;
  std::uint8_t infinity;
  std::uint8_t smaller;  // y is at most (p - 1) / 2
  std::uint8_t larger;
};

// Says whether a point of zero bytes alone stands for infinity.
enum class Zeros : std::uint8_t { refused, read, read_and_written };

struct Layout {
  int x_bytes;  // 0 if the curve has no such encoding
  int y_bytes;  // 0 if the point is compressed
  bool big_endian;
  Flags flags;
  Zeros zeros;
};

constexpr Flags kNoFlags = {};
// Zcash defined these two for BLS12-381.
constexpr Flags kUncompressedFlags = {0xc0, 0x40, 0x00, 0x00};
constexpr Flags kCompressedFlags = {0xe0, 0xc0, 0x80, 0xa0};
constexpr Flags kGnarkFlags = {0xc0, 0x40, 0x80, 0xc0};
constexpr Flags kArkworksFlags = {0xc0, 0x40, 0x00, 0x80};

static constexpr int bit_length(const std::uint64_t* words, int count) {
  while (words[count - 1] == 0) --count;
  return 64 * count - __builtin_clzll(words[count - 1]);
}

// The modulus decides, since a manifest may give the curve another name.
static constexpr bool is_bls12_381(const std::uint64_t* p, int limbs) {
  return limbs == 6 && p[5] == 0x1a0111ea397fe69a && p[4] == 0x4b1ba7b6434bacd7 &&
         p[3] == 0x64774b84f38512bf && p[2] == 0x6730d2a0f6b0f624 && p[1] == 0x1eabfffeb153ffff &&
         p[0] == 0xb9feffffffffaaab;
}

// gnark-crypto rounds a coordinate up to whole words, and picks its flags by the bits left over.
static constexpr Layout gnark_layout(int bits, bool compressed) {
  const int bytes = (bits + 63) / 64 * 8;
  const int spare = 8 * bytes - bits;
  if (!compressed)
    return {bytes, bytes, true, spare < 3 ? kNoFlags : kUncompressedFlags, Zeros::read};
  if (spare < 2) return {};
  return {bytes, 0, true, spare < 3 ? kGnarkFlags : kCompressedFlags, Zeros::refused};
}

// arkworks rounds a coordinate up to whole bytes, and adds a byte if the flags do not fit.
static constexpr Layout arkworks_layout(int bits, bool compressed) {
  const int bytes = (bits + 7) / 8;
  const int flagged = (bits + 2 + 7) / 8;
  Flags flags = kArkworksFlags;
  if (flagged > bytes) flags.mask = 0xff;
  if (compressed) return {flagged, 0, false, flags, Zeros::refused};
  return {bytes, flagged, false, flags, Zeros::refused};
}

// The prime p has `limbs` words, lowest first.
static constexpr Layout layout_of(Encoding encoding, const std::uint64_t* p, int limbs) {
  const int bits = bit_length(p, limbs);
  const int bytes = 8 * limbs;
  const int spare = 8 * bytes - bits;
  switch (encoding) {
    case Encoding::native:
      return {bytes, bytes, false, kNoFlags, Zeros::read_and_written};
    case Encoding::big_endian:
      // Zcash's form needs three spare bits. So BN254 refuses its infinity, as EIP-196 does.
      return {bytes, bytes, true, spare < 3 ? kNoFlags : kUncompressedFlags,
              Zeros::read_and_written};
    case Encoding::compressed:
      return {bytes, 0, true, kCompressedFlags, Zeros::refused};
    case Encoding::gnark:
    case Encoding::gnark_compressed:
      return gnark_layout(bits, encoding == Encoding::gnark_compressed);
    case Encoding::arkworks:
    case Encoding::arkworks_compressed: {
      const bool compressed = encoding == Encoding::arkworks_compressed;
      // The crate ark-bls12-381 replaces arkworks' own rules with Zcash's.
      if (!is_bls12_381(p, limbs)) return arkworks_layout(bits, compressed);
      if (compressed) return {bytes, 0, true, kCompressedFlags, Zeros::refused};
      return {bytes, bytes, true, kUncompressedFlags, Zeros::refused};
    }
  }
  return {};
}

}  // namespace kernstamp::msm::detail
