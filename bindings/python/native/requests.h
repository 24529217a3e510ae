// The two halves of a look-up, as _requests.py lays them out in tuples. These take only arguments
// that kernels can use as they are; Python converts others, or says what is wrong.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "array.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::python {

namespace eb = embedding_bag;

// The inverse of row_bytes, or 0 if no dim has that size.
std::int64_t dim_of(eb::Table table, std::size_t row_bytes);

// A table, and how it is pooled.
class TableRequest {
 public:
  explicit TableRequest(const nb::tuple& given);

  // The rest may be called only if this is true.
  [[nodiscard]] bool fits() const { return fits_; }

  // With no arrays.
  [[nodiscard]] const eb::Feature& settings() const { return settings_; }

  [[nodiscard]] std::size_t rows() const { return table_->shape(0); }

  // `Own` is Args or Feature.
  template <class Own>
  void set(detail::Place place, Own& own) const;

 private:
  bool read(const nb::tuple& given);

  Argument table_, scale_bias_, pruning_map_;
  eb::Feature settings_;
  bool fits_;
};

// The bags of one call.
class BatchRequest {
 public:
  explicit BatchRequest(const nb::tuple& given);

  [[nodiscard]] bool fits() const { return fits_; }

  [[nodiscard]] eb::Index index() const {
    return indices_->element() == Element::i32 ? eb::Index::i32 : eb::Index::i64;
  }
  [[nodiscard]] std::size_t entries() const { return indices_->size(); }
  [[nodiscard]] eb::Output output() const { return output_; }
  [[nodiscard]] const std::string& kernel() const { return kernel_; }

  // The output's rows, when each has `features` bags, or else `bag_size` indices. Empty if the
  // bags are given in no way, or in two.
  [[nodiscard]] std::optional<std::size_t> rows(std::size_t features, std::int64_t bag_size) const;

  [[nodiscard]] bool can_write(const Argument& out, std::size_t rows, std::size_t columns) const;

  // `Own` is Args or GroupArgs.
  template <class Own>
  void set(const Array& out, detail::Place place, Own& own) const;

 private:
  bool read(const nb::tuple& given);

  Argument indices_, offsets_, lengths_, weights_, positional_weights_, skipped_;
  eb::Output output_ = eb::Output::f32;
  eb::BadIndex bad_index_ = eb::BadIndex::fail;
  int threads_ = 1;
  std::string kernel_;
  bool fits_;
};

}  // namespace kernstamp::python
