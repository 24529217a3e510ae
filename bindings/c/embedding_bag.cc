#include "kernstamp/embedding_bag.h"

#include <cstddef>

#include "handles.h"

using namespace kernstamp;

namespace {

namespace eb = embedding_bag;

static_assert(KS_TABLE_U2_SCALE_FIRST == static_cast<int>(eb::Table::u2_scale_first) &&
              KS_MODE_UNPOOLED == static_cast<int>(eb::Mode::unpooled) &&
              KS_OUTPUT_BF16 == static_cast<int>(eb::Output::bf16));

eb::Index index_type(std::int64_t value) {
  c::enumerator<eb::Index>("index", value);
  return value == KS_INDEX_I32 ? eb::Index::i32 : eb::Index::i64;
}

template <class T>
std::optional<View<const T>> optional(const c::Memory& memory, const char* name, const T* data,
                                      std::size_t count) {
  if (data == nullptr && count == 0) return std::nullopt;
  return memory.view(name, data, count);
}

// Reads the fields that Args and Feature share, as do their twins in C.
template <class Given, class Own>
void read_table(const Given& given, const c::Memory& memory, Own& own) {
  own.table = memory.view("table", static_cast<const std::byte*>(given.table), given.table_bytes);
  own.row_stride_bytes = given.row_stride_bytes;
  own.scale_bias = memory.view("scale_bias", given.scale_bias, given.scale_bias_count);
  if (given.has_padding_index != 0) own.padding_index = given.padding_index;
  own.pruning = {given.minus_one_is_pruned != 0,
                 optional(memory, "pruning_map", given.pruning_map, given.pruning_map_count)};
  own.bag_size = given.bag_size;
}

// Reads the fields that Args and GroupArgs share.
template <class Own>
Own read_batch(const ks_embedding_bag_args& given, const eb::Problem& problem,
               const c::Memory& memory) {
  const auto integers = [&](const char* name, const void* data, std::size_t count) -> IndexView {
    if (problem.index == eb::Index::i32) {
      return memory.view(name, static_cast<const std::int32_t*>(data), count);
    }
    return memory.view(name, static_cast<const std::int64_t*>(data), count);
  };
  const auto small = [](const char* name, std::int64_t value) {
    if (!std::in_range<int>(value)) c::refuse(name, "it is out of range");
    return static_cast<int>(value);
  };
  if (given.bad_index != KS_BAD_INDEX_FAIL && given.bad_index != KS_BAD_INDEX_SKIP) {
    c::refuse("bad_index", "it is none of its constants");
  }
  Own own;
  own.indices = integers("indices", given.indices, given.index_count);
  own.offsets = integers("offsets", given.offsets, given.offset_count);
  own.lengths = integers("lengths", given.lengths, given.length_count);
  own.weights = optional(memory, "weights", given.weights, given.weight_count);
  if (problem.output == eb::Output::f32) {
    own.out = memory.view("out", static_cast<float*>(given.out), given.out_count);
  } else {
    own.out16 = memory.view("out", static_cast<std::uint16_t*>(given.out), given.out_count);
  }
  own.workspace =
      memory.view("workspace", static_cast<std::byte*>(given.workspace), given.workspace_bytes);
  own.out_stride = given.out_stride;
  own.bad_index = static_cast<eb::BadIndex>(given.bad_index);
  own.skipped = memory.view("skipped", given.skipped, given.skipped != nullptr ? 1 : 0);
  own.threads.count = given.threads == 0 ? 1 : small("threads", given.threads);
  if (given.has_share != 0) own.threads.share = small("share", given.share);
  return own;
}

bool has_mask(const ks_embedding_bag_args& given) {
  return given.mask != nullptr || given.mask_count != 0;
}

AnyView read_mask(const ks_embedding_bag_args& given, const c::Memory& memory) {
  const auto view = [&]<class Element>(Element) -> AnyView {
    return memory.view("mask", static_cast<const Element*>(given.mask), given.mask_count);
  };
  if (given.mask_element_bytes <= 1) return view(std::uint8_t{});
  if (given.mask_element_bytes == 2) return view(std::int16_t{});
  if (given.mask_element_bytes == 4) return view(std::int32_t{});
  if (given.mask_element_bytes == 8) return view(std::int64_t{});
  c::refuse("mask_element_bytes", "it must be 1, 2, 4 or 8");
}

Status run(const eb::Plan& plan, const ks_embedding_bag_args& given, const c::Memory& memory) {
  auto args = read_batch<eb::Args>(given, plan.problem(), memory);
  read_table(given, memory, args);
  args.positional_weights = optional(memory, "positional_weights", given.positional_weights,
                                     given.positional_weight_count);
  args.include_last_offset = given.omits_last_offset == 0;
  if (has_mask(given)) args.mask = read_mask(given, memory);
  args.normalize = given.normalize != 0;
  return memory.run(plan, args);
}

struct Group {
  eb::GroupPlan plan;
  eb::Problem types;  // of the indices and the output
};

Status run(const Group& group, const ks_embedding_bag_args& given, const c::Memory& memory) {
  if (given.table_bytes != 0 || given.row_stride_bytes != 0 || given.scale_bias_count != 0 ||
      given.has_padding_index != 0 || given.minus_one_is_pruned != 0 ||
      given.pruning_map != nullptr || given.bag_size != 0 || given.positional_weights != nullptr) {
    c::refuse("args", "a group takes no positional_weights, and none of a feature's fields");
  }
  if (given.omits_last_offset != 0) c::refuse("omits_last_offset", "a group needs the last offset");
  if (has_mask(given)) c::refuse("mask", "a group takes none");
  if (given.normalize != 0)
    c::refuse("normalize", "it is for one table, and the plan is a group's");
  return memory.run(group.plan, read_batch<eb::GroupArgs>(given, group.types, memory));
}

eb::Feature read_feature(const void* feature, const c::Memory& memory) {
  const auto given = c::read("features", static_cast<const ks_embedding_feature*>(feature),
                             offsetof(ks_embedding_feature, bag_size) + 8);
  eb::Feature own{.format = c::enumerator<eb::Table>("format", given.format),
                  .dim = given.dim,
                  .mode = c::enumerator<eb::Mode>("mode", given.mode)};
  read_table(given, memory, own);
  return own;
}

eb::Group read_group(const ks_embedding_group* group, const c::Memory& memory) {
  const auto given = c::read("group", group, offsetof(ks_embedding_group, output) + 8);
  eb::Group own{.index = index_type(given.index),
                .output = c::enumerator<eb::Output>("output", given.output)};
  const auto* first = reinterpret_cast<const std::byte*>(given.features);
  for (std::size_t i = 0; i < given.feature_count; ++i) {
    try {
      // The caller's structs may be of another release, so their own size is the stride.
      own.features.push_back(
          read_feature(i == 0 ? first : first + i * given.features->size, memory));
    } catch (const Error& refused) {
      throw Error(refused.status().within("feature " + std::to_string(i)));
    }
  }
  return own;
}

}  // namespace

