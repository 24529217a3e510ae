#include "kernstamp/c/training.h"

#include <cfloat>
#include <cmath>
#include <cstddef>

#include "bags.h"
#include "kernstamp/training.h"

using namespace kernstamp;

struct ks_training_batch {
  ks_plan plan;  // It has only the context.
  training::Batch batch;
};

namespace {

static_assert(KS_TRAINING_MAX_STATES == training::kMaxStates);

ks_training_on read_on(const ks_training_on* on) {
  if (on == nullptr) return {};
  return c::read("on", on, offsetof(ks_training_on, workspace_bytes) + 8);
}

// This has a call's memory, and its threads or its stream.
struct Site {
  Site(const ks_plan* plan, const ks_training_on* given) : Site(plan, read_on(given)) {}
  Site(const ks_plan* plan, const ks_training_on& given) : memory(plan, given.stream) {
    if (const cuda::Stream* stream = memory.stream()) {
      auto* workspace = static_cast<std::byte*>(given.workspace);
      on = {*stream, memory.view("workspace", workspace, given.workspace_bytes)};
    } else if (given.threads != 0) {
      on = embedding_bag::Threads{c::small("threads", given.threads)};
    }
  }

  c::Memory memory;
  training::On on;
};

// Returns what `convert` makes of each struct. A refusal names the `kind` of item and its number.
template <class Given, class Convert>
auto read_list(const char* name, const char* kind, const Given* list, std::size_t count,
               std::size_t least, const Convert& convert) {
  std::vector<std::invoke_result_t<Convert, const Given&>> all;
  for (std::size_t i = 0; i < count; ++i) {
    try {
      all.push_back(convert(c::read(name, c::item_of(list, i), least)));
    } catch (const Error& refused) {
      throw Error(refused.status().within(kind + std::to_string(i)));
    }
  }
  return all;
}

training::Problem read_problem(const ks_training_problem* problem, const c::Memory& memory) {
  const auto given = c::read("problem", problem, offsetof(ks_training_problem, feature_count) + 8);
  const auto shape = [](const ks_training_shape& own) {
    return training::Shape{own.rows, own.dim, own.frozen != 0};
  };
  const auto feature = [&](const ks_training_feature& item) {
    training::Feature own{item.table, c::enumerator<training::Mode>("mode", item.mode)};
    c::read_ids(item, memory, own);
    return own;
  };
  training::Problem own;
  own.tables = read_list("tables", "table ", given.tables, given.table_count,
                         offsetof(ks_training_shape, frozen) + 8, shape);
  own.features = read_list("features", "feature ", given.features, given.feature_count,
                           offsetof(ks_training_feature, bag_size) + 8, feature);
  return own;
}

training::Bags read_bags(const ks_training_bags* bags, const c::Memory& memory) {
  const auto given = c::read("bags", bags, offsetof(ks_training_bags, mask_element_bytes) + 8);
  training::Bags own{.bag_size = given.bag_size};
  c::read_entries(given, c::index_type(given.index), memory, own);
  c::read_extras(given, memory, own);
  return own;
}

training::Gradient read_gradient(const ks_training_gradient* gradient, const c::Memory& memory) {
  const auto given =
      c::read("gradient", gradient, offsetof(ks_training_gradient, winner_count) + 8);
  return {memory.view("gradient", given.values, given.value_count), given.stride,
          memory.view("winners", given.winners, given.winner_count)};
}

std::vector<training::StoredTable> read_stored(const ks_training_stored_table* tables,
                                               std::size_t count, const c::Memory& memory) {
  const auto table = [&](const ks_training_stored_table& given) {
    training::StoredTable own{c::enumerator<training::Table>("format", given.format)};
    c::read_rows(given, memory, own);
    return own;
  };
  return read_list("tables", "table ", tables, count,
                   offsetof(ks_training_stored_table, scale_bias_count) + 8, table);
}

template <class Given>
training::Rows written_rows(const Given& given, const char* name, void* data, std::size_t bytes,
                            const c::Memory& memory) {
  return {c::enumerator<training::Table>("format", given.format),
          memory.view(name, static_cast<std::byte*>(data), bytes), given.row_stride_bytes};
}

// With no memory, this leaves out the tables.
training::Update read_update(const ks_training_update* update, const c::Memory* memory) {
  const auto given = c::read("update", update, offsetof(ks_training_update, gradient_scale) + 8);
  training::Update own{.step = given.step};
  if (given.has_gradient_scale != 0) {
    const bool fits = std::fabs(given.gradient_scale) <= FLT_MAX;
    own.gradient_scale = fits ? static_cast<float>(given.gradient_scale) : INFINITY;
  }
  for (std::size_t i = 0; i < given.hyperparameter_count; ++i) {
    const auto [name, value] = (&c::required("hyperparameters", given.hyperparameters))[i];
    own.hyperparameters.push_back({&c::required("a hyperparameter's name", name), value});
  }
  if (memory == nullptr) return own;
  const auto table = [&](const ks_training_trained_table& item) {
    training::TrainedTable made{written_rows(item, "rows", item.rows, item.rows_bytes, *memory)};
    for (std::size_t k = 0; k < training::kMaxStates; ++k) {
      made.state[k] = memory->view("state", item.state[k], item.state_counts[k]);
    }
    made.seed = item.seed;
    return made;
  };
  own.tables = read_list("tables", "table ", given.tables, given.table_count,
                         offsetof(ks_training_trained_table, seed) + 8, table);
  return own;
}

const training::Optimizer* optimizer_in(const ks_plan* plan) {
  return plan != nullptr ? std::any_cast<training::Optimizer>(&plan->plan) : nullptr;
}

const training::Optimizer& required_optimizer(const ks_plan* plan) {
  const training::Optimizer* own = optimizer_in(&c::required("optimizer", plan));
  if (own == nullptr) c::refuse("optimizer", "it is not from ks_training_plan_optimizer");
  return *own;
}

const training::Plan& required_plan(const ks_plan* plan) {
  if (optimizer_in(plan) != nullptr) c::refuse("plan", "it is an optimizer");
  return c::unwrap<training::Plan>(plan);
}

}  // namespace

