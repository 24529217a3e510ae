#include "kernstamp/solve.h"

#include "handles.h"
#include "kernstamp/detail/solve/types.h"

using namespace kernstamp;

namespace {

static_assert(KS_SOLVE_C128 == static_cast<int>(solve::Type::c128) &&
              KS_SOLVE_SVD == static_cast<int>(solve::Method::svd));

// Holds one call's arguments, as views.
struct Given {
  Given(const ks_plan* handle, const ks_solve_args* given, const ks_stream* stream)
      : plan(c::unwrap<solve::Plan>(handle)),
        args(c::read("args", given, offsetof(ks_solve_args, determinant))),
        memory(handle, stream),
        type(plan.problem().type) {}

  [[nodiscard]] solve::detail::Numbers numbers(const char* name, const ks_matrices& given,
                                               solve::Type of) const {
    const solve::Layout layout{
        given.column_major != 0 ? solve::Order::column_major : solve::Order::row_major,
        given.leading, given.has_stride != 0 ? std::optional(given.stride) : std::nullopt};
    return {memory.extent(name, given.data, given.count, solve::detail::element_bytes(of)), of,
            layout};
  }
  [[nodiscard]] solve::Input in(const char* name, const ks_matrices& given) const {
    return solve::Input(numbers(name, given, type));
  }
  [[nodiscard]] solve::Output out(const char* name, const ks_matrices& given) const {
    return solve::Output(numbers(name, given, type));
  }
  [[nodiscard]] solve::Output one_each(const char* name, void* data, solve::Type of) const {
    return solve::Output(numbers(name, {data, data != nullptr ? args.batch : 0, 0, 0, 0, 0}, of));
  }
  [[nodiscard]] View<std::int32_t> pivots() const {
    return memory.view("pivots", args.pivots, args.pivot_count);
  }
  [[nodiscard]] View<std::int32_t> info() const {
    return memory.view("info", args.info, args.batch);
  }

  const solve::Plan& plan;
  ks_solve_args args;
  c::Memory memory;
  solve::Type type;
};

ks_status run(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream, ks_error** error,
              solve::Operation (*operation)(const Given&)) {
  return c::guarded(error, [&] {
    const Given given(plan, args, stream);
    if (const cuda::Stream* on = given.memory.stream())
      return given.plan.run(operation(given), *on);
    const std::int64_t threads = given.args.threads;
    return given.plan.run(operation(given), threads == 0 ? 1 : c::small("threads", threads));
  });
}

}  // namespace

ks_status ks_solve_plan(const ks_context* context, const ks_solve_problem* problem,
                        const ks_options* options, ks_plan** plan, ks_error** error) {
  return c::create("plan", plan, error, [&] {
    const Context& where = c::required("context", context).context;
    const ks_solve_problem given = c::read("problem", problem, sizeof(ks_solve_problem));
    const solve::Problem own{c::enumerator<solve::Type>("type", given.type),
                             c::enumerator<solve::Method>("method", given.method), given.n,
                             given.rows};
    solve::register_kernels(where).throw_if_error();
    return c::wrap(where, *solve::plan(where, own, c::read(options)));
  });
}

ks_status ks_solve_run(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                       ks_error** error) {
  return run(plan, args, stream, error, [](const Given& g) -> solve::Operation {
    return solve::Solve{g.args.batch,         g.in("a", g.args.a), g.in("b", g.args.b),
                        g.out("x", g.args.x), g.args.rhs,          g.info()};
  });
}

ks_status ks_solve_factor(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                          ks_error** error) {
  return run(plan, args, stream, error, [](const Given& g) -> solve::Operation {
    return solve::Factor{g.args.batch, g.in("a", g.args.a), g.out("factors", g.args.factors),
                         g.pivots(), g.info()};
  });
}

ks_status ks_solve_run_factored(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                                ks_error** error) {
  return run(plan, args, stream, error, [](const Given& g) -> solve::Operation {
    return solve::SolveFactored{g.args.batch,
                                g.in("factors", g.args.factors),
                                g.pivots(),
                                g.in("b", g.args.b),
                                g.out("x", g.args.x),
                                g.args.rhs,
                                g.info()};
  });
}

ks_status ks_solve_invert(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                          ks_error** error) {
  return run(plan, args, stream, error, [](const Given& g) -> solve::Operation {
    return solve::Invert{g.args.batch, g.in("a", g.args.a), g.out("x", g.args.x), g.info()};
  });
}

ks_status ks_solve_log_determinant(const ks_plan* plan, const ks_solve_args* args,
                                   ks_stream* stream, ks_error** error) {
  return run(plan, args, stream, error, [](const Given& g) -> solve::Operation {
    return solve::LogDeterminant{
        g.args.batch, g.in("a", g.args.a),
        g.one_each("log_abs", g.args.log_abs, solve::detail::real_type(g.type)),
        g.one_each("sign", g.args.sign, g.type), g.info()};
  });
}

ks_status ks_solve_determinant(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                               ks_error** error) {
  return run(plan, args, stream, error, [](const Given& g) -> solve::Operation {
    return solve::Determinant{g.args.batch, g.in("a", g.args.a),
                              g.one_each("determinant", g.args.determinant, g.type), g.info()};
  });
}

ks_status ks_solve_eigh(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                        ks_error** error) {
  return run(plan, args, stream, error, [](const Given& g) -> solve::Operation {
    return solve::Eigh{g.args.batch, g.in("a", g.args.a), g.out("values", g.args.values),
                       g.out("vectors", g.args.vectors), g.info()};
  });
}

ks_status ks_solve_svd(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                       ks_error** error) {
  return run(plan, args, stream, error, [](const Given& g) -> solve::Operation {
    return solve::Svd{g.args.batch,           g.in("a", g.args.a),
                      g.out("u", g.args.u),   g.out("values", g.args.values),
                      g.out("vt", g.args.vt), g.info()};
  });
}
