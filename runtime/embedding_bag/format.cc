#include "embedding_bag/format.h"

#include <bit>
#include <cmath>

#include "core/formats.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::embedding_bag {

static_assert(std::endian::native == std::endian::little, "packed tables are little-endian");

static_assert(std::size(detail::kFormats) + kernstamp::detail::kMaxDeclaredFormats < UINT8_MAX);

static bool is_listed(Table table) {
  return static_cast<std::size_t>(table) <
         std::size(detail::kFormats) + kernstamp::detail::declared_formats().size();
}

const char* to_string(Table table) {
  return is_listed(table) ? detail::format_of(table).name : "unknown";
}

Result<Table> table_named(std::string_view name) {
  std::string known;
  for (std::uint8_t number = 0; is_listed(static_cast<Table>(number)); ++number) {
    const auto table = static_cast<Table>(number);
    if (name == to_string(table)) return table;
    known += (number == 0 ? "" : ", ") + std::string(to_string(table));
  }
  constexpr std::size_t kMostShown = 64;
  return Status::with_text(Code::not_found,
                           "no format is named '" + std::string(name.substr(0, kMostShown)) +
                               "'; register the pack that declares it, or use " + known);
}

Result<std::size_t> row_bytes(Table table, std::int64_t dim) {
  if (!is_listed(table)) {
    return Status(Code::invalid_argument, "{value} is not a Table", static_cast<int>(table))
        .blame("table");
  }
  if (dim < 1 || dim > kMaxDim) {
    return Status(dim < 1 ? Code::invalid_argument : Code::length_too_large,
                  "dim is {dim}, but must be from 1 to {limit}", dim, kMaxDim)
        .blame("dim");
  }
  const detail::Format& format = detail::format_of(table);
  if (static_cast<std::size_t>(dim) % format.unit_columns() != 0) {
    return Status(Code::invalid_argument, "dim is {dim}, but must be a multiple of {multiple}", dim,
                  format.unit_columns())
        .about(format.name)
        .blame("dim");
  }
  return format.row_bytes(dim);
}

namespace detail {
namespace {

// This drops the low `count` bits, rounding to nearest and ties to even.
std::uint32_t round_off(std::uint32_t bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

}  // namespace

const Format& declared_format(std::size_t number) noexcept {
  return *static_cast<const Format*>(kernstamp::detail::declared_formats()[number]->record);
}

Status check_scale_bias(Table table, std::size_t rows, std::size_t floats) noexcept {
  const bool apart = format_of(table).has_pairs_apart();
  if (floats == (apart ? 2 * rows : 0)) return {};
  if (!apart) return kernstamp::detail::refuse("scale_bias", "only u8 tables take it");
  return kernstamp::detail::refuse(
      "scale_bias", "{required} floats are required, but it has {have}", 2 * rows, floats);
}

std::uint16_t to_f16(float value) {
  const float size = ::fabsf(value);
  std::uint32_t rest = 0x7E00;  // NaN
  if (size < 0x1p-14F) {
    rest = static_cast<std::uint32_t>(::lrintf(size * 0x1p24F));
  } else if (size < 65520.0F) {
    rest = round_off(std::bit_cast<std::uint32_t>(size) - ((127U - 15U) << 23), 13);
  } else if (!__builtin_isnan(size)) {
    rest = 0x7C00;
  }
  return static_cast<std::uint16_t>((__builtin_signbit(value) ? 0x8000 : 0) | rest);
}

std::uint16_t to_bf16(float value) {
  if (__builtin_isnan(value)) return 0x7FC0;
  return static_cast<std::uint16_t>(round_off(std::bit_cast<std::uint32_t>(value), 16));
}

}  // namespace detail
}  // namespace kernstamp::embedding_bag