ks_status ks_training_plan(const ks_context* context, const ks_training_problem* problem,
                           const ks_options* options, ks_plan** plan, ks_error** error) {
  return c::create("plan", plan, error, [&] {
    const Context& where = c::required("context", context).context;
    const training::Problem own = read_problem(problem, c::Memory(where));
    training::register_kernels(where).throw_if_error();
    return c::wrap(where, *training::plan(where, own, c::read(options)));
  });
}

ks_status ks_training_find_winners(const ks_plan* plan, const ks_training_bags* bags,
                                   const ks_training_stored_table* tables, size_t table_count,
                                   int32_t* winners, size_t winner_count, const ks_training_on* on,
                                   ks_error** error) {
  return c::guarded(error, [&] {
    const auto [memory, where] = Site(plan, on);
    return required_plan(plan).find_winners(read_bags(bags, memory),
                                            read_stored(tables, table_count, memory),
                                            memory.view("winners", winners, winner_count), where);
  });
}

ks_status ks_training_weights_gradient(const ks_plan* plan, const ks_training_bags* bags,
                                       const ks_training_stored_table* tables, size_t table_count,
                                       const ks_training_gradient* gradient, float* out,
                                       size_t out_count, const ks_training_on* on,
                                       ks_error** error) {
  return c::guarded(error, [&] {
    const auto [memory, where] = Site(plan, on);
    return required_plan(plan).weights_gradient(
        read_bags(bags, memory), read_stored(tables, table_count, memory),
        read_gradient(gradient, memory), memory.view("out", out, out_count), where);
  });
}

ks_status ks_training_batch_bytes(const ks_plan* plan, size_t indices, size_t bags, size_t* bytes,
                                  ks_error** error) {
  return c::guarded(error, [&] {
    c::required("bytes", bytes) = *required_plan(plan).batch_bytes(indices, bags);
    return Status();
  });
}

