// What the owners promise. Each test runs on the model, and again on a real GPU.
#include <numeric>
#include <stdexcept>

#include "cuda/faulty_kernel.h"
#include "cuda/model.h"
#include "cuda/support.h"
#include "kernstamp/detail/queue.h"
#include "kernstamp/stream_set.h"

namespace kernstamp::detail {
namespace {

using cuda::Buffer;
using cuda::Event;
using cuda::PinnedBuffer;
using cuda::Stream;
using cuda::StreamSet;
using Ints = std::vector<int>;

static_assert(!std::is_copy_constructible_v<Stream> && !std::is_copy_constructible_v<Event> &&
              !std::is_copy_constructible_v<Buffer<int>> &&
              !std::is_copy_constructible_v<PinnedBuffer<int>>);

Ints counting(std::size_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

Queue& queue_of(const Stream& stream) { return *StreamAccess::queue(stream); }

class Owners : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (real() && !Rig::open(Target::cuda)) return;
    context_ = open();
    stream_ = std::make_unique<Stream>(Stream::create(context_).value());
  }

  void TearDown() override {
    stream_.reset();
    context_ = Context();
    EXPECT_EQ(model_.live(), 0U);
  }

  static bool real() { return GetParam(); }
  Context open(const cuda::Limits& limits = {}) {
    return real() ? cuda::open(0, limits).value() : model_.open(0, limits);
  }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const Stream& stream() const { return *stream_; }
  [[nodiscard]] cuda::MemoryUse use() const { return cuda::memory_use(context_).value(); }

  // The model's streams are always as late as can be.
  static void hold_back([[maybe_unused]] const Stream& stream) {
#if KERNSTAMP_HAS_CUDA
    if (real()) stall(stream);
#endif
  }

  // Queues a kernel that finds a fault in its data.
  Status queue_fault(const Stream& stream, std::int64_t number) {
    const auto describe = [](const Fault& fault) {
      return Status(Code::index_out_of_range, "fault {number}", fault.numbers[0]);
    };
    return queue_of(stream).launch(describe, [&](const Launch& launch) {
      if constexpr (kHasCuda) {
        if (real()) return launch_faulty_kernel(number, launch);
      }
      model_.enqueue(launch.stream, [number, sink = launch.faults] {
        const std::uint64_t priority = fault_priority(sink.sequence, 0);
        if (sink.gate->priority >= priority) return;
        sink.gate->priority = priority;
        *sink.record = {{1, {number}}, sink.describe};
      });
      return 0;
    });
  }

