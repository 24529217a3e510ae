// A context, a stream and memory from the C interface, on the CPU or on a GPU.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "kernstamp/c_api.h"
#include "kernstamp/detail/testing/rig.h"

namespace kernstamp {

using Floats = std::vector<float>;

// Calls a function with an error argument, and gives "status: message".
template <class Function, class... Arguments>
std::string said(Function function, Arguments... arguments) {
  auto* error = reinterpret_cast<ks_error*>(&function);  // must be overwritten, never read
  const ks_status status = function(arguments..., &error);
  EXPECT_EQ(status == KS_OK, error == nullptr);
  const std::string text = std::string(ks_status_name(status)) + ": " + ks_error_message(error);
  ks_error_free(error);
  return text;
}

inline constexpr const char* kOk = "ok: ";

class OnDevice : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    if (GetParam() != Target::cuda) {
      ASSERT_EQ(said(ks_context_cpu, &context), kOk);
    } else if (const std::string opened = said(ks_context_cuda, 0, &context); opened != kOk) {
      ASSERT_EQ(context, nullptr);
      ASSERT_TRUE(opened.starts_with("unavailable: ")) << opened;
      detail::skip_for_lack_of(Target::cuda, opened);
    } else {
      ASSERT_EQ(said(ks_stream_create, context, &stream), kOk);
    }
  }

  // The context first: handles may go in any order.
  void TearDown() override {
    ks_context_free(context);
    ks_stream_free(stream);
    ks_plan_free(plan);
    for (ks_buffer* buffer : buffers_) ks_buffer_free(buffer);
  }

  template <class T>
  T* place(const std::vector<T>& values) {
    const std::size_t bytes = values.size() * sizeof(T);
    if (stream == nullptr) {
      return static_cast<T*>(std::memcpy(host_.emplace_back(bytes).data(), values.data(), bytes));
    }
    EXPECT_EQ(said(ks_buffer_allocate, stream, bytes, &buffers_.emplace_back()), kOk);
    void* data = ks_buffer_data(buffers_.back());
    EXPECT_EQ(said(ks_stream_copy, stream, data, values.data(), bytes), kOk);
    EXPECT_EQ(finish(kOk), kOk);
    return static_cast<T*>(data);
  }

  template <class T>
  std::vector<T> fetch(const T* data, std::size_t count) {
    if (stream == nullptr) return {data, data + count};
    std::vector<T> values(count);
    EXPECT_EQ(finish(said(ks_stream_copy, stream, values.data(), data, count * sizeof(T))), kOk);
    return values;
  }

  std::string finish(const std::string& queued) {
    return queued == kOk && stream != nullptr ? said(ks_stream_synchronize, stream) : queued;
  }

  // Rows 1, 5, 9 and -3 at dim 2, and the bags {0, 1} and {3}.
  ks_embedding_bag_args bags(std::int64_t mode, std::int32_t last_index = 3,
                             std::int64_t output = KS_OUTPUT_F32) {
    const ks_embedding_bag_problem problem{sizeof problem, KS_TABLE_F32, 2,
                                           KS_INDEX_I32,   mode,         output};
    ks_plan_free(plan);
    EXPECT_EQ(said(ks_embedding_bag_plan, context, &problem, nullptr, &plan), kOk);
    ks_embedding_bag_args args{};
    args.size = sizeof args;
    args.table = place<float>({1, 1, 5, 5, 9, 9, -3, -3});
    args.table_bytes = 8 * sizeof(float);
    args.indices = place<std::int32_t>({0, 1, last_index});
    args.offsets = place<std::int32_t>({0, 2, 3});
    args.index_count = args.offset_count = 3;
    args.out = place<float>({7, 7, 7, 7});
    args.out_count = 4;
    return args;
  }

  std::vector<float> pooled(const ks_embedding_bag_args& args) {
    EXPECT_EQ(finish(said(ks_embedding_bag_run, plan, &args, stream)), kOk);
    return fetch(static_cast<const float*>(args.out), 4);
  }

  ks_context* context = nullptr;
  ks_stream* stream = nullptr;
  ks_plan* plan = nullptr;

 private:
  std::vector<std::vector<std::byte>> host_;
  std::vector<ks_buffer*> buffers_;
};

}  // namespace kernstamp
