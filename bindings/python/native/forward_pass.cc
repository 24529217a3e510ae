// The GIL guards the passes. They are never destroyed, since at exit CUDA may be gone.
#include "forward_pass.h"

#include <algorithm>
#include <cstdint>
#include <list>
#include <vector>

#include "device.h"
#include "families.h"
#include "settings.h"
#include "streams.h"

namespace kernstamp::python {
namespace {

struct LookUp {
  nb::object stream;
  std::uint64_t first_launch;  // on that stream
  nb::object owner;
};

struct Pass {
  nb::handle model;  // The frame keeps it alive.
  nb::object frame;  // It runs for as long as the pass does.
  int number;        // Each open pass has streams of its own, so that none takes another's fault.
  std::vector<LookUp> look_ups;
};

std::list<Pass>& passes() {
  static auto& open = *new std::list<Pass>;
  return open;
}

// Ctrl-C skips the hook that ends a pass. So a pass counts only while its frame is on the stack.
std::list<Pass>::iterator current_pass() {
  std::list<Pass>& open = passes();
  if (open.empty()) return open.end();
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame.is_valid()) {
    const auto found = std::ranges::find_if(open, [&](const Pass& p) { return p.frame.is(frame); });
    if (found != open.end()) return found;
    auto* back = PyFrame_GetBack(reinterpret_cast<PyFrameObject*>(frame.ptr()));
    frame = nb::steal(reinterpret_cast<PyObject*>(back));
  }
  return open.end();
}

// Waits, and closes the pass. Returns the first fault with its owner, or None.
nb::object finish(std::list<Pass>::iterator pass) {
  pass->model = {};
  const nb::object frame = std::exchange(pass->frame, nb::none());
  const std::vector<LookUp> look_ups = std::move(pass->look_ups);
  Status first;
  nb::object owner = nb::none();
  std::vector<Stream*> finished;
  for (const LookUp& each : look_ups) {
    auto* stream = nb::cast<Stream*>(each.stream);
    if (std::ranges::find(finished, stream) != finished.end()) continue;
    finished.push_back(stream);
    std::uint64_t launch = 0;
    Status fault = stream->finish_deferred(launch);
    if (fault.ok() || !first.ok()) continue;
    first = std::move(fault);
    for (const LookUp& made : look_ups) {
      if (made.stream.is(each.stream) && made.first_launch <= launch) owner = made.owner;
    }
  }
  passes().erase(pass);  // Only now may another pass have its streams.
  if (first.ok()) return nb::none();
  set_error(first);
  return nb::make_tuple(nb::python_error().value(), owner);
}

// A model that is called within another's pass is a part of that.
void begin_pass(nb::handle model, nb::object frame) {
  std::list<Pass>& open = passes();
  const auto is_abandoned = [](const Pass& each) { return Py_REFCNT(each.frame.ptr()) == 1; };
  if (const auto found = std::ranges::find_if(open, is_abandoned); found != open.end()) {
    finish(found);  // It gave no result, so its faults do not matter.
  }
  if (current_pass() != open.end()) return;
  int number = 0;
  while (std::ranges::find(open, number, &Pass::number) != open.end()) ++number;
  open.push_back({model, std::move(frame), number, {}});
}

nb::any end_pass(nb::handle model) {
  const auto pass = current_pass();
  const bool is_own = pass != passes().end() && pass->model.is(model);
  return nb::borrow<nb::any>(is_own ? finish(pass) : nb::none());
}

}  // namespace

nb::object stream_for_module(nb::object queued, nb::handle wait) {
  const auto& shared = nb::cast<const Stream&>(queued);
  if (wait.ptr() == Py_False || shared.is_capturing()) {
    check_later(queued);
    return queued;
  }
  const auto pass = wait.ptr() == Py_True ? passes().end() : current_pass();
  if (pass == passes().end()) {
    return borrow_stream(shared.device(), shared.handle(), nb::none(), true);
  }
  nb::object own = borrow_deferring_stream(shared.device(), shared.handle(), pass->number);
  pass->look_ups.push_back({own, nb::cast<const Stream&>(own).launches(), nb::borrow(wait)});
  return own;
}

void bind_forward_pass(nb::module_& module) {
  module.def("begin_pass", begin_pass);
  module.def("end_pass", end_pass);
}

}  // namespace kernstamp::python
