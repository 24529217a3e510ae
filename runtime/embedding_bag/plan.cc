#include <array>
#include <string>

#include "core/interrupt.h"
#include "embedding_bag/copy.h"
#include "embedding_bag/faults.h"
#include "embedding_bag/format.h"
#include "embedding_bag/normalize.h"
#include "embedding_bag/reference.h"
#include "embedding_bag/staging.h"
#include "embedding_bag/steps.h"
#include "embedding_bag/threads.h"
#include "embedding_bag/validate.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag {

namespace detail {
// From gpu.cc, which is linked only into a program that can run a plan on a GPU.
[[gnu::weak]] Status load_helpers(const Context& context);
}  // namespace detail

namespace {

namespace core = kernstamp::detail;

class OneTable final : public detail::Work {
 public:
  OneTable(const detail::CpuEntry& entry, const detail::TableCall& call)
      : Work(call), entry_(entry), call_(call) {}

  bool pool(detail::Cursor from, detail::Cursor to, std::int64_t& skipped) const noexcept override {
    auto* out = reinterpret_cast<std::uint8_t*>(call_.out) + from.bag * call_.out_stride;
    if (call_.normalize || call_.mask.values != nullptr) [[unlikely]] {
      return pool_with_options(from, to, out, skipped);
    }
    return pool_share(entry_, call_, {from, to, out}, skipped);
  }

 private:
  // This is apart so that the plain way stays short enough to be inlined.
  [[gnu::noinline]] bool pool_with_options(detail::Cursor from, detail::Cursor to,
                                           std::uint8_t* out, std::int64_t& skipped) const {
    const detail::Share share{
        .from = from, .to = to, .out = out, .mask = call_.mask, .normalize = call_.normalize};
    if (call_.normalize && entry_.plain) return pool_normalized(entry_, call_, share, skipped);
    return pool_share(entry_, call_, share, skipped);
  }

  const detail::CpuEntry& entry_;
  const detail::TableCall& call_;
};

struct CpuSteps : detail::CommonSteps {
  using Call = detail::TableCall;

  Status on_cpu(const core::Selection& plan, const Call& call) const {
    const auto& entry = plan.entry_as<detail::CpuEntry>();
    // The reference serves every call itself, so that the rest can be compared with it.
    const OneTable work(only_copies(problem, call) && entry.plain ? detail::kCopyEntry : entry,
                        call);
    std::int64_t skipped = 0;
    const bool sound =
        detail::is_serial(args.threads) && work.is_brief()
            ? starts_soundly(call) && work.pool({0, 0}, {call.bags, call.index_count}, skipped)
            : work.run(args.threads, skipped);
    if (!sound) {
      KERNSTAMP_TRY(core::unless_interrupted());
      return detail::describe(detail::find_fault(call));
    }
    if (!args.skipped.empty()) *args.skipped.data() = skipped;
    return {};
  }
};

}  // namespace

const char* to_string(Index index) {
  return index == Index::i32 ? "i32" : index == Index::i64 ? "i64" : "unknown";
}

const char* to_string(Mode mode) {
  constexpr std::array kNames = {"sum", "mean", "max", "mean_by_weight", "unpooled"};
  return mode <= Mode::unpooled ? kNames[static_cast<std::size_t>(mode)] : "unknown";
}

const char* to_string(Output output) {
  constexpr std::array kNames = {"f32", "f16", "bf16"};
  return output <= Output::bf16 ? kNames[static_cast<std::size_t>(output)] : "unknown";
}

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options) {
  KERNSTAMP_TRY(detail::check_problem(problem));
  const detail::Format& format = detail::format_of(problem.table);
  const std::array<core::ProblemAxis, 3> axes = {{{"table", format.served_by, format.declaration},
                                                  {"index", to_string(problem.index)},
                                                  {"dim", std::to_string(problem.dim)}}};
  KERNSTAMP_ASSIGN(core::Selection selection,
                   core::select(context, detail::kReference, axes, options));
  if (detail::load_helpers != nullptr) KERNSTAMP_TRY(detail::load_helpers(context));
  return Plan(std::move(selection), problem);
}

Status Plan::run(const Args& args) const noexcept {
  return core::run_steps(selection(), CpuSteps{{problem_, args}});
}

}  // namespace kernstamp::embedding_bag