 private:
  Model model_;
  Context context_;
  std::unique_ptr<Stream> stream_;
};

INSTANTIATE_TEST_SUITE_P(, Owners, testing::Bool(),
                         [](const auto& info) { return info.param ? "gpu" : "model"; });

TEST_P(Owners, DataGoesThroughEveryKindOfMemory) {
  const Ints values = counting(1000);
  const auto first = Buffer<int>::copy_of(stream(), values).value();
  auto second = Buffer<int>::allocate(stream(), 1000).value();
  auto pinned = PinnedBuffer<int>::allocate(context(), 1000).value();
  EXPECT_FALSE(first.view().on_host());
  EXPECT_TRUE(pinned.view().on_host());
  KERNSTAMP_ASSERT_OK(stream().copy(first.view(), second.view()));
  KERNSTAMP_ASSERT_OK(stream().copy(second.view(), pinned.view()));
  KERNSTAMP_ASSERT_OK(stream().synchronize());
  EXPECT_EQ(Ints(pinned.view().data(), pinned.view().data() + 1000), values);
}

TEST_P(Owners, CopiesAreChecked) {
  const Ints values = counting(8);
  auto buffer = Buffer<int>::copy_of(stream(), values).value();
  Ints host(9);
  const Status too_short = stream().copy(host, buffer.view());
  EXPECT_TRUE(is(too_short, Code::output_too_small));
  EXPECT_EQ(too_short.number("required"), 9);
  EXPECT_EQ(too_short.number("have"), 8);
  EXPECT_TRUE(is(stream().copy(buffer.view().slice(0, 4), buffer.view().slice(3)),
                 Code::invalid_argument, "overlap"));
  const Stream other = Stream::create(open()).value();
  EXPECT_TRUE(is(other.copy(View(host).slice(1), buffer.view()), Code::invalid_argument,
                 "another context"));
  EXPECT_TRUE(is(other.copy(buffer.view(), host), Code::invalid_argument, "another context"));
  EXPECT_EQ(download(stream(), buffer.view()), values);
}

TEST_P(Owners, SizesOfZeroAndPastTheLimit) {
  EXPECT_EQ(Buffer<int>::allocate(stream(), 0)->size(), 0U);
  EXPECT_EQ(PinnedBuffer<int>::allocate(context(), 0)->size(), 0U);
  EXPECT_TRUE(is(Buffer<int>::allocate(stream(), SIZE_MAX / 2).status(), Code::length_too_large));
  EXPECT_TRUE(
      is(PinnedBuffer<int>::allocate(context(), SIZE_MAX / 2).status(), Code::length_too_large));
  EXPECT_EQ(use().peak_bytes, 0U);
}

TEST_P(Owners, ThePoolCountsBytesAndStaysWarm) {
  {
    const auto first = Buffer<int>::allocate(stream(), 1000).value();
    auto second = Buffer<int>::allocate(stream(), 500).value();
    EXPECT_EQ(use().current_bytes, 6000U);
    second = Buffer<int>::allocate(stream(), 25).value();
    EXPECT_EQ(use().current_bytes, 4100U);
  }
  KERNSTAMP_ASSERT_OK(stream().synchronize());
  EXPECT_EQ(use().current_bytes, 0U);
  EXPECT_EQ(use().peak_bytes, 6100U);
  EXPECT_GE(use().reserved_bytes, 6100U);
  EXPECT_EQ(cuda::memory_use(open())->peak_bytes, 0U);
}

TEST_P(Owners, TheCapHoldsToTheByte) {
  const Stream capped = Stream::create(open({.max_bytes = 1000})).value();
  std::optional first = Buffer<char>::allocate(capped, 600).value();
  const Status refused = Buffer<char>::allocate(capped, 401).status();
  EXPECT_TRUE(is(refused, Code::out_of_memory));
  EXPECT_EQ(refused.number("bytes"), 401);
  EXPECT_EQ(refused.number("in_use"), 600);
  EXPECT_EQ(refused.number("limit"), 1000);
  EXPECT_TRUE(Buffer<char>::allocate(capped, 400).ok());
  first.reset();
  EXPECT_TRUE(Buffer<char>::allocate(capped, 1000).ok());
}

TEST_P(Owners, ABufferOutlivesItsStreamAndContext) {
  const Ints values = counting(64);
  Ints back(64);
  {
    std::optional<Buffer<int>> buffer;
    {
      const Stream brief = Stream::create(open()).value();
      buffer = Buffer<int>::copy_of(brief, values).value();
      KERNSTAMP_ASSERT_OK(brief.copy(buffer->view(), back));
    }
    EXPECT_EQ(buffer->size(), 64U);
  }
  EXPECT_EQ(back, values);  // the last owner waited
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_P(Owners, WhatWasMovedFromRefuses) {
  Stream old_stream = Stream::create(context()).value();
  Event old_event = Event::create(context()).value();
  auto old_buffer = Buffer<int>::allocate(stream(), 4).value();
  StreamSet old_set = StreamSet::create(std::array{context()}, 1).value();
  const Stream new_stream = std::move(old_stream);
  const Event new_event = std::move(old_event);
  const Buffer<int> new_buffer = std::move(old_buffer);
  const StreamSet new_set = std::move(old_set);
  KERNSTAMP_ASSERT_OK(new_event.record(new_stream));

  EXPECT_EQ(old_buffer.size(), 0U);
  EXPECT_EQ(new_buffer.size(), 4U);
  EXPECT_EQ(old_stream.native(), nullptr);
  const auto nothing = [](const StreamSet::Part&) { return Status(); };
  for (const Status& status :
       {old_stream.synchronize(), old_stream.wait(new_event),
        old_stream.copy(View<int>(), View<int>()), Buffer<int>::allocate(old_stream, 1).status(),
        new_event.record(old_stream), old_event.record(new_stream), old_event.synchronize(),
        new_stream.wait(old_event), old_event.seconds_since(new_event).status(),
        new_event.seconds_since(old_event).status(), old_set.split(new_stream, 1, nothing),
        new_set.split(old_stream, 1, nothing)}) {
    EXPECT_TRUE(is(status, Code::invalid_argument, "moved from"));
  }
}
// NOLINTEND(bugprone-use-after-move)

TEST_P(Owners, AnEventOrdersTwoStreams) {
  const Ints values = counting(64);
  const Ints zeros(64);
  const auto source = Buffer<int>::copy_of(stream(), values).value();
  auto buffer = Buffer<int>::copy_of(stream(), zeros).value();
  const Stream other = Stream::create(context()).value();
  const Event written = Event::create(context()).value();
  hold_back(stream());
  KERNSTAMP_ASSERT_OK(stream().copy(source.view(), buffer.view()));
  KERNSTAMP_ASSERT_OK(written.record(stream()));
  KERNSTAMP_ASSERT_OK(other.wait(written));
  EXPECT_EQ(download(other, buffer.view()), values);
}

TEST_P(Owners, EventsAreChecked) {
  const Event plain = Event::create(context()).value();
  const Event start = Event::create(context(), Event::Timing::on).value();
  const Event stop = Event::create(context(), Event::Timing::on).value();
  EXPECT_TRUE(is(plain.synchronize(), Code::invalid_argument, "never recorded"));
  EXPECT_TRUE(is(stream().wait(plain), Code::invalid_argument, "never recorded"));
  EXPECT_TRUE(
      is(plain.record(Stream::create(open()).value()), Code::invalid_argument, "another context"));
  const Ints values = counting(64);
  KERNSTAMP_ASSERT_OK(start.record(stream()));
  const auto buffer = Buffer<int>::copy_of(stream(), values).value();
  KERNSTAMP_ASSERT_OK(stop.record(stream()));
  KERNSTAMP_ASSERT_OK(plain.record(stream()));
  EXPECT_GT(stop.seconds_since(start).value(), 0);
  EXPECT_TRUE(is(plain.seconds_since(start).status(), Code::invalid_argument, "Timing::on"));
}

TEST_P(Owners, BorrowedPointersAreChecked) {
  const Ints values = counting(1024);
  auto buffer = Buffer<int>::copy_of(stream(), values).value();
  auto pinned = PinnedBuffer<int>::allocate(context(), 1024).value();
  KERNSTAMP_ASSERT_OK(stream().synchronize());
  const Context other = open();
  const View<int> tail = cuda::borrow(other, buffer.view().data() + 1022, 2).value();
  EXPECT_EQ(download(Stream::create(other).value(), tail), (Ints{1023, 1024}));
  EXPECT_FALSE(cuda::borrow(other, pinned.view().data(), 1024)->on_host());
  EXPECT_TRUE(cuda::borrow<int>(other, nullptr, 0)->empty());

  const Status too_long = cuda::borrow(other, buffer.view().data() + 1022, 3).status();
  EXPECT_TRUE(is(too_long, Code::invalid_argument));
  EXPECT_EQ(too_long.number("required"), 12);
  EXPECT_EQ(too_long.number("have"), 8);
  EXPECT_TRUE(
      is(cuda::borrow(other, values.data(), 1).status(), Code::invalid_argument, "not in device"));
  EXPECT_TRUE(is(cuda::borrow<int>(other, nullptr, 1).status(), Code::invalid_argument, "null"));
  EXPECT_TRUE(is(cuda::borrow(other, tail.data(), SIZE_MAX).status(), Code::length_too_large));
}

TEST_P(Owners, ABorrowedStreamIsLeftAlive) {
  const Ints values = counting(8);
  {
    const Stream borrowed = Stream::borrow(context(), stream().native()).value();
    EXPECT_EQ(borrowed.native(), stream().native());
    const auto copied = Buffer<int>::copy_of(borrowed, values);
    EXPECT_EQ(download(borrowed, copied->view()), values);
  }
  const auto copied = Buffer<int>::copy_of(stream(), values);
  EXPECT_EQ(download(stream(), copied->view()), values);
  EXPECT_TRUE(is(Stream::borrow(context(), nullptr).status(), Code::invalid_argument, "stream 0"));
}

TEST_P(Owners, TheFirstFaultIsReportedOnce) {
  const Stream other = Stream::create(context()).value();
  KERNSTAMP_ASSERT_OK(queue_fault(stream(), 7));
  KERNSTAMP_ASSERT_OK(queue_fault(stream(), 3));
  KERNSTAMP_ASSERT_OK(other.synchronize());
  EXPECT_EQ(stream().synchronize().number("number"), 7);
  KERNSTAMP_ASSERT_OK(stream().synchronize());
  KERNSTAMP_ASSERT_OK(queue_fault(stream(), 9));
  EXPECT_EQ(stream().synchronize().number("number"), 9);
}

TEST_P(Owners, AnUnreadFaultDiesWithItsStream) {
  KERNSTAMP_ASSERT_OK(queue_fault(Stream::create(context()).value(), 7));
  KERNSTAMP_ASSERT_OK(Stream::create(context())->synchronize());
}

struct Parts {
  char* letters;
  int* numbers;
};

Parts lay_out(Arena& arena) { return {arena.take<char>(3), arena.take<int>(100)}; }

std::size_t measure() {
  Arena sizing;
  lay_out(sizing);
  return sizing.bytes().value();
}

TEST_P(Owners, AWorkspaceOfTheMeasuredSizeIsEnoughAtAnyAddress) {
  auto buffer = Buffer<std::byte>::allocate(stream(), measure() + 256).value();
  std::size_t least_spare = SIZE_MAX;
  for (std::size_t shift = 0; shift < 256; ++shift) {
    const View<std::byte> given = buffer.view().slice(shift, measure());
    KERNSTAMP_ASSERT_OK(queue_of(stream()).with_workspace(given, lay_out, [&](const Parts& parts) {
      const auto* end = reinterpret_cast<std::byte*>(parts.numbers + 100);
      EXPECT_GE(reinterpret_cast<std::byte*>(parts.letters), given.data());
      EXPECT_LE(parts.letters + 3, reinterpret_cast<char*>(parts.numbers));
      EXPECT_LE(end, given.data() + given.size());
      EXPECT_TRUE(is_aligned(parts.letters, 256) && is_aligned(parts.numbers, 256));
      least_spare = std::min<std::size_t>(least_spare, given.data() + given.size() - end);
      return Status();
    }));
  }
  EXPECT_EQ(least_spare, 0U);
  EXPECT_EQ(use().peak_bytes, buffer.size());
}

TEST_P(Owners, AMissingWorkspaceComesFromThePool) {
  const Status status = queue_of(stream()).with_workspace({}, lay_out, [&](const Parts&) {
    EXPECT_EQ(use().current_bytes, measure());
    return Status(Code::not_found, "the user's own");
  });
  EXPECT_TRUE(is(status, Code::not_found));
  EXPECT_EQ(use().current_bytes, 0U);
}

TEST_P(Owners, ABadWorkspaceIsNeverUsed) {
  const auto used = [](const auto&) { return Status(); };
  Queue& queue = queue_of(stream());
  auto small = Buffer<std::byte>::allocate(stream(), measure() - 1).value();
  auto foreign = Buffer<std::byte>::allocate(Stream::create(open()).value(), measure()).value();
  std::vector<std::byte> host(measure());
  EXPECT_EQ(queue.with_workspace(small.view(), lay_out, used).number("required"), measure());
  EXPECT_TRUE(is(queue.with_workspace(foreign.view(), lay_out, used), Code::invalid_argument,
                 "another context"));
  EXPECT_TRUE(is(queue.with_workspace(host, lay_out, used), Code::invalid_argument, "host memory"));
  const auto endless = [](Arena& arena) { return arena.take<int>(SIZE_MAX / 4); };
  EXPECT_TRUE(is(queue.with_workspace({}, endless, used), Code::length_too_large));
}

TEST_P(Owners, ASplitForksAndJoinsOverTwoContexts) {
  const std::array contexts = {context(), open()};
  const StreamSet set = StreamSet::create(contexts, 3).value();
  EXPECT_EQ(set.size(), 6U);
  for (const std::size_t count : {0, 1, 5, 6, 1003}) {
    const Ints values = counting(count);
    const Ints zeros(count);
    const auto source = Buffer<int>::copy_of(stream(), values).value();
    auto in = Buffer<int>::copy_of(stream(), zeros).value();
    auto out = Buffer<int>::copy_of(stream(), zeros).value();
    KERNSTAMP_ASSERT_OK(stream().synchronize());
    hold_back(stream());
    KERNSTAMP_ASSERT_OK(stream().copy(source.view(), in.view()));
    std::size_t parts = 0;
    std::size_t next = 0;
    KERNSTAMP_ASSERT_OK(set.split(stream(), count, [&](const StreamSet::Part& part) {
      EXPECT_EQ(part.context, parts++ % 2);
      EXPECT_EQ(std::exchange(next, part.first + part.count), part.first);
      EXPECT_LE(part.count - count / 6, 1U);
      const auto share = [&](Buffer<int>& all) {
        return cuda::borrow(contexts[part.context], all.view().data() + part.first, part.count)
            .value();
      };
      if (parts == 2) hold_back(part.stream);
      return part.stream.copy(share(in), share(out));
    }));
    EXPECT_EQ(parts, std::min<std::size_t>(count, 6));
    EXPECT_EQ(download(stream(), out.view()), values);
  }
}

TEST_P(Owners, ASplitJoinsEvenIfAPartFailsOrThrows) {
  const StreamSet set = StreamSet::create(std::array{context()}, 4).value();
  const Ints values = counting(4);
  const Ints zeros(4);
  const auto in = Buffer<int>::copy_of(stream(), values).value();
  for (const bool throws : {false, true}) {
    auto out = Buffer<int>::copy_of(stream(), zeros).value();
    const auto queue_part = [&](const StreamSet::Part& part) {
      hold_back(part.stream);
      Status copied =
          part.stream.copy(in.view().slice(part.first, 1), out.view().slice(part.first));
      if (part.first == 0) return copied;
      if (throws) throw std::runtime_error("thrown");
      return Status(Code::not_found, "returned");
    };
    if (throws) {
      EXPECT_THROW(static_cast<void>(set.split(stream(), 4, queue_part)), std::runtime_error);
    } else {
      EXPECT_TRUE(is(set.split(stream(), 4, queue_part), Code::not_found));
    }
    EXPECT_EQ(download(stream(), out.view()), (Ints{1, 2, 0, 0}));
  }
}

TEST_P(Owners, TheOriginReportsThePartsFaults) {
  {
    const StreamSet set = StreamSet::create(std::array{context(), open()}, 2).value();
    const auto faulty = [&](const StreamSet::Part& part) {
      return part.first == 0 ? Status() : queue_fault(part.stream, std::int64_t(part.first));
    };
    KERNSTAMP_ASSERT_OK(set.split(stream(), 8, faulty));
    EXPECT_EQ(stream().synchronize().number("number"), 2);
    KERNSTAMP_ASSERT_OK(stream().synchronize());
    // A part splits again, and the set is gone before anyone asks.
    KERNSTAMP_ASSERT_OK(set.split(stream(), 1, [&](const StreamSet::Part& part) {
      return set.split(part.stream, 12, faulty);
    }));
  }
  EXPECT_EQ(stream().synchronize().number("number"), 3);
}

TEST_P(Owners, AFormerOriginLeavesThePartsFaultsToTheLatest) {
  const StreamSet set = StreamSet::create(std::array{context()}, 2).value();
  const Stream latest = Stream::create(context()).value();
  KERNSTAMP_ASSERT_OK(set.split(stream(), 2, [](const StreamSet::Part&) { return Status(); }));
  KERNSTAMP_ASSERT_OK(stream().synchronize());
  KERNSTAMP_ASSERT_OK(set.split(
      latest, 1, [&](const StreamSet::Part& part) { return queue_fault(part.stream, 5); }));
  const Event done = Event::create(context()).value();
  KERNSTAMP_ASSERT_OK(done.record(latest));
  KERNSTAMP_ASSERT_OK(done.synchronize());
  KERNSTAMP_ASSERT_OK(stream().synchronize());
  EXPECT_EQ(latest.synchronize().number("number"), 5);
}

TEST_P(Owners, StreamSetsAreChecked) {
  const std::array contexts = {context()};
  EXPECT_TRUE(is(StreamSet::create({}, 1).status(), Code::invalid_argument));
  EXPECT_TRUE(is(StreamSet::create(contexts, 0).status(), Code::invalid_argument));
  EXPECT_TRUE(is(StreamSet::create(contexts, SIZE_MAX).status(), Code::length_too_large));
  EXPECT_TRUE(is(StreamSet::create(std::array{context(), Context()}, 1).status(),
                 Code::invalid_argument, "CPU"));
  EXPECT_TRUE(is(StreamSet::create(contexts, 1)->split(stream(), 1, {}), Code::invalid_argument));
}

TEST_P(Owners, SixteenThreadsShareAContextAndItsCap) {
  constexpr std::size_t kBytes = 256 * sizeof(int);
  const Context shared = open({.max_bytes = 5 * kBytes});
  std::vector<std::jthread> threads;
  threads.reserve(16);
  for (int id = 0; id < 16; ++id) {
    threads.emplace_back([&shared, id] {
      const Stream own = Stream::create(shared).value();
      for (int round = 0; round < 10;) {
        const Ints values(256, 100 * id + round);
        const Result<Buffer<int>> buffer = Buffer<int>::copy_of(own, values);
        if (!buffer.ok()) {
          ASSERT_EQ(buffer.status().number("limit"), 5 * kBytes) << buffer.status().message();
          std::this_thread::yield();
          continue;
        }
        EXPECT_EQ(download(own, buffer->view()), values);
        ++round;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(cuda::memory_use(shared)->current_bytes, 0U);
  EXPECT_LE(cuda::memory_use(shared)->peak_bytes, 5 * kBytes);
}

}  // namespace
}  // namespace kernstamp::detail
