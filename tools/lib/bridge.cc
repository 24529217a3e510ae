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

// `arrays` holds the table, int64 indices and offsets, weights and the output.
const char* bridge_prepare(eb::Table table, std::int64_t dim, eb::Mode mode, const char* kernel,
                           const Array* arrays, const std::int64_t* padding, CUstream_st* stream,
                           Lookup** lookup) {
  return guarded([&] {
    const Machine& on = machine(stream);
    const eb::Args args{
        .table = on.view<std::uint8_t>(arrays[0]),
        .indices = on.view<std::int64_t>(arrays[1]),
        .offsets = on.view<std::int64_t>(arrays[2]),
        .weights = arrays[3].data != nullptr ? std::optional(on.view<const float>(arrays[3]))
                                             : std::nullopt,
        .padding_index = padding != nullptr ? std::optional(*padding) : std::nullopt,
        .out = on.view<float>(arrays[4])};
    *lookup = new Lookup{eb::plan(on.context, {table, dim, eb::Index::i64, mode}, {kernel}).value(),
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

}  // extern "C"
