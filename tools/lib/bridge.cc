// Lets the Python tests and benchmarks call the library on torch's memory, through ctypes.
#include <memory>
#include <optional>
#include <string>

#include "kernstamp/embedding_bag.h"

namespace {

namespace ks = kernstamp;
namespace eb = kernstamp::embedding_bag;

struct Array {
  void* data;
  std::size_t bytes;
};

// A plan with its arguments checked once, so that only `run` is timed.
struct Lookup {
  eb::Plan plan;
  eb::Args args;
  const ks::cuda::Stream* stream;
};

struct Extras {
  std::size_t row_stride_bytes;
  int threads;
  eb::Output output;
  bool minus_one;
};

struct GroupLookup {
  eb::GroupPlan plan;
  eb::GroupArgs args;
};

struct Feature {
  Array table;
  std::size_t row_stride_bytes;
  std::int64_t dim;
  eb::Table format;
};

struct Machine {
  explicit Machine(const ks::Context& opened) : context(opened) {
    eb::register_kernels(context).throw_if_error();
  }

  template <class T>
  [[nodiscard]] ks::View<T> view(Array array) const {
    auto* data = static_cast<T*>(array.data);
    const std::size_t size = array.bytes / sizeof(T);
    return stream ? ks::cuda::borrow(context, data, size).value() : ks::View<T>(data, size);
  }

  ks::Context context;
  std::optional<ks::cuda::Stream> stream;
};

// The GPU's is opened on torch's stream of the first call, and never closed: torch may go first.
const Machine& machine(CUstream_st* stream) {
  static const Machine cpu{ks::Context()};
  if (stream == nullptr) return cpu;
  static const Machine* gpu = [stream] {
    auto opened = std::make_unique<Machine>(ks::cuda::open().value());
    opened->stream = ks::cuda::Stream::borrow(opened->context, stream).value();
    return opened.release();
  }();
  return *gpu;
}

// Null on success, and else the message.
template <class Body>
const char* guarded(const Body& body) {
  static thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace

extern "C" {

const char* bridge_convert(bool pack, eb::Table table, std::int64_t dim, Array rows, Array packed) {
  return guarded([&] {
    const auto floats = machine(nullptr).view<float>(rows);
    const auto bytes = machine(nullptr).view<std::uint8_t>(packed);
    (pack ? eb::quantize(table, dim, floats, bytes) : eb::dequantize(table, dim, bytes, floats))
        .throw_if_error();
  });
}

// `arrays` holds the table, int64 indices and offsets, weights, the output and a pruning map.
const char* bridge_prepare(eb::Table table, std::int64_t dim, eb::Mode mode, const char* kernel,
                           const Array* arrays, const std::int64_t* padding, CUstream_st* stream,
                           Extras extras, Lookup** lookup) {
  return guarded([&] {
    const Machine& on = machine(stream);
    eb::Args args{.table = on.view<std::uint8_t>(arrays[0]),
                  .row_stride_bytes = extras.row_stride_bytes,
                  .indices = on.view<std::int64_t>(arrays[1]),
                  .offsets = on.view<std::int64_t>(arrays[2]),
                  .weights = arrays[3].data != nullptr
                                 ? std::optional(on.view<const float>(arrays[3]))
                                 : std::nullopt,
                  .padding_index = padding != nullptr ? std::optional(*padding) : std::nullopt,
                  .pruning = {extras.minus_one},
                  .threads = {extras.threads}};
    if (extras.output == eb::Output::f32) {
      args.out = on.view<float>(arrays[4]);
    } else {
      args.out16 = on.view<std::uint16_t>(arrays[4]);
    }
    if (arrays[5].data != nullptr) args.pruning.map = on.view<const std::int32_t>(arrays[5]);
    *lookup = new Lookup{
        eb::plan(on.context, {table, dim, eb::Index::i64, mode, extras.output}, {kernel}).value(),
        args, on.stream ? &*on.stream : nullptr};
  });
}

const char* bridge_run(const Lookup* lookup) {
  return guarded([&] {
    (lookup->stream != nullptr ? lookup->plan.run(lookup->args, *lookup->stream)
                               : lookup->plan.run(lookup->args))
        .throw_if_error();
  });
}

void bridge_release(const Lookup* lookup) { delete lookup; }

// `arrays` holds int64 indices and offsets, and the output. The features sum.
const char* bridge_prepare_group(const Feature* features, int count, const Array* arrays,
                                 GroupLookup** lookup) {
  return guarded([&] {
    const Machine& cpu = machine(nullptr);
    eb::Group group;
    for (const Feature& one : std::span(features, count)) {
      group.features.push_back(
          {one.format, one.dim, cpu.view<std::uint8_t>(one.table), one.row_stride_bytes});
    }
    *lookup = new GroupLookup{eb::plan_group(cpu.context, group).value(),
                              {.indices = cpu.view<std::int64_t>(arrays[0]),
                               .offsets = cpu.view<std::int64_t>(arrays[1]),
                               .out = cpu.view<float>(arrays[2])}};
  });
}

const char* bridge_run_group(const GroupLookup* lookup) {
  return guarded([&] { lookup->plan.run(lookup->args).throw_if_error(); });
}

void bridge_release_group(const GroupLookup* lookup) { delete lookup; }

const char* bridge_copy_table(eb::Table table, std::int64_t dim, std::size_t rows, Array packed,
                              Array* copy, eb::TableMemory** memory) {
  return guarded([&] {
    eb::TableMemory own = eb::TableMemory::allocate(table, dim, rows).value();
    own.write(0, machine(nullptr).view<std::uint8_t>(packed)).throw_if_error();
    *copy = {own.view().data(), own.view().size()};
    *memory = new eb::TableMemory(std::move(own));
  });
}

void bridge_release_table(const eb::TableMemory* memory) { delete memory; }

}  // extern "C"
