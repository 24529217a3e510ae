#include "table_file/rules.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <tuple>

#include "embedding_bag/format.h"

namespace kernstamp::table_file {
namespace {

namespace eb = embedding_bag;
using std::to_string;

constexpr std::int64_t kVersion = 1;
constexpr std::string_view kPrefix = "kernstamp.";

// Hands out each of our metadata's values once, so that those left over are unknown.
class Fields {
 public:
  explicit Fields(const Header& header) {
    for (const auto& [key, value] : header.metadata) {
      if (key.starts_with(kPrefix)) left_.emplace(key, value);
    }
  }

  void enter_table(std::int64_t number) {
    prefix_ = std::string(kPrefix) + to_string(number) + ".";
  }

  std::optional<std::string> optional_text(const char* field) {
    const auto node = left_.extract(prefix_ + field);
    return node ? std::optional<std::string>(node.mapped()) : std::nullopt;
  }

  std::string text(const char* field) { return required(field, optional_text(field)); }

  std::optional<std::int64_t> optional_number(const char* field, std::int64_t least,
                                              std::int64_t most = INT64_MAX) {
    const std::optional<std::string> given = optional_text(field);
    if (!given) return std::nullopt;
    std::int64_t value = 0;
    std::from_chars(given->data(), given->data() + given->size(), value);
    if (to_string(value) != *given || value < least || value > most) {
      refuse(std::string(field) + ": it is " + shown(*given) + ", but must be an integer from " +
             to_string(least) + " to " + to_string(most));
    }
    return value;
  }

  std::int64_t number(const char* field, std::int64_t least) {
    return required(field, optional_number(field, least));
  }

  void require_none_left() const {
    if (!left_.empty()) refuse("its metadata has the unknown key " + shown(left_.begin()->first));
  }

 private:
  template <class T>
  T required(const char* field, const std::optional<T>& value) const {
    if (!value) refuse("the metadata lacks " + prefix_ + field);
    return *value;
  }

