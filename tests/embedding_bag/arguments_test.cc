// Calls that are refused before any kernel runs.
#include <functional>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

using kernstamp::detail::ViewAccess;

class Arguments : public LookupTest {
 protected:
  // Spoils a good call, which must then be refused with the output untouched.
  Status refusal(const std::function<void(Args&)>& spoil, Problem problem = {.dim = kDim}) const {
    Args args = place({.indices = {0, 1, 2}, .offsets = {0, 2, 3}});
    const View<float> out = args.out;
    spoil(args);
    const Status status = rig().run(plan_for(problem), args);
    EXPECT_EQ(rig().fetch(out), Floats(out.size(), kUnwritten));
    return status;
  }

  void expect(const char* message, const std::function<void(Args&)>& spoil,
              Problem problem = {.dim = kDim}) const {
    const Status status = refusal(spoil, problem);
    EXPECT_EQ(status.code(), Code::invalid_argument);
    EXPECT_EQ(status.message(), message);
  }

  template <class T>
  [[nodiscard]] View<T> forge(T* data, std::size_t size) const {
    return ViewAccess::make(data, size, kernstamp::detail::extent(rig().place(Floats(1))).place);
  }
};

TEST_P(Arguments, Output) {
  const Status status = refusal([](Args& args) { args.out = args.out.slice(1); });
  EXPECT_EQ(status.code(), Code::output_too_small);
  EXPECT_EQ(status.number("required"), 2 * kDim);
  EXPECT_EQ(status.number("have"), 2 * kDim - 1);
  expect("out: it overlaps table", [](Args& args) { args.table = args.out; });
  expect("out: it overlaps weights", [](Args& args) { args.weights = args.out.slice(29); });
}

TEST_P(Arguments, Table) {
  expect("table: its 260 bytes are not whole rows of 64 at a stride of 64",
         [&](Args& args) { args.table = rig().place(Floats(65)); });
  expect("row_stride_bytes: it is 16, but a row takes 64",
         [](Args& args) { args.row_stride_bytes = kDim; });
  expect("table: its elements have 8 bytes, but the plan's format has 32 bits to a value",
         [&](Args& args) { args.table = rig().place(std::vector<double>(32)); });
  expect("table: it is of integers, but the plan is for Table::f32",
         [&](Args& args) { args.table = rig().place(std::vector<int>(64)); });
  expect("scale_bias: only u8 tables take it",
         [&](Args& args) { args.scale_bias = rig().place(Floats(8)); });
  expect("scale_bias: 8 floats are required, but it has 0",
         [&](Args& args) { args.table = rig().place(Bytes(4 * kDim)); }, {Table::u8, kDim});
  EXPECT_EQ(refusal([](Args& args) { args.row_stride_bytes = SIZE_MAX; }).code(),
            Code::length_too_large);
  for (const std::int64_t padding : {std::int64_t{4}, std::int64_t{-5}, INT64_MIN}) {
    EXPECT_EQ(refusal([&](Args& args) { args.padding_index = padding; }).number("value"), padding);
  }
}

TEST_P(Arguments, BagsAndWeights) {
  const View<float> three = rig().place(Floats(3));
  expect("indices: they are i64, but the plan is for Index::i32", [](Args&) {},
         {.dim = kDim, .index = Index::i32});
  expect("offsets: give either these or lengths, not both",
         [](Args& args) { args.lengths = args.offsets; });
  expect("weights: there are 2 for 3 indices", [&](Args& args) { args.weights = three.slice(1); });
  expect("weights: there are 0 for 3 indices", [&](Args& args) { args.weights = three.slice(3); });
  expect("weights: give these or positional_weights, not both",
         [&](Args& args) { args.weights = args.positional_weights = three; });
  expect("mode: 'max' takes no weights", [&](Args& args) { args.weights = three; },
         {.dim = kDim, .mode = Mode::max});
}

TEST_P(Arguments, ViewsThatCannotBeRight) {
  auto* bytes = rig().place(Bytes(64)).data();
  expect("weights: it has a length, but its pointer is null",
         [&](Args& args) { args.weights = forge<float>(nullptr, 3); });
  expect("weights: it is not aligned to 4 bytes",
         [&](Args& args) { args.weights = forge(reinterpret_cast<float*>(bytes + 1), 3); });
  const auto overflow = [&](Args& args) {
    args.indices = forge(reinterpret_cast<std::int64_t*>(bytes), SIZE_MAX / 4);
  };
  EXPECT_EQ(refusal(overflow).code(), Code::length_too_large);
  const auto foreign = [&](Args& args) { args.table = ViewAccess::make(bytes, 64, UINT64_MAX); };
  expect(GetParam() == Target::cuda ? "table: it belongs to another context"
                                    : "table: it is in GPU memory, but the plan runs on the CPU",
         foreign);
}

INSTANTIATE_TEST_SUITE_P(, Arguments, kernstamp::detail::all_targets(), Arguments::name);

TEST(Planning, RefusesImpossibleProblems) {
  const auto message = [](const Problem& problem) {
    return plan(Context(), problem).status().message();
  };
  EXPECT_EQ(message({}), "dim is 0, but must be from 1 to 16777216");
  EXPECT_EQ(message({.dim = kMaxDim + 1}), "dim is 16777217, but must be from 1 to 16777216");
  EXPECT_EQ(message({Table::u2_rowwise, 6}), "u2_rowwise: dim is 6, but must be a multiple of 4");
  EXPECT_EQ(message({static_cast<Table>(255), 8}), "255 is not a Table");
  EXPECT_EQ(message({.dim = 8, .index = static_cast<Index>(2)}), "index: 2 is not an Index");
  EXPECT_EQ(message({.dim = 8, .mode = static_cast<Mode>(5)}), "mode: 5 is not a Mode");
  EXPECT_EQ(message({.dim = 8, .output = static_cast<Output>(3)}), "output: 3 is not an Output");
}

}  // namespace
}  // namespace kernstamp::embedding_bag
