// Loads the files that Python's kernstamp.save_tables writes. Link kernstamp::table_file.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernstamp/cuda.h"
#include "kernstamp/embedding_bag.h"
#include "kernstamp/status.h"

namespace kernstamp::embedding_bag {

// Owns the memory of a file's tables, so it must outlive the plans that are made from them. It is
// immutable, and may be shared between threads. Its copies share that memory.
class TableFile {
 public:
  // Maps the file, and reads its header alone.
  static Result<TableFile> open(const std::string& path);

  // Moving copies, so that no file is ever empty.
  TableFile(const TableFile&) = default;
  TableFile& operator=(const TableFile&) = default;
  ~TableFile() = default;

  // Views the tables in the order that they were saved, for Group::features.
  [[nodiscard]] const std::vector<Feature>& view() const& noexcept;
  void view() const&& = delete;  // it would outlive the memory

  // The tables' names are UTF-8, and have the same order.
  [[nodiscard]] const std::vector<std::string>& names() const noexcept;
  // Returns the place of a table in that order.
  [[nodiscard]] Result<std::size_t> find(std::string_view name) const;

  // Copies the tables into Buffers on the stream's GPU, and waits for that. Features that share a
  // table go on sharing it. The result does not need this file.
  [[nodiscard]] Result<TableFile> copy_to(const cuda::Stream& stream) const;

 private:
  struct State;
  explicit TableFile(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace kernstamp::embedding_bag
