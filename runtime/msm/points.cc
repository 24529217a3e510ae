// Reads the caller's points: into bases, or into one sum.
#include <mutex>

#include "kernstamp/detail/queue.h"
#include "msm/encodings.h"
#include "msm/engine.h"
#include "msm/schedule.h"

namespace kernstamp::msm {
namespace detail {
namespace {

constexpr std::size_t kPointsPerTask = 256;
// The host decodes this many at once, on their way to a GPU or into a sum.
constexpr std::size_t kStagedPoints = std::size_t{1} << 18;

// Files of gnark and of arkworks put a count of 4 or 8 bytes before a list of points.
Status ends_within_a_point(std::size_t bytes, std::size_t stride) {
  const std::size_t rest = bytes % stride;
  const char* pattern = "its {bytes} bytes end within point {point}, at {stride} bytes a point";
  if (bytes > stride && (rest == 4 || rest == 8)) {
    pattern =
        "its {bytes} bytes end within point {point}, at {stride} bytes a point; if a count comes "
        "before the points, leave it out";
  }
  return Status(Code::invalid_argument, pattern, bytes, bytes / stride, stride).about("points");
}

// A source holds points whose layout has been checked.
class Source {
 public:
  static Result<Source> of(const Engine& engine, const Points& points) {
    KERNSTAMP_TRY(check_encoding(engine, points.encoding));
    const core::Extent& data = core::extent(points.data);
    if (!core::is_usable(data, data.place, 1)) return core::unusable("points", data, data.place, 1);
    const std::size_t own = engine.point_bytes(points.encoding);
    const std::size_t stride = points.stride != 0 ? points.stride : own;
    if (stride < own) {
      return Status(Code::invalid_argument, "it is {have}, but a point has {required} bytes",
                    stride, own)
          .about("stride");
    }
    const std::size_t flag = points.infinity_flag.value_or(kNoFlag);
    if (points.infinity_flag && (flag < own || flag >= stride)) {
      return Status(Code::invalid_argument,
                    "it is {value}, but must lie past the point's {bytes} bytes and within the "
                    "stride of {stride}",
                    flag, own, stride)
          .about("infinity_flag");
    }
    // The last point needs no padding after it.
    const std::size_t rest = data.bytes() % stride;
    const std::size_t count = divide_up(data.bytes(), stride);
    const auto* from = static_cast<const std::uint8_t*>(data.data);
    if (rest != 0 && rest < (points.infinity_flag ? flag + 1 : own)) {
      Status refusal = ends_within_a_point(data.bytes(), stride);
      if (stride != own || data.place != core::kHost) return refusal;
      return suggest_encoding(std::move(refusal), engine, {from, data.bytes()}, 0);
    }
    if (count > kMaxBases) {
      return Status(Code::length_too_large, "there are {count}, and the limit is {limit}", count,
                    kMaxBases)
          .about("points");
    }
    return Source(
        engine,
        {from, stride, count, points.encoding, flag, points.check, nullptr, &engine.curve()},
        count != 0 ? data.place : core::kHost);
  }

  [[nodiscard]] std::size_t count() const { return all_.count; }
  [[nodiscard]] bool on_host() const { return place_ == core::kHost; }

  // Such bytes need no decoding, since they are already those of bases.
  [[nodiscard]] bool is_packed_native() const {
    return all_.encoding == Encoding::native && all_.stride == engine_->native_bytes() &&
           !all_.check;
  }

  [[nodiscard]] View<const std::byte> bytes() const {
    return core::ViewAccess::make(reinterpret_cast<const std::byte*>(all_.from),
                                  count() * all_.stride, place_);
  }

  // Names the first bad point, whichever thread finds it.
  Status decode(std::size_t first, std::size_t count, std::byte* to) const {
    std::mutex mutex;
    DecodeResult earliest = {Flaw::none, SIZE_MAX};
    const auto decode_task = [&](std::size_t task) {
      const std::size_t start = task * kPointsPerTask;
      if (const std::scoped_lock lock(mutex); earliest.point < first + start) return;
      DecodeCall call = all_;
      call.from += (first + start) * call.stride;
      call.count = std::min(kPointsPerTask, count - start);
      call.to = to + start * engine_->native_bytes();
      const DecodeResult verdict = engine_->entry.points->decode(call);
      const std::size_t point = first + start + verdict.point;
      const std::scoped_lock lock(mutex);
      if (verdict.flaw != Flaw::none && point < earliest.point) earliest = {verdict.flaw, point};
    };
    KERNSTAMP_TRY(
        for_each_task(engine_->problem.threads, divide_up(count, kPointsPerTask), decode_task));
    const std::size_t stride = all_.stride;
    if (earliest.flaw == Flaw::none || stride != engine_->point_bytes(all_.encoding)) {
      return refuse_point(earliest);
    }
    return suggest_encoding(refuse_point(earliest), *engine_, {all_.from, all_.count * stride},
                            (earliest.point + 1) * stride);
  }

  // Calls `use(first, native points)` for one stretch after another.
  template <class Use>
  Status decode_in_stages(const Use& use) const {
    KERNSTAMP_ASSIGN(const auto& staged,
                     allocate_host(std::min(count(), kStagedPoints) * engine_->native_bytes()));
    for (std::size_t first = 0; first < count(); first += kStagedPoints) {
      const std::size_t size = std::min(kStagedPoints, count() - first);
      KERNSTAMP_TRY(decode(first, size, staged.get()));
      KERNSTAMP_TRY(
          use(first, View<const std::byte>(staged.get(), size * engine_->native_bytes())));
    }
    return {};
  }

