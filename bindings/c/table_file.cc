#include "kernstamp/c/table_file.h"

#include <vector>

#include "handles.h"
#include "kernstamp/table_file.h"

using namespace kernstamp;

namespace {

namespace eb = embedding_bag;

ks_embedding_feature feature_for_c(const eb::Feature& own) {
  const detail::Extent& table = detail::extent(own.table);
  const View<const std::int32_t> map = own.pruning.map.value_or(View<const std::int32_t>());
  return {.size = sizeof(ks_embedding_feature),
          .format = static_cast<std::int64_t>(own.format),
          .dim = own.dim,
          .mode = static_cast<std::int64_t>(own.mode),
          .table = table.data,
          .table_bytes = table.bytes(),
          .row_stride_bytes = own.row_stride_bytes,
          .scale_bias = own.scale_bias.data(),
          .scale_bias_count = own.scale_bias.size(),
          .has_padding_index = own.padding_index ? 1 : 0,
          .padding_index = own.padding_index.value_or(0),
          .minus_one_is_pruned = own.pruning.minus_one ? 1 : 0,
          .pruning_map = map.data(),
          .pruning_map_count = map.size(),
          .bag_size = own.bag_size};
}

}  // namespace

struct ks_table_file {
  explicit ks_table_file(const eb::TableFile& opened) : file(opened) {
    for (const eb::Feature& each : file.view()) features.push_back(feature_for_c(each));
  }

  eb::TableFile file;
  std::vector<ks_embedding_feature> features;
};

ks_status ks_table_file_open(const char* path, ks_table_file** file, ks_error** error) {
  return c::create("file", file, error,
                   [&] { return ks_table_file(*eb::TableFile::open(&c::required("path", path))); });
}

ks_status ks_table_file_copy_to(const ks_table_file* file, ks_stream* stream, ks_table_file** copy,
                                ks_error** error) {
  return c::create("copy", copy, error, [&] {
    const eb::TableFile& from = c::required("file", file).file;
    return ks_table_file(*from.copy_to(c::required("stream", stream).stream));
  });
}

void ks_table_file_free(ks_table_file* file) { delete file; }

size_t ks_table_file_count(const ks_table_file* file) { return file ? file->features.size() : 0; }

const ks_embedding_feature* ks_table_file_feature(const ks_table_file* file, size_t number) {
  return number < ks_table_file_count(file) ? &file->features[number] : nullptr;
}

const char* ks_table_file_name(const ks_table_file* file, size_t number, size_t* bytes) {
  const std::string* name =
      number < ks_table_file_count(file) ? &file->file.names()[number] : nullptr;
  if (bytes != nullptr) *bytes = name ? name->size() : 0;
  return name ? name->c_str() : nullptr;
}