ks_status ks_training_sort(const ks_plan* plan, const ks_training_bags* bags, void* memory,
                           size_t memory_bytes, const ks_training_on* on, ks_training_batch** batch,
                           ks_error** error) {
  return c::create("batch", batch, error, [&] {
    const Site site(plan, on);
    const auto room = site.memory.view("memory", static_cast<std::byte*>(memory), memory_bytes);
    const training::Batch sorted =
        *required_plan(plan).sort(read_bags(bags, site.memory), room, site.on);
    return ks_training_batch{{plan->context, {}, {}, {}}, sorted};
  });
}

size_t ks_training_batch_samples(const ks_training_batch* batch) {
  return batch != nullptr ? batch->batch.samples() : 0;
}

size_t ks_training_batch_workspace_bytes(const ks_training_batch* batch) {
  return batch != nullptr ? batch->batch.workspace_bytes() : 0;
}

void ks_training_batch_free(ks_training_batch* batch) { delete batch; }

ks_status ks_training_count_rows(const ks_training_batch* batch, int64_t* counts, size_t count,
                                 const ks_training_on* on, ks_error** error) {
  return c::guarded(error, [&] {
    const Site site(&c::required("batch", batch).plan, on);
    return batch->batch.count_rows(site.memory.view("counts", counts, count), site.on);
  });
}

ks_status ks_training_gradients(const ks_training_batch* batch,
                                const ks_training_gradient* gradient,
                                const ks_training_table_gradient* tables, size_t table_count,
                                const ks_training_on* on, ks_error** error) {
  return c::guarded(error, [&] {
    const Site site(&c::required("batch", batch).plan, on);
    const auto table = [&](const ks_training_table_gradient& given) {
      training::TableGradient own{
          written_rows(given, "values", given.values, given.value_bytes, site.memory)};
      if (given.rows != nullptr || given.row_count != 0) {
        own.rows = site.memory.view("rows", given.rows, given.row_count);
      }
      return own;
    };
    const auto to = read_list("tables", "table ", tables, table_count,
                              offsetof(ks_training_table_gradient, row_count) + 8, table);
    return batch->batch.gradients(read_gradient(gradient, site.memory), to, site.on);
  });
}

ks_status ks_training_plan_optimizer(const ks_context* context, const char* name,
                                     const ks_options* options, ks_plan** optimizer,
                                     ks_error** error) {
  return c::create("optimizer", optimizer, error, [&] {
    const Context& where = c::required("context", context).context;
    training::register_kernels(where).throw_if_error();
    return c::wrap(where,
                   *training::plan_optimizer(where, &c::required("name", name), c::read(options)));
  });
}

const char* ks_training_hyperparameter(const ks_plan* optimizer, size_t number,
                                       double* default_value) {
  const training::Optimizer* own = optimizer_in(optimizer);
  if (own == nullptr || number >= own->hyperparameters().size()) return nullptr;
  if (default_value != nullptr) *default_value = own->hyperparameters()[number].default_value;
  return own->hyperparameters()[number].name;
}

const char* ks_training_state(const ks_plan* optimizer, size_t number, int* by_row) {
  const training::Optimizer* own = optimizer_in(optimizer);
  if (own == nullptr || number >= own->state().size()) return nullptr;
  if (by_row != nullptr) *by_row = own->state()[number].by_row ? 1 : 0;
  return own->state()[number].name;
}

ks_status ks_training_check(const ks_plan* optimizer, const ks_training_update* update,
                            ks_error** error) {
  return c::guarded(
      error, [&] { return required_optimizer(optimizer).check(read_update(update, nullptr)); });
}

ks_status ks_training_run(const ks_plan* optimizer, const ks_training_batch* batch,
                          const ks_training_gradient* gradient, const ks_training_update* update,
                          const ks_training_on* on, ks_error** error) {
  return c::guarded(error, [&] {
    const training::Optimizer& own = required_optimizer(optimizer);
    const Site site(optimizer, on);
    return own.run(c::required("batch", batch).batch, read_gradient(gradient, site.memory),
                   read_update(update, &site.memory), site.on);
  });
}