  std::string prefix_{kPrefix};
  std::map<std::string_view, std::string_view> left_;
};

struct Dtype {
  const char* name;
  std::uint64_t bytes;
};

Dtype dtype_of(eb::Table format) {
  if (format == eb::Table::f32) return {"F32", 4};
  if (format == eb::Table::f16) return {"F16", 2};
  return format == eb::Table::bf16 ? Dtype{"BF16", 2} : Dtype{"U8", 1};
}

eb::Table read_format(Fields& fields) {
  const std::string name = fields.text("format");
  const Result<eb::Table> format = eb::table_named(name);
  if (!format.ok()) {
    refuse("its format " + shown(name) + " is unknown; first load the pack that declares it",
           Code::not_found);
  }
  const char* registered = eb::detail::format_of(*format).declaration;
  if (fields.optional_text("declaration").value_or("") != (registered ? registered : "")) {
    refuse("it was saved with another declaration of the format " + shown(name) +
           "; load the pack that it was saved with");
  }
  return *format;
}

eb::Mode read_mode(Fields& fields) {
  const std::string name = fields.text("mode");
  for (const eb::Mode mode :
       {eb::Mode::sum, eb::Mode::mean, eb::Mode::max, eb::Mode::mean_by_weight}) {
    if (name == eb::to_string(mode)) return mode;
  }
  refuse("mode: it is " + shown(name) + ", but must be sum, mean, max or mean_by_weight");
}

// Checks that a tensor's shape fills its bytes.
const Tensor& tensor_at(const Header& header, const std::string& key, Dtype dtype,
                        std::size_t axes) {
  const auto found = header.tensors.find(key);
  if (found == header.tensors.end()) refuse("the file lacks its tensor " + shown(key));
  const Tensor& tensor = found->second;
  if (tensor.dtype != dtype.name || tensor.shape.size() != axes) {
    refuse("its tensor " + shown(key) + " is " + to_string(tensor.shape.size()) + "-D " +
           shown(tensor.dtype) + ", but must be " + to_string(axes) + "-D " + shown(dtype.name));
  }
  auto bytes = static_cast<std::int64_t>(dtype.bytes);
  bool overflows = false;
  for (std::size_t axis = axes; axis-- > 0;) {  // A row must fit, even in a table that has none.
    overflows |= __builtin_mul_overflow(bytes, tensor.shape[axis], &bytes);
  }
  if (overflows || tensor.end < tensor.begin ||
      tensor.end - tensor.begin != static_cast<std::uint64_t>(bytes)) {
    refuse("the shape of its tensor " + shown(key) + " does not fit the offsets " +
           to_string(tensor.begin) + " and " + to_string(tensor.end));
  }
  return tensor;
}

void read_table(const Header& header, Fields& fields, StoredTable& stored) {
  eb::Feature& feature = stored.feature;
  feature.format = read_format(fields);
  feature.dim = fields.number("dim", 1);
  feature.mode = read_mode(fields);
  feature.bag_size = fields.optional_number("bag_size", 1).value_or(0);
  feature.pruning.minus_one = fields.optional_number("pruned", 0, 1) == 1;

  stored.table = fields.text("table");
  const Dtype dtype = dtype_of(feature.format);
  const Tensor& table = tensor_at(header, stored.table, dtype, 2);
  feature.row_stride_bytes = table.shape[1] * dtype.bytes;
  if (const std::size_t row = *eb::row_bytes(feature.format, feature.dim);
      row > feature.row_stride_bytes) {
    refuse("dim: " + to_string(feature.dim) + " columns of " + eb::to_string(feature.format) +
           " take " + to_string(row) + " bytes, but a row has " +
           to_string(feature.row_stride_bytes));
  }

  stored.scale_bias = fields.optional_text("scale_bias");
  if (stored.scale_bias.has_value() != eb::detail::format_of(feature.format).has_pairs_apart()) {
    refuse(std::string("scale_bias: the format ") + eb::to_string(feature.format) +
           (stored.scale_bias ? " takes none" : " needs it"));
  }
  if (stored.scale_bias) {
    const Tensor& pairs = tensor_at(header, *stored.scale_bias, {"F32", 4}, 2);
    if (pairs.shape[0] != table.shape[0] || pairs.shape[1] != 2) {
      refuse("scale_bias: its shape must be (" + to_string(table.shape[0]) + ", 2)");
    }
  }

  stored.pruning_map = fields.optional_text("pruning_map");
  const Tensor& indexed =
      stored.pruning_map ? tensor_at(header, *stored.pruning_map, {"I32", 4}, 1) : table;
  const auto ids = static_cast<std::int64_t>(indexed.shape[0]);
  feature.padding_index = fields.optional_number("padding_idx", -ids, ids - 1);
}

// A tensor that no table uses has no `user`, and only its place is checked.
struct Span {
  const std::string* key;
  const Tensor* tensor;
  const StoredTable* user = nullptr;
  std::uint64_t alignment = 1;

