#include "kernstamp/c/lwe.h"

#include <optional>
#include <utility>

#include "handles.h"
#include "kernstamp/detail/lwe/access.h"

using namespace kernstamp;

struct ks_lwe_key {
  lwe::Key key;
};

namespace {

using lwe::detail::Access;

// The structs had these sizes in the first release.
constexpr std::size_t kProblemBytes =
    offsetof(ks_lwe_problem, max_workspace_bytes) + sizeof(size_t);
constexpr std::size_t kArgsBytes = offsetof(ks_lwe_args, workspace_bytes) + sizeof(size_t);

int narrow(const char* name, std::int64_t value) {
  if (std::in_range<int>(value)) return static_cast<int>(value);
  throw Error(
      Status(Code::invalid_argument, "it is {value}, which is out of range", value).about(name));
}

lwe::Problem convert(const ks_lwe_problem& given) {
  lwe::Problem problem{given.input_dimension, given.output_dimension,
                       narrow("base_log", given.base_log), narrow("levels", given.levels)};
  if (given.input_bits != 0) problem.input_bits = narrow("input_bits", given.input_bits);
  if (given.output_bits != 0) problem.output_bits = narrow("output_bits", given.output_bits);
  if (given.max_workspace_bytes != 0) problem.max_workspace_bytes = given.max_workspace_bytes;
  return problem;
}

// Holds one call's plan, memory and arguments.
class Run {
 public:
  Run(const ks_plan* plan, const ks_lwe_args* args, const ks_stream* stream)
      : plan_(c::unwrap<lwe::Plan>(plan)),
        problem_(Access::problem(plan_)),
        memory_(plan, stream),
        args_(c::read("args", args, kArgsBytes)) {}

  [[nodiscard]] Status expand() const {
    const auto from = first();
    if (args_.key != nullptr || args_.plain_key != nullptr)
      c::refuse("key", "an expansion takes none");
    return run(lwe::Expand{in(), out(problem_.input_bits), from});
  }

  [[nodiscard]] Status keyswitch() const {
    if (args_.partial != 0 || args_.first != 0)
      c::refuse("args", "a keyswitch takes no part of a list");
    if (args_.index_count != 0 && !has_indices()) c::refuse("index_count", "both indices are null");
    return run(lwe::Keyswitch{in(), key(), out(problem_.output_bits),
                              indices("in_index", args_.in_index),
                              indices("out_index", args_.out_index), workspace()});
  }

  [[nodiscard]] Status rerandomize() const {
    return run(lwe::Rerandomize{out(problem_.output_bits), in(), key(), first(), workspace()});
  }

 private:
  template <lwe::Work W>
  [[nodiscard]] Status run(const W& work) const {
    if (const cuda::Stream* on = memory_.stream()) return plan_.run(work, *on);
    return plan_.run(work, args_.threads == 0 ? 1 : c::small("threads", args_.threads));
  }

  [[nodiscard]] lwe::ConstWords in() const {
    return Access::words<lwe::ConstWords>(
        memory_.extent("in", args_.in, args_.in_words, problem_.input_bits / 8));
  }

  [[nodiscard]] lwe::Words out(int bits) const {
    return Access::words<lwe::Words>(memory_.extent("out", args_.out, args_.out_words, bits / 8));
  }

  [[nodiscard]] lwe::KeyView key() const {
    if (args_.key == nullptr) {
      return Access::words<lwe::ConstWords>(memory_.extent(
          "plain_key", args_.plain_key, args_.plain_key_words, problem_.output_bits / 8));
    }
    if (args_.plain_key != nullptr) c::refuse("key", "give it or plain_key, and not both");
    return args_.key->key;
  }

  [[nodiscard]] bool has_indices() const {
    return args_.in_index != nullptr || args_.out_index != nullptr;
  }

  [[nodiscard]] std::optional<IndexView> indices(const char* name, const std::int64_t* data) const {
    if (data == nullptr) return {};
    return memory_.view(name, data, args_.index_count);
  }

  // Only the calls that read a list ask for this.
  [[nodiscard]] std::optional<std::size_t> first() const {
    if (has_indices()) c::refuse("args", "only a keyswitch takes indices");
    if (args_.partial != 0) return args_.first;
    if (args_.first != 0) c::refuse("first", "it needs `partial` to be set");
    return {};
  }

  [[nodiscard]] View<std::byte> workspace() const {
    return memory_.view("workspace", static_cast<std::byte*>(args_.workspace),
                        args_.workspace_bytes);
  }

  const lwe::Plan& plan_;
  const lwe::Problem& problem_;
  c::Memory memory_;
  ks_lwe_args args_;
};

}  // namespace

ks_status ks_lwe_parameters(const char* name, ks_lwe_problem* problem, ks_error** error) {
  return c::guarded(error, [&] {
    c::read("problem", problem, kProblemBytes);  // checks its size
    const lwe::Problem set = *lwe::parameters(&c::required("name", name));
    *problem = {problem->size, set.input_dimension, set.output_dimension, set.base_log,
                set.levels,    set.input_bits,      set.output_bits,      0};
    return Status();
  });
}

ks_status ks_lwe_plan(const ks_context* context, const ks_lwe_problem* problem,
                      const ks_options* options, ks_plan** plan, ks_error** error) {
  return c::create("plan", plan, error, [&] {
    const Context& where = c::required("context", context).context;
    const lwe::Problem converted = convert(c::read("problem", problem, kProblemBytes));
    lwe::register_kernels(where).throw_if_error();
    return c::wrap(where, *lwe::plan(where, converted, c::read(options)));
  });
}

ks_status ks_lwe_key_bytes(const ks_plan* plan, size_t* bytes, ks_error** error) {
  return c::guarded(error, [&] {
    c::required("bytes", bytes) = c::unwrap<lwe::Plan>(plan).key_bytes();
    return Status();
  });
}

ks_status ks_lwe_workspace_bytes(const ks_plan* plan, size_t count, size_t indexed_rows,
                                 size_t* bytes, ks_error** error) {
  return c::guarded(error, [&] {
    c::required("bytes", bytes) = *c::unwrap<lwe::Plan>(plan).workspace_bytes(count, indexed_rows);
    return Status();
  });
}

ks_status ks_lwe_key_prepare(const ks_plan* plan, const void* plain_key, size_t words,
                             ks_stream* stream, ks_lwe_key** key, ks_error** error) {
  return c::create("key", key, error, [&] {
    const auto& own = c::unwrap<lwe::Plan>(plan);
    const c::Memory memory(plan, stream);
    const auto plain = Access::words<lwe::ConstWords>(
        memory.extent("plain_key", plain_key, words, Access::problem(own).output_bits / 8));
    return ks_lwe_key{memory.stream() != nullptr ? *own.prepare(plain, *memory.stream())
                                                 : *own.prepare(plain)};
  });
}

void ks_lwe_key_free(ks_lwe_key* key) { delete key; }

ks_status ks_lwe_expand(const ks_plan* plan, const ks_lwe_args* args, ks_stream* stream,
                        ks_error** error) {
  return c::guarded(error, [&] { return Run(plan, args, stream).expand(); });
}

ks_status ks_lwe_keyswitch(const ks_plan* plan, const ks_lwe_args* args, ks_stream* stream,
                           ks_error** error) {
  return c::guarded(error, [&] { return Run(plan, args, stream).keyswitch(); });
}

ks_status ks_lwe_rerandomize(const ks_plan* plan, const ks_lwe_args* args, ks_stream* stream,
                             ks_error** error) {
  return c::guarded(error, [&] { return Run(plan, args, stream).rerandomize(); });
}