 private:
  Source(const Engine& engine, const DecodeCall& all, core::Place place)
      : engine_(&engine), all_(all), place_(place) {}

  const Engine* engine_;
  DecodeCall all_;
  core::Place place_;
};

Status not_on_host() {
  return Status(Code::invalid_argument, "they are in GPU memory, but the host must read them")
      .about("points");
}

// The caller allocates the table's points.
Table table_for(const std::shared_ptr<const Engine>& engine, std::size_t count,
                std::size_t budget) {
  const std::size_t most = count == 0 ? 1 : 1 + budget / (count * engine->native_bytes());
  return {engine, count, most == 1 ? 1 : choose_copies(*engine, count, most), nullptr};
}

std::size_t bytes_of(const Table& table) {
  return table.copies * table.size * table.engine->native_bytes();
}

Status upload(const Source& source, View<std::byte> to, const Engine& engine,
              const cuda::Stream& stream) {
  if (source.is_packed_native()) return stream.copy(source.bytes(), to);
  return source.decode_in_stages([&](std::size_t first, View<const std::byte> points) {
    KERNSTAMP_TRY(stream.copy(points, to.slice(first * engine.native_bytes())));
    return stream.synchronize();
  });
}

}  // namespace
}  // namespace detail

using detail::Source;

std::size_t Bases::size() const noexcept { return table_->size; }
std::size_t Bases::bytes() const noexcept { return detail::bytes_of(*table_); }

Result<Bases> Plan::load(const Points& points, std::size_t precompute_bytes) const {
  if (target() == Target::cuda) {
    return Status(Code::invalid_argument, "the plan runs on a GPU, so load needs a stream")
        .blame("stream");
  }
  KERNSTAMP_ASSIGN(const Source& source, Source::of(*engine_, points));
  if (!source.on_host()) return detail::not_on_host();
  detail::Table table = detail::table_for(engine_, source.count(), precompute_bytes);
  KERNSTAMP_ASSIGN(table.points, detail::allocate_host(detail::bytes_of(table)));
  KERNSTAMP_TRY(source.decode(0, table.size, table.at(0, 0)));

  const int shift = detail::shift_of(engine_->curve(), table.copies);
  const std::size_t tasks = detail::divide_up(table.size, detail::kPointsPerTask);
  const auto shift_task = [&](std::size_t task) {
    const std::size_t first = task * detail::kPointsPerTask;
    const std::size_t count = std::min(detail::kPointsPerTask, table.size - first);
    for (int copy = 1; copy < table.copies; ++copy) {
      engine_->entry.cpu->shift(table.at(copy - 1, first), table.at(copy, first), count, shift);
    }
  };
  KERNSTAMP_TRY(detail::for_each_task(engine_->problem.threads, tasks, shift_task));
  return detail::Access::bases(std::move(table));
}

Result<Bases> Plan::load(const Points& points, std::size_t precompute_bytes,
                         const cuda::Stream& stream) const {
  namespace core = kernstamp::detail;
  KERNSTAMP_ASSIGN(core::Queue* const queue, core::queue_for(selection(), stream));
  KERNSTAMP_ASSIGN(const Source& source, Source::of(*engine_, points));
  if (!source.on_host() && !source.is_packed_native()) {
    return Status(Code::invalid_argument,
                  "in GPU memory they must be native and packed, with check = false")
        .about("points");
  }
  detail::Table table = detail::table_for(engine_, source.count(), precompute_bytes);
  KERNSTAMP_ASSIGN(const core::Block& block, core::allocate_on(stream, detail::bytes_of(table), 1));
  table.points = std::static_pointer_cast<std::byte>(block.memory);

  Status queued = detail::upload(source, block.view<std::byte>(), *engine_, stream);
  const int shift = detail::shift_of(engine_->curve(), table.copies);
  for (int copy = 1; queued.ok() && copy < table.copies; ++copy) {
    queued = queue->launch(nullptr, [&](const core::Launch& launch) {
      return engine_->entry.gpu->shift(table.at(copy - 1, 0), table.at(copy, 0), table.size, shift,
                                       launch);
    });
  }
  const Status done = stream.synchronize();
  KERNSTAMP_TRY(queued);
  KERNSTAMP_TRY(done);
  return detail::Access::bases(std::move(table));
}

Status Plan::add(const Points& points, View<std::uint8_t> out, Encoding encoding) const {
  KERNSTAMP_ASSIGN(const Source& source, Source::of(*engine_, points));
  if (!source.on_host()) return detail::not_on_host();
  KERNSTAMP_TRY(detail::check_out(*engine_, out, encoding, 1));
  detail::Total total = {};
  KERNSTAMP_TRY(source.decode_in_stages([&](std::size_t, View<const std::byte> native) {
    engine_->entry.points->add_points(total, native.data(),
                                      native.size() / engine_->native_bytes());
    return Status();
  }));
  engine_->entry.points->encode(total, encoding, out.data());
  return {};
}

}  // namespace kernstamp::msm