ks_status ks_embedding_bag_plan(const ks_context* context, const ks_embedding_bag_problem* problem,
                                const ks_options* options, ks_plan** plan, ks_error** error) {
  return c::create("plan", plan, error, [&] {
    const Context& where = c::required("context", context).context;
    const auto given = c::read("problem", problem, offsetof(ks_embedding_bag_problem, output) + 8);
    const eb::Problem own{c::enumerator<eb::Table>("table", given.table), given.dim,
                          index_type(given.index), c::enumerator<eb::Mode>("mode", given.mode),
                          c::enumerator<eb::Output>("output", given.output)};
    eb::register_kernels(where).throw_if_error();
    return c::wrap(where, *eb::plan(where, own, c::read(options)));
  });
}

ks_status ks_embedding_group_plan(const ks_context* context, const ks_embedding_group* group,
                                  const ks_options* options, ks_plan** plan, ks_error** error) {
  return c::create("plan", plan, error, [&] {
    const Context& where = c::required("context", context).context;
    eb::register_kernels(where).throw_if_error();
    const eb::Group given = read_group(group, c::Memory(where));
    const eb::GroupPlan own = *eb::plan_group(where, given, c::read(options));
    ks_plan handle{where, "", "", Group{own, {.index = given.index, .output = given.output}}};
    for (const eb::Plan& feature : own.plans()) {  // a line for each
      handle.kernel += feature.kernel() + '\n';
      handle.reason += feature.reason() + '\n';
    }
    return handle;
  });
}

ks_status ks_embedding_bag_workspace_bytes(const ks_plan* plan, size_t bags, size_t* bytes,
                                           ks_error** error) {
  return c::guarded(error, [&] {
    const auto* group = std::any_cast<Group>(&c::required("plan", plan).plan);
    c::required("bytes", bytes) = group ? *group->plan.workspace_bytes(bags)
                                        : *c::unwrap<eb::Plan>(plan).workspace_bytes(bags);
    return Status();
  });
}

ks_status ks_embedding_bag_run(const ks_plan* plan, const ks_embedding_bag_args* args,
                               ks_stream* stream, ks_error** error) {
  return c::guarded(error, [&] {
    const c::Memory memory(plan, stream);
    const auto given = c::read("args", args, offsetof(ks_embedding_bag_args, share) + 8);
    const auto* group = std::any_cast<Group>(&plan->plan);
    return group ? run(*group, given, memory) : run(c::unwrap<eb::Plan>(plan), given, memory);
  });
}

ks_status ks_embedding_bag_allocate_table(int64_t table, int64_t dim, size_t rows,
                                          size_t* row_stride_bytes, ks_buffer** buffer,
                                          ks_error** error) {
  return c::create("buffer", buffer, error, [&] {
    std::size_t& stride = c::required("row_stride_bytes", row_stride_bytes);
    eb::TableMemory memory =
        *eb::TableMemory::allocate(c::enumerator<eb::Table>("table", table), dim, rows);
    stride = memory.row_stride_bytes();
    return ks_buffer::of(std::move(memory));
  });
}

ks_status ks_embedding_bag_row_bytes(int64_t table, int64_t dim, size_t* bytes, ks_error** error) {
  return c::guarded(error, [&] {
    c::required("bytes", bytes) = *eb::row_bytes(c::enumerator<eb::Table>("table", table), dim);
    return Status();
  });
}

ks_status ks_embedding_bag_quantize(int64_t table, int64_t dim, const float* rows, size_t count,
                                    void* packed, size_t packed_bytes, float* scale_bias,
                                    size_t scale_bias_count, ks_error** error) {
  return c::guarded(error, [&] {
    return eb::quantize(c::enumerator<eb::Table>("table", table), dim, {rows, count},
                        {static_cast<std::uint8_t*>(packed), packed_bytes},
                        {scale_bias, scale_bias_count});
  });
}

ks_status ks_embedding_bag_dequantize(int64_t table, int64_t dim, const void* packed,
                                      size_t packed_bytes, float* rows, size_t count,
                                      const float* scale_bias, size_t scale_bias_count,
                                      ks_error** error) {
  return c::guarded(error, [&] {
    return eb::dequantize(c::enumerator<eb::Table>("table", table), dim,
                          {static_cast<const std::uint8_t*>(packed), packed_bytes}, {rows, count},
                          {scale_bias, scale_bias_count});
  });
}
