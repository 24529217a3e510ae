// The cache's logic, on handles that count what is done to them. CI runs this under
// ThreadSanitizer.
#include "cusolver/handle_cache.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <deque>
#include <latch>
#include <optional>
#include <thread>
#include <vector>

namespace kernstamp::cusolver::detail {
namespace {

struct Counted {
  ContextKey context;
  CUstream_st* stream = nullptr;
  int uses = 0;  // not atomic, so that a shared handle is a race
};

constexpr int kDevices[2] = {};
thread_local ContextKey current_context = {&kDevices[0], 1};

// Each test has a cache of its own.
template <int kTest>
struct Counting {
  using Handle = Counted;

  static Status current(ContextKey& key) {
    key = current_context;
    return {};
  }
  static Status create(Counted*& handle) {
    if (creating_fails) return {Code::out_of_memory, "no handle"};
    static std::mutex mutex;
    static auto& all = *new std::deque<Counted>;
    const std::scoped_lock lock(mutex);
    handle = &all.emplace_back(Counted{current_context});
    ++created;
    return {};
  }
  static Status bind(Counted* handle, CUstream_st* stream) {
    handle->stream = stream;
    ++handle->uses;
    return binding_fails ? Status(Code::device_error, "no stream") : Status();
  }
  static void destroy(Counted* handle) {
    if (handle->context.id != current_context.id) std::abort();
    ++destroyed;
  }

  static Lease<Counted> lease(CUstream_st* stream = nullptr) {
    return *HandleCache<Counting>::lease(stream);
  }

  static inline std::atomic<int> created = 0;
  static inline std::atomic<int> destroyed = 0;
  static inline bool creating_fails = false;
  static inline bool binding_fails = false;
};

class Handles : public testing::Test {
  void TearDown() override { current_context = {&kDevices[0], 1}; }
};

TEST_F(Handles, AreMadeOnFirstUseAndBoundOnEach) {
  using Api = Counting<__LINE__>;
  int stream = 0;
  EXPECT_EQ(Api::created, 0);
  EXPECT_NE(Api::lease(reinterpret_cast<CUstream_st*>(&stream)).get()->stream, nullptr);
  EXPECT_EQ(Api::lease().get()->stream, nullptr);
  EXPECT_EQ(Api::created, 1);
}

TEST_F(Handles, AreNotSharedWithinAThread) {
  using Api = Counting<__LINE__>;
  Lease<Counted> outer = Api::lease();
  EXPECT_NE(Api::lease().get(), outer.get());
  const Lease<Counted> moved = std::move(outer);
  EXPECT_NE(Api::lease().get(), moved.get());
  EXPECT_EQ(Api::created, 2);
}

TEST_F(Handles, AreOneForEachConcurrentCaller) {
  using Api = Counting<__LINE__>;
  constexpr int kThreads = 8;
  for (int round = 0; round < 3; ++round) {
    std::latch all_hold_one(kThreads);
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 200; ++i) {
          const Lease<Counted> lease = Api::lease();
          const int uses = lease.get()->uses;
          if (i == 0) all_hold_one.arrive_and_wait();
          EXPECT_EQ(lease.get()->uses, uses);
        }
      });
    }
  }
  EXPECT_EQ(Api::created, kThreads);
}

TEST_F(Handles, DoNotGrowOverAThousandShortThreads) {
  using Api = Counting<__LINE__>;
  for (int i = 0; i < 1000; ++i) std::thread([] { Api::lease(); }).join();
  EXPECT_EQ(Api::lease().get()->uses, 1001);
  EXPECT_EQ(Api::created, 1);
  EXPECT_EQ(Api::destroyed, 0);
}

TEST_F(Handles, ComeBackFromALeaseThatOutlivesItsThreadsList) {
  using Api = Counting<__LINE__>;
  std::thread([] {
    thread_local std::optional<Lease<Counted>> held;  // made first, and so destroyed last
    held.reset();
    Api::lease();
    held = Api::lease();
  }).join();
  EXPECT_EQ(Api::lease().get()->uses, 3);
}

TEST_F(Handles, FollowAThreadFromDeviceToDevice) {
  using Api = Counting<__LINE__>;
  for (const int device : {0, 1, 0, 1}) {
    current_context = {&kDevices[device], 1U + device};
    EXPECT_EQ(Api::lease().get()->context.address, &kDevices[device]);
  }
  EXPECT_EQ(Api::created, 2);
}

TEST_F(Handles, OfADeadContextAreDroppedAndNeverDestroyed) {
  using Api = Counting<__LINE__>;
  std::optional<Lease<Counted>> held = Api::lease();
  Api::lease();
  std::thread([] { Api::lease(); }).join();
  current_context.id = 7;
  EXPECT_EQ(Api::lease().get()->context.id, 7U);
  held.reset();
  EXPECT_EQ(Api::lease().get()->context.id, 7U);
  EXPECT_TRUE(HandleCache<Api>::release().ok());
  EXPECT_EQ(Api::created, 4);
  EXPECT_EQ(Api::destroyed, 1);
}

TEST_F(Handles, AreNotLostToAFailure) {
  using Api = Counting<__LINE__>;
  Api::creating_fails = true;
  EXPECT_EQ(HandleCache<Api>::lease(nullptr).status().code(), Code::out_of_memory);
  Api::creating_fails = false;
  Api::binding_fails = true;
  EXPECT_EQ(HandleCache<Api>::lease(nullptr).status().code(), Code::device_error);
  Api::binding_fails = false;
  EXPECT_EQ(Api::lease().get()->uses, 2);
}

TEST(HandlesDeathTest, TheProcessExitsWhileThreadsHoldSome) {
  using Api = Counting<__LINE__>;
  const auto exit_in_use = [] {
    static std::latch started(1);
    std::thread([] {
      const Lease<Counted> held = Api::lease();
      started.count_down();
      while (true) Api::lease();
    }).detach();
    started.wait();
    Api::lease();
    std::atexit([] { std::_Exit(Api::lease().get() != nullptr ? 3 + Api::destroyed : 1); });
    std::exit(0);
  };
  EXPECT_EXIT(exit_in_use(), testing::ExitedWithCode(3), "");
}

}  // namespace
}  // namespace kernstamp::cusolver::detail
