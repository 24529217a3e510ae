#include "kernstamp/embedding_bag.h"

#include <cstddef>

#include "c/handles.h"

using namespace kernstamp;

namespace {

namespace eb = embedding_bag;

constexpr const char* kFamily = "embedding_bag";

static_assert(KS_TABLE_U2_ROWWISE == static_cast<int>(eb::Table::u2_rowwise) &&
              KS_MODE_MAX == static_cast<int>(eb::Mode::max));

template <class Enum>
Enum enumerator(const char* name, std::int64_t value) {
  if (value < 0 || value > UINT8_MAX ||
      std::string_view(to_string(static_cast<Enum>(value))) == "unknown") {
    throw Error(
        Status(Code::invalid_argument, "{value} is none of its constants", value).about(name));
  }
  return static_cast<Enum>(value);
}

eb::Problem read_problem(const ks_embedding_bag_problem* problem) {
  const auto given = c::read("problem", problem, offsetof(ks_embedding_bag_problem, mode) + 8);
  enumerator<eb::Index>("index", given.index);
  return {.table = enumerator<eb::Table>("table", given.table),
          .dim = given.dim,
          .index = given.index == KS_INDEX_I32 ? eb::Index::i32 : eb::Index::i64,
          .mode = enumerator<eb::Mode>("mode", given.mode)};
}

eb::Args read_args(const eb::Plan& plan, const ks_embedding_bag_args* args,
                   const c::Memory& memory) {
  const auto given = c::read("args", args, offsetof(ks_embedding_bag_args, workspace_bytes) + 8);
  const auto integers = [&](const char* name, const void* data, std::size_t count) -> IndexView {
    if (plan.problem().index == eb::Index::i32) {
      return memory.view(name, static_cast<const std::int32_t*>(data), count);
    }
    return memory.view(name, static_cast<const std::int64_t*>(data), count);
  };
  const auto optional = [&](const char* name, const float* data, std::size_t count) {
    return data == nullptr && count == 0 ? std::nullopt
                                         : std::optional(memory.view(name, data, count));
  };
  return {
      .table = memory.view("table", static_cast<const std::byte*>(given.table), given.table_bytes),
      .row_stride_bytes = given.row_stride_bytes,
      .scale_bias = memory.view("scale_bias", given.scale_bias, given.scale_bias_count),
      .indices = integers("indices", given.indices, given.index_count),
      .offsets = integers("offsets", given.offsets, given.offset_count),
      .lengths = integers("lengths", given.lengths, given.length_count),
      .weights = optional("weights", given.weights, given.weight_count),
      .positional_weights =
          optional("positional_weights", given.positional_weights, given.positional_weight_count),
      .padding_index = given.has_padding_index ? std::optional(given.padding_index) : std::nullopt,
      .out = memory.view("out", static_cast<float*>(given.out), given.out_count),
      .workspace =
          memory.view("workspace", static_cast<std::byte*>(given.workspace), given.workspace_bytes),
  };
}

}  // namespace

ks_status ks_embedding_bag_plan(const ks_context* context, const ks_embedding_bag_problem* problem,
                                const ks_options* options, ks_plan** plan, ks_error** error) {
  return c::create("plan", plan, error, [&] {
    const Context& where = c::required("context", context).context;
    eb::register_kernels(where).throw_if_error();
    return c::wrap(kFamily, *eb::plan(where, read_problem(problem), c::read(options)));
  });
}

ks_status ks_embedding_bag_workspace_bytes(const ks_plan* plan, size_t bags, size_t* bytes,
                                           ks_error** error) {
  return c::guarded(error, [&] {
    c::required("bytes", bytes) = *c::unwrap<eb::Plan>(kFamily, plan).workspace_bytes(bags);
    return Status();
  });
}

ks_status ks_embedding_bag_run(const ks_plan* plan, const ks_embedding_bag_args* args,
                               ks_stream* stream, ks_error** error) {
  return c::guarded(error, [&] {
    const auto& own = c::unwrap<eb::Plan>(kFamily, plan);
    const c::Memory memory(own, stream);
    const eb::Args views = read_args(own, args, memory);
    return stream != nullptr ? own.run(views, stream->stream) : own.run(views);
  });
}

ks_status ks_embedding_bag_row_bytes(int64_t table, int64_t dim, size_t* bytes, ks_error** error) {
  return c::guarded(error, [&] {
    c::required("bytes", bytes) = *eb::row_bytes(enumerator<eb::Table>("table", table), dim);
    return Status();
  });
}

ks_status ks_embedding_bag_quantize(int64_t table, int64_t dim, const float* rows, size_t count,
                                    void* packed, size_t packed_bytes, float* scale_bias,
                                    size_t scale_bias_count, ks_error** error) {
  return c::guarded(error, [&] {
    return eb::quantize(enumerator<eb::Table>("table", table), dim, {rows, count},
                        {static_cast<std::uint8_t*>(packed), packed_bytes},
                        {scale_bias, scale_bias_count});
  });
}

ks_status ks_embedding_bag_dequantize(int64_t table, int64_t dim, const void* packed,
                                      size_t packed_bytes, float* rows, size_t count,
                                      const float* scale_bias, size_t scale_bias_count,
                                      ks_error** error) {
  return c::guarded(error, [&] {
    return eb::dequantize(enumerator<eb::Table>("table", table), dim,
                          {static_cast<const std::uint8_t*>(packed), packed_bytes}, {rows, count},
                          {scale_bias, scale_bias_count});
  });
}
