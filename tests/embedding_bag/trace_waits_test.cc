// A trace reads a GPU's indices. The model's streams are lazy, so a missing wait shows.
#include "core/trace.h"
#include "cuda/model.h"
#include "embedding_bag/trace.h"
#include "embedding_bag/traced.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

class TraceWaits : public testing::Test {
 protected:
  TraceWaits() { core::start_trace(selection_, "embedding_bag", ""); }

  // Notes a call whose indices are all the same, and returns its entry.
  std::string note(std::int64_t bags) {
    Call call{};
    call.rows = call.ids = 1000;
    call.padding = -1;
    call.indices = indices_.view().data();
    call.index_count = std::ssize(on_host_);
    call.bags = bags;
    note_bags(*selection_.trace, call, *core::StreamAccess::queue(stream_));
    return file_.entries().back();
  }

  TraceFile file_;
  core::Model model_;
  core::Selection selection_{model_.open(), nullptr, "toy", Target::cuda, Choice::forced, ""};
  std::vector<std::int32_t> on_host_ = std::vector<std::int32_t>(100, 7);
  cuda::Stream stream_ = cuda::Stream::create(selection_.context).value();
  cuda::Buffer<std::int32_t> indices_ =
      cuda::Buffer<std::int32_t>::copy_of(stream_, on_host_).value();
};

TEST_F(TraceWaits, OnlyTheFirstCallOfAClassTouchesTheDevice) {
  EXPECT_TRUE(note(10).starts_with("skew = 4\ntypical"));
  const std::size_t calls = model_.calls;
  note(11);
  EXPECT_EQ(model_.calls, calls);
}

TEST_F(TraceWaits, ACaptureGetsItsSizesAlone) {
  model_.capturing = true;
  const std::size_t calls = model_.calls;
  EXPECT_EQ(note(10), "typical = { batch = 10, rows = 1000, length = 10 }\n");
  EXPECT_EQ(model_.calls, calls + 1);
}

TEST_F(TraceWaits, SoDoesACallWhoseCopyFails) {
  model_.failing_call = model_.calls + 2;
  EXPECT_EQ(note(10), "typical = { batch = 10, rows = 1000, length = 10 }\n");
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
