// Planning, the checks on arguments, and the scalar reference.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "heap.h"
#include "kernstamp/detail/testing/rig.h"
#include "solve/targets.h"
#include "testing/solve/harness.h"

namespace kernstamp::solve {

std::vector<Target> tested_targets() {
  return {Target::scalar, Target::avx2, Target::avx512, Target::neon, Target::cuda};
}

namespace {

Context with_kernels() {
  const Context cpu;
  register_kernels(cpu).throw_if_error();
  return cpu;
}

TEST(Reference, PassesTheTesterForEveryTypeAndMethod) {
  const Context cpu;
  kernstamp::detail::Rig rig(cpu);
  for (const Type type : {Type::f32, Type::f64, Type::c64, Type::c128}) {
    for (const Problem& problem : {Problem{type, Method::lu, 1},
                                   {type, Method::lu, 6},
                                   {type, Method::cholesky, 5},
                                   {type, Method::qr, 4},
                                   {type, Method::qr, 3, 10}}) {
      SCOPED_TRACE(std::string(to_string(type)) + " " + to_string(problem.method));
      checking::test_plan({rig, *plan(cpu, problem)}, 1);
    }
  }
}

TEST(Reference, PassesTheTesterForEighAndTheSvd) {
  const Context cpu;
  kernstamp::detail::Rig rig(cpu);
  for (const Method method : {Method::eigh, Method::svd}) {
    for (const Problem& problem :
         {Problem{Type::f32, method, 1}, {Type::f64, method, 3}, {Type::f32, method, 9}}) {
      checking::test_plan({rig, *plan(cpu, problem)}, 1);
    }
  }
}

TEST(Planning, PicksTheEngine) {
  const Context cpu = with_kernels();
  EXPECT_EQ(plan(cpu, {.n = 3})->choice(), Choice::specialised);
  EXPECT_EQ(plan(cpu, {.n = 63})->choice(), Choice::any_size);
  for (const Problem& problem : {Problem{.n = 65},
                                 {.type = Type::c64, .n = 3},
                                 {.method = Method::qr, .n = 9},
                                 {.method = Method::svd, .n = 9}}) {
    const Plan chosen = *plan(cpu, problem);
    EXPECT_EQ(chosen.choice(), Choice::reference);
    EXPECT_NE(chosen.reason().find("to n = 64"), std::string::npos);
    EXPECT_EQ(plan(cpu, problem, {.require_specialised = true}).status().code(), Code::not_found);
  }
}

TEST(Planning, TheAnySizeKernelCannotBeForcedPastItsSize) {
  const Options options = {.kernel = "solve.lu.f32.nany.scalar"};
  EXPECT_TRUE(plan(with_kernels(), {.n = 64}, options).ok());
  EXPECT_EQ(plan(with_kernels(), {.n = 65}, options).status().code(), Code::invalid_argument);
}

TEST(Planning, RefusesBadProblems) {
  const auto message = [](const Problem& problem) { return plan({}, problem).status().message(); };
  EXPECT_EQ(message({.n = 0}), "n: it is 0, but must be at least 1");
  EXPECT_EQ(message({.n = 2, .rows = 3}), "A is 3 x 2, and only QR takes one that is not square");
  EXPECT_EQ(message({.method = Method::qr, .n = 2, .rows = -1}),
            "A is -1 x 2, but QR needs as many rows as columns");
  EXPECT_EQ(plan({}, {.n = INT64_MAX}).status().code(), Code::length_too_large);
  EXPECT_EQ(plan({}, {.n = 32'769}).status().code(), Code::length_too_large);
  EXPECT_EQ(message({.type = static_cast<Type>(9), .n = 1}), "type: it is unknown");
  EXPECT_EQ(message({Type::c64, Method::eigh, 2}),
            "type: it is complex, but eigh and the SVD take real numbers alone");
}

class Arguments : public testing::Test {
 protected:
  // The message, once it is seen that nothing was written.
  std::string refusal(const Operation& operation, Method method = Method::lu) {
    const Status status = plan(with_kernels(), {.method = method, .n = 3})->run(operation);
    EXPECT_EQ(x_, std::vector<float>(18, 7));
    EXPECT_EQ(info_, std::vector<std::int32_t>(2, 7));
    return status.message();
  }

  template <class Change>
  std::string refusal_of(const Change& change) {
    Solve operation{2, a_, b_, x_, 1, info_};
    change(operation);
    return refusal(operation);
  }

  std::vector<float> a_ = std::vector<float>(18, 1);
  std::vector<float> b_ = std::vector<float>(6, 1);
  std::vector<float> x_ = std::vector<float>(18, 7);
  std::vector<std::int32_t> info_ = {7, 7};
  std::vector<std::int32_t> pivots_ = std::vector<std::int32_t>(6);
};

TEST_F(Arguments, Lengths) {
  EXPECT_EQ(refusal_of([&](Solve& s) { s.a = View(a_).slice(1); }),
            "a: 18 elements are required, but it has 17");
  EXPECT_EQ(refusal_of([&](Solve& s) { s.rhs = 2; }), "b: 12 elements are required, but it has 6");
  EXPECT_EQ(refusal_of([&](Solve& s) { s.x = {}; }), "x: 6 elements are required, but it has 0");
  EXPECT_EQ(refusal_of([&](Solve& s) { s.info = s.info.slice(1); }),
            "info: 2 elements are required, but it has 1");
  EXPECT_EQ(refusal_of([&](Solve& s) { s.rhs = 0; }), "rhs is 0, but must be from 1 to 357913941");
  EXPECT_EQ(refusal(Factor{2, a_, x_, {}, info_}), "pivots: 6 elements are required, but it has 0");
}

TEST_F(Arguments, SizesDoNotWrap) {
  EXPECT_EQ(refusal_of([&](Solve& s) { s.batch = SIZE_MAX / 9 + 2; }).substr(0, 14),
            "a: the size of");
  for (const std::size_t huge : {SIZE_MAX, SIZE_MAX / 2 + 1, SIZE_MAX / 4}) {
    EXPECT_EQ(refusal_of([&](Solve& s) { s.a = {a_, {.leading = huge}}; }),
              "a: the size of 2 systems overflows");
    EXPECT_EQ(refusal_of([&](Solve& s) { s.a = {a_, {.stride = huge}}; }),
              "a: the size of 2 systems overflows");
  }
}

TEST_F(Arguments, TypesAndLayouts) {
  std::vector<double> wide(6);
  EXPECT_EQ(refusal_of([&](Solve& s) { s.b = wide; }), "b: the plan needs f32");
  EXPECT_EQ(refusal_of([&](Solve& s) { s.a = {a_, {.leading = 2}}; }),
            "a: its leading dimension is 2, but must be at least 3");
  EXPECT_EQ(refusal_of([&](Solve& s) { s.x = {x_, {.stride = 2}}; }),
            "x: its systems overlap: they are 2 elements apart, and each spans 3");
  EXPECT_EQ(refusal(LogDeterminant{2, a_, {x_, {.stride = 2}}, {}, info_}),
            "log_abs: it takes no layout");
  EXPECT_EQ(refusal(Factor{2, a_, x_, pivots_, info_}, Method::cholesky),
            "pivots: Cholesky has none");
  EXPECT_EQ(refusal(Invert{2, a_, x_, info_}, Method::qr), "QR has no operation but Solve");
}

TEST_F(Arguments, EighAndTheSvd) {
  EXPECT_EQ(refusal(Eigh{2, a_, b_, x_, info_}), "Eigh needs a plan with the method eigh");
  EXPECT_EQ(refusal(Invert{2, a_, x_, info_}, Method::svd),
            "the method svd has no operation but Svd");
  EXPECT_EQ(refusal(Eigh{2, a_, {}, x_, info_}, Method::eigh),
            "values: 6 elements are required, but it has 0");
  EXPECT_EQ(refusal(Svd{2, a_, x_, b_, {}, info_}, Method::svd),
            "vt: 18 elements are required, but it has 0");
  EXPECT_EQ(refusal(Svd{2, a_, x_, b_, x_, info_}, Method::svd), "vt: it overlaps u");
}

TEST_F(Arguments, Threads) {
  const Plan chosen = *plan(with_kernels(), {.n = 3});
  EXPECT_EQ(chosen.run(Solve{2, a_, b_, x_, 1, info_}, 0).message(),
            "threads: it is 0, but must be from 1 to 1024");
}

TEST_F(Arguments, OnlyAnExactOverlapIsInPlace) {
  EXPECT_EQ(refusal_of([&](Solve& s) { s.b = View(x_).slice(1); }), "x: it overlaps b");
  EXPECT_EQ(refusal_of([&](Solve& s) { s.a = s.b = x_; }), "x: it overlaps a");
  EXPECT_EQ(refusal(Invert{2, x_, {x_, {Order::column_major}}, info_}), "inverse: it overlaps a");
  EXPECT_EQ(refusal(Factor{2, a_, x_, pivots_, pivots_}), "info: it overlaps pivots");
  EXPECT_EQ(refusal(LogDeterminant{2, a_, x_, x_, info_}), "sign: it overlaps log_abs");
}

TEST_F(Arguments, AGeneratedKernelUsesNoHeap) {
  const Plan chosen = *plan(with_kernels(), {.n = 3});
  const std::size_t before = kernstamp::detail::heap_allocations();
  const bool ran = chosen.run(Solve{2, a_, b_, x_, 1, info_}).ok();
  const bool refused = !chosen.run(Solve{3, a_, b_, x_, 1, info_}).ok();
  EXPECT_EQ(kernstamp::detail::heap_allocations(), before);
  EXPECT_TRUE(ran && refused);
}

// Returns all that a call writes. One system has a NaN.
std::vector<float> results_on(int threads, const Problem& problem, std::size_t batch) {
  const auto n = static_cast<std::size_t>(problem.n);
  const std::size_t rows = std::max(problem.n, problem.rows);
  std::mt19937 random(1);
  std::vector<float> a(batch * rows * n), b(batch * rows), out(batch * n * (2 * n + 2));
  for (float& element : a) element = static_cast<float>(random() % 1999) / 1000 - 1;
  for (float& element : b) element = static_cast<float>(random() % 7);
  a[(batch - 2) * rows * n] = NAN;
  std::vector<std::int32_t> info(batch, 9);
  const auto part = [&](std::size_t first, std::size_t count) {
    return View(out).slice(batch * first, batch * count);
  };
  const Operation operation =
      problem.method == Method::svd
          ? Operation(Svd{batch, a, part(0, n * n), part(n * n, n), part(n * n + n, n * n), info})
          : Solve{batch, a, b, part(0, n), 1, info};
  plan(with_kernels(), problem)->run(operation, threads).throw_if_error();
  EXPECT_NE(info[batch - 2], 0);
  EXPECT_EQ(info[batch - 1], 0);
  out.insert(out.end(), info.begin(), info.end());
  std::ranges::replace_if(out, [](float value) { return std::isnan(value); }, -7.0F);
  return out;
}

TEST(Threads, ChangeNoBit) {
  const Status refusal = plan({}, {.n = 1})->run(Solve{}, 2);
  if (refusal.code() == Code::unavailable) GTEST_SKIP() << refusal.message();
  for (const auto& [problem, batch] : {std::pair{Problem{Type::f32, Method::lu, 3}, 5003},
                                       {{Type::f32, Method::lu, 21}, 70},
                                       {{Type::f32, Method::lu, 65}, 5},
                                       {{Type::f32, Method::qr, 3, 2100}, 37},
                                       {{Type::f32, Method::svd, 3}, 301}}) {
    EXPECT_TRUE(results_on(1, problem, batch) == results_on(3, problem, batch)) << problem.n;
  }
}

TEST(Strides, HugeOnesPassThirtyTwoBits) {
  constexpr std::size_t kStride = (std::size_t{1} << 32) + 1;
  constexpr std::size_t kBytes = (kStride + 9) * sizeof(float);
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "this system refuses a sparse mapping of 16 GiB";
  const View<float> a(static_cast<float*>(memory), kStride + 9);
  for (const std::size_t at : {0, 4, 8}) a.data()[at] = 2, a.data()[kStride + at] = 4;
  std::vector<float> x(6, 1);
  std::vector<std::int32_t> info(2);
  KERNSTAMP_ASSERT_OK(
      plan(with_kernels(), {.n = 3})->run(Solve{2, {a, {.stride = kStride}}, x, x, 1, info}));
  EXPECT_EQ(x, (std::vector<float>{0.5, 0.5, 0.5, 0.25, 0.25, 0.25}));
  munmap(memory, kBytes);
}

}  // namespace
}  // namespace kernstamp::solve
