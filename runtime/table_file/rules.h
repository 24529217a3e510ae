// Decides what a table file's header means, and whether it is sound. The readers of C++ and of
// Python each parse the JSON and then ask here, so they give one verdict.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernstamp/embedding_bag.h"

// The functions of this namespace throw Error, and their caller adds the file's path.
namespace kernstamp::table_file {

inline constexpr std::uint64_t kLengthBytes = 8;  // The header's length comes first in the file.
inline constexpr std::uint64_t kMaxHeaderBytes = std::uint64_t{16} << 20;

// The offsets count from the end of the header.
struct Tensor {
  std::string dtype;
  std::vector<std::uint64_t> shape;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct Header {
  std::map<std::string, std::string> metadata;
  std::map<std::string, Tensor> tensors;
};

// The feature has no views yet. The last three fields are keys of tensors.
struct StoredTable {
  std::string name;
  embedding_bag::Feature feature;
  std::string table;
  std::optional<std::string> scale_bias;
  std::optional<std::string> pruning_map;
};

// Returns where the tensors begin, in a file whose first bytes give this length.
std::uint64_t data_start(std::uint64_t header_bytes, std::uint64_t file_bytes);

// Returns the tables in their order. Their tensors then lie within the file, and are aligned.
std::vector<StoredTable> stored_tables(const Header& header, std::uint64_t start,
                                       std::uint64_t file_bytes);

// Shortens a file's UTF-8 for a message, and escapes its control characters.
std::string shown(std::string_view text);

[[noreturn]] void refuse(std::string why, Code code = Code::invalid_argument);

}  // namespace kernstamp::table_file
