// The GIL guards these lists. They are never destroyed, since at exit CUDA may be gone.
#include "streams.h"

#include <algorithm>
#include <list>
#include <thread>

#include "device.h"
#include "families.h"

namespace kernstamp::python {
namespace {

nb::dict& unchecked() {
  static auto& streams = *new nb::dict;  // Its keys are a set that keeps its order.
  return streams;
}

nb::typed<nb::list, Stream> take_unchecked() {
  nb::list streams = unchecked().keys();
  for (const nb::handle stream : streams) {
    // A graph may run again, and needs its stream to report to.
    if (!nb::cast<const Stream&>(stream).captured()) nb::del(unchecked()[stream]);
  }
  return streams;
}

nb::object borrow(int device, std::uintptr_t handle, nb::handle owner, Stream::Waits waits,
                  int pass) {
  constexpr std::size_t kMostKept = 64;
  using Key = std::tuple<int, std::uintptr_t, std::thread::id, Stream::Waits, int>;
  using Kept = std::pair<Key, nb::object>;
  static auto& kept = *new std::list<Kept>;  // The most recently used comes first.

  const auto thread = handle == kPerThreadStream ? std::this_thread::get_id() : std::thread::id();
  const Key key(device, handle, thread, waits, pass);
  if (const auto found = std::ranges::find(kept, key, &Kept::first); found != kept.end()) {
    kept.splice(kept.begin(), kept, found);
    return found->second;
  }
  auto stream = std::make_unique<Stream>(device, handle, nb::borrow(owner), waits);
  nb::object made = nb::cast(stream.release(), nb::rv_policy::take_ownership);
  kept.emplace_front(key, made);
  if (kept.size() > kMostKept) {
    // Destroying a stream releases the GIL, so it must first leave the list.
    const nb::object evicted = std::move(kept.back().second);
    kept.pop_back();
  }
  return made;
}

}  // namespace

nb::object borrow_stream(int device, std::uintptr_t handle, nb::handle owner, bool waits) {
  return borrow(device, handle, owner, waits ? Stream::Waits::at_once : Stream::Waits::never, 0);
}

nb::object borrow_deferring_stream(int device, std::uintptr_t handle, int pass) {
  return borrow(device, handle, nb::none(), Stream::Waits::deferred, pass);
}

void check_later(nb::handle stream) { unchecked()[stream] = nb::none(); }

void bind_streams(nb::module_& module) {
  module.attr("LEGACY_STREAM") = kLegacyStream;
  module.attr("PER_THREAD_STREAM") = kPerThreadStream;
  module.def("borrow_stream", borrow_stream, kArg, kArg, kOrNone, kArg,
             nb::sig("def borrow_stream(device: int, handle: int, owner: object, waits: bool, /)"
                     " -> Stream"));
  module.def("check_later", check_later);
  module.def("take_unchecked", take_unchecked);
}

}  // namespace kernstamp::python