  [[nodiscard]] std::string described() const {
    if (user == nullptr) return "tensor " + shown(*key);
    return (*key == user->name ? "" : "tensor " + shown(*key) + " of ") + "table " +
           shown(user->name);
  }
};

std::vector<Span> sorted_spans(const Header& header, const std::vector<StoredTable>& tables) {
  std::map<std::string_view, std::pair<const StoredTable*, std::uint64_t>> uses;
  for (const StoredTable& each : tables) {
    uses.try_emplace(each.table, &each, dtype_of(each.feature.format).bytes);
    if (each.scale_bias) uses.try_emplace(*each.scale_bias, &each, sizeof(float));
    if (each.pruning_map) uses.try_emplace(*each.pruning_map, &each, sizeof(std::int32_t));
  }
  std::vector<Span> spans;
  for (const auto& [key, tensor] : header.tensors) {
    Span& span = spans.emplace_back(Span{&key, &tensor});
    if (const auto use = uses.find(key); use != uses.end()) {
      std::tie(span.user, span.alignment) = use->second;
    }
  }
  std::sort(spans.begin(), spans.end(), [](const Span& a, const Span& b) {
    return std::tie(a.tensor->begin, a.tensor->end, *a.key) <
           std::tie(b.tensor->begin, b.tensor->end, *b.key);
  });
  return spans;
}

// safetensors wants the tensors to cover the data exactly. A tensor that was moved onto another
// leaves a hole too, so overlaps are sought first.
void check_spans(const std::vector<Span>& spans, std::uint64_t start, std::uint64_t data_bytes) {
  for (std::size_t i = 1; i < spans.size(); ++i) {
    if (spans[i].tensor->begin < spans[i - 1].tensor->end) {
      refuse(spans[i].described() + " overlaps " + spans[i - 1].described());
    }
  }
  std::uint64_t covered = 0;
  for (const Span& span : spans) {
    const Tensor& tensor = *span.tensor;
    if (tensor.end < tensor.begin) refuse(span.described() + " ends before it begins");
    if (tensor.end > data_bytes) {
      refuse("it is cut short: " + span.described() + " needs " +
             to_string(tensor.end - data_bytes) + " more bytes");
    }
    if (tensor.begin != covered) refuse("no tensor has the bytes before " + span.described());
    if ((start + tensor.begin) % span.alignment != 0) {
      refuse(span.described() + " is not aligned to " + to_string(span.alignment) + " bytes");
    }
    covered = tensor.end;
  }
  if (covered != data_bytes) {
    refuse("it has " + to_string(data_bytes - covered) + " bytes after its last tensor");
  }
}

}  // namespace

std::uint64_t data_start(std::uint64_t header_bytes, std::uint64_t file_bytes) {
  if (file_bytes < kLengthBytes) refuse("it is cut short, or is not a safetensors file");
  if (header_bytes > kMaxHeaderBytes) {
    refuse("its header would have " + to_string(header_bytes) + " bytes, but that of a table " +
               "file may have at most " + to_string(kMaxHeaderBytes),
           Code::length_too_large);
  }
  if (header_bytes > file_bytes - kLengthBytes) refuse("it is cut short within its header");
  return kLengthBytes + header_bytes;
}

std::vector<StoredTable> stored_tables(const Header& header, std::uint64_t start,
                                       std::uint64_t file_bytes) {
  Fields fields(header);
  const std::optional<std::int64_t> version = fields.optional_number("version", 1);
  if (!version) refuse("its metadata describes no tables; write it with kernstamp.save_tables");
  if (*version > kVersion) {
    refuse("it is a table file of version " + to_string(*version) + ", but this kernstamp reads " +
               "version " + to_string(kVersion) + "; upgrade kernstamp",
           Code::unavailable);
  }
  std::vector<StoredTable> tables;
  std::set<std::string> names;
  const std::int64_t count = fields.number("tables", 0);
  for (std::int64_t number = 0; number < count; ++number) {
    fields.enter_table(number);
    StoredTable& stored = tables.emplace_back();
    stored.name = fields.text("name");
    try {
      if (!names.insert(stored.name).second) refuse("an earlier table has that name");
      read_table(header, fields, stored);
    } catch (const Error& error) {
      refuse("table " + shown(stored.name) + ": " + error.what(), error.status().code());
    }
  }
  fields.require_none_left();
  check_spans(sorted_spans(header, tables), start, file_bytes - start);
  return tables;
}

std::string shown(std::string_view text) {
  constexpr std::size_t kMostShown = 200;
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result = "'";
  for (const char each : text) {
    const auto byte = static_cast<unsigned char>(each);
    const bool begins_character = (byte & 0xC0) != 0x80;
    if (begins_character && result.size() > kMostShown) return result + "...'";
    if (byte < 0x20 || byte == 0x7F) {
      result += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
    } else {
      result += each;
    }
  }
  return result + "'";
}

void refuse(std::string why, Code code) { throw Error(Status::with_text(code, std::move(why))); }

}  // namespace kernstamp::table_file
