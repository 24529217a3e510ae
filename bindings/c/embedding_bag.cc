#include "kernstamp/embedding_bag.h"

#include <cstddef>

#include "bags.h"

using namespace kernstamp;

namespace {

namespace eb = embedding_bag;

static_assert(KS_TABLE_MXFP4 == static_cast<int>(eb::Table::mxfp4) &&
              KS_MODE_UNPOOLED == static_cast<int>(eb::Mode::unpooled) &&
              KS_OUTPUT_BF16 == static_cast<int>(eb::Output::bf16));

// Reads the fields that Args and Feature share, as do their twins in C.
template <class Given, class Own>
void read_table(const Given& given, const c::Memory& memory, Own& own) {
  c::read_rows(given, memory, own);
  c::read_ids(given, memory, own);
}

// Reads the fields that Args and GroupArgs share.
template <class Own>
Own read_batch(const ks_embedding_bag_args& given, const eb::Problem& problem,
               const c::Memory& memory) {
  Own own;
  c::read_entries(given, problem.index, memory, own);
  if (problem.output == eb::Output::f32) {
    own.out = memory.view("out", static_cast<float*>(given.out), given.out_count);
  } else {
    own.out16 = memory.view("out", static_cast<std::uint16_t*>(given.out), given.out_count);
  }
  own.workspace =
      memory.view("workspace", static_cast<std::byte*>(given.workspace), given.workspace_bytes);
  own.out_stride = given.out_stride;
  own.skipped = memory.view("skipped", given.skipped, given.skipped != nullptr ? 1 : 0);
  own.threads.count = given.threads == 0 ? 1 : c::small("threads", given.threads);
  if (given.has_share != 0) own.threads.share = c::small("share", given.share);
  return own;
}

Status run(const eb::Plan& plan, const ks_embedding_bag_args& given, const c::Memory& memory) {
  auto args = read_batch<eb::Args>(given, plan.problem(), memory);
  read_table(given, memory, args);
  c::read_extras(given, memory, args);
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
  if (c::has_mask(given)) c::refuse("mask", "a group takes none");
  if (given.normalize != 0)
    c::refuse("normalize", "it is for one table, and the plan is a group's");
  return memory.run(group.plan, read_batch<eb::GroupArgs>(given, group.types, memory));
}

eb::Feature read_feature(const ks_embedding_feature* feature, const c::Memory& memory) {
  const auto given = c::read("features", feature, offsetof(ks_embedding_feature, bag_size) + 8);
  eb::Feature own{.format = c::enumerator<eb::Table>("format", given.format),
                  .dim = given.dim,
                  .mode = c::enumerator<eb::Mode>("mode", given.mode)};
  read_table(given, memory, own);
  return own;
}

eb::Group read_group(const ks_embedding_group* group, const c::Memory& memory) {
  const auto given = c::read("group", group, offsetof(ks_embedding_group, output) + 8);
  eb::Group own{.index = c::index_type(given.index),
                .output = c::enumerator<eb::Output>("output", given.output)};
  for (std::size_t i = 0; i < given.feature_count; ++i) {
    try {
      own.features.push_back(read_feature(c::item_of(given.features, i), memory));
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
                          c::index_type(given.index), c::enumerator<eb::Mode>("mode", given.mode),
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

ks_status ks_embedding_bag_table_named(const char* name, int64_t* table, ks_error** error) {
  return c::guarded(error, [&] {
    c::required("table", table) =
        static_cast<int64_t>(*eb::table_named(&c::required("name", name)));
    return Status();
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
  return ks_embedding_bag_quantize_with(table, dim, rows, count, packed, packed_bytes, scale_bias,
                                        scale_bias_count, 0, 1, error);
}

ks_status ks_embedding_bag_quantize_with(int64_t table, int64_t dim, const float* rows,
                                         size_t count, void* packed, size_t packed_bytes,
                                         float* scale_bias, size_t scale_bias_count, int search,
                                         int threads, ks_error** error) {
  return c::guarded(error, [&] {
    return eb::quantize(c::enumerator<eb::Table>("table", table), dim, {rows, count},
                        {static_cast<std::uint8_t*>(packed), packed_bytes},
                        {scale_bias, scale_bias_count}, {search != 0, threads});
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
