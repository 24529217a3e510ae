#include "table_file/json_header.h"

#include <nlohmann/json.hpp>
#include <set>

namespace kernstamp::table_file {
namespace {

using Json = nlohmann::json;

// Takes the parser's events, and stops at the first that a header cannot have. No tree is built,
// so deep nesting costs neither stack nor heap.
class HeaderBuilder {
 public:
  Header header;

  bool start_object(std::size_t /*size*/) {
    if (within_ == Within::nothing) return enter(Within::header);
    if (within_ != Within::header) return malformed();
    fields_.clear();
    return enter(entry_ == "__metadata__" ? Within::metadata : Within::tensor);
  }

  bool key(const std::string& name) {
    const bool is_entry = within_ == Within::header;
    (is_entry ? entry_ : field_) = name;
    if (!(is_entry ? entries_ : fields_).insert(name).second) {
      refuse("its header repeats the key " + shown(name));
    }
    return true;
  }

  bool end_object() {
    if (within_ == Within::tensor) {
      if (fields_.size() != 3) return malformed();
      header.tensors.emplace(entry_, std::move(tensor_));
    }
    return enter(Within::header);
  }

  bool string(const std::string& value) {
    if (within_ == Within::metadata) return header.metadata.emplace(field_, value).second;
    if (within_ != Within::tensor || field_ != "dtype") return malformed();
    tensor_.dtype = value;
    return true;
  }

  bool start_array(std::size_t /*size*/) {
    const bool is_list = field_ == "shape" || field_ == "data_offsets";
    numbers_.clear();
    return within_ == Within::tensor && is_list ? enter(Within::list) : malformed();
  }

  bool number_unsigned(std::uint64_t value) {
    if (within_ != Within::list) return malformed();
    numbers_.push_back(value);
    return true;
  }

  bool end_array() {
    if (field_ == "shape") {
      tensor_.shape = numbers_;
    } else {
      if (numbers_.size() != 2) return malformed();
      tensor_.begin = numbers_[0];
      tensor_.end = numbers_[1];
    }
    return enter(Within::tensor);
  }

  // The parser calls this for numbers with a minus sign, of which -0 is one.
  bool number_integer(std::int64_t value) { return value == 0 ? number_unsigned(0) : malformed(); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return malformed(); }
  bool boolean(bool /*value*/) { return malformed(); }
  bool null() { return malformed(); }
  bool binary(const Json::binary_t& /*value*/) { return malformed(); }

  // The library's message quotes the bad bytes, which need not be text.
  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const Json::exception& /*error*/) {
    refuse("its header is not valid JSON, near byte " + std::to_string(position));
  }

 private:
  enum class Within : std::uint8_t { nothing, header, metadata, tensor, list };

  bool enter(Within part) {
    within_ = part;
    return true;
  }

  [[nodiscard]] bool malformed() const {
    refuse("its header's entry " + shown(entry_) + " is malformed");
  }

  Within within_ = Within::nothing;
  std::string entry_, field_;
  std::set<std::string> entries_, fields_;
  Tensor tensor_;
  std::vector<std::uint64_t> numbers_;
};

}  // namespace

Header parse_header(std::string_view text) {
  // The parser would skip a byte order mark, and take a NUL for the end.
  if (!text.starts_with('{') || text.find('\0') != std::string_view::npos) {
    refuse("its header is not a JSON object");
  }
  HeaderBuilder builder;
  Json::sax_parse(text.begin(), text.end(), &builder, Json::input_format_t::json);
  return std::move(builder.header);
}

}  // namespace kernstamp::table_file
