// Pools bags of int64 indices, in most cells by sums of 40. docs/performance/ gives the method.
#include "kernstamp/embedding_bag.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "bag_inputs.h"
#include "call_overhead.h"
#include "timing.h"

namespace kernstamp::bench {
namespace {

constexpr std::size_t kIndexSets = 4;

// Keeps the last table and the last verified plan, since benchmarks that share them run in a row.
class Runner {
 public:
  explicit Runner(const Context& context) : context_(context) {
    eb::register_kernels(context).throw_if_error();
  }
  virtual ~Runner() = default;

  [[nodiscard]] const Context& context() const { return context_; }
  virtual double floor(const Cell& cell, const eb::Problem& problem) = 0;

  double sample(const std::string& name, const Cell& cell, const eb::Plan& plan) {
    if (const auto key = std::tuple(cell.table, cell.dim, cell.rows);
        !pattern_ || key != table_key_) {
      pattern_ = std::make_unique<Pattern>(cell);
      make_table(*pattern_, table_bytes(cell));
      table_key_ = key;
    }
    if (name != verified_) {
      verify(*pattern_, cell, plan);
      for (std::size_t i = 0; i < kIndexSets; ++i) time(cell, plan);
      verified_ = name;
    }
    return time(cell, plan);
  }

 private:
  virtual void make_table(const Pattern& pattern, std::size_t bytes) = 0;
  virtual void verify(const Pattern& pattern, const Cell& cell, const eb::Plan& plan) = 0;
  virtual double time(const Cell& cell, const eb::Plan& plan) = 0;

  Context context_;
  std::unique_ptr<Pattern> pattern_;
  std::tuple<eb::Table, std::int64_t, std::int64_t> table_key_;
  std::string verified_;
};

// Every call gets new indices.
class CpuRunner final : public Runner {
 public:
  CpuRunner() : Runner(Context()) {}

  // The rows that are looked up, at the rate of reading the table in order.
  double floor(const Cell& cell, const eb::Problem& /*problem*/) override {
    const std::size_t among = std::min(table_bytes(cell), std::size_t{256} << 20);
    const std::size_t bytes = table_bytes(cell) / cell.rows * cell.bags * cell.bag_size;
    return read_seconds(among) * static_cast<double>(bytes) / static_cast<double>(among);
  }

 private:
  void make_table(const Pattern& pattern, std::size_t bytes) override {
    table_ = std::vector<std::uint8_t>(bytes);
    pattern.repeat(bytes, [this](View<const std::uint8_t> piece, std::size_t at) {
      std::copy_n(piece.data(), piece.size(), table_.data() + at);
    });
  }

  void verify(const Pattern& pattern, const Cell& cell, const eb::Plan& plan) override {
    out_.assign(cell.bags * cell.dim, NAN);
    time(cell, plan);
    pattern.verify(cell, indices_, out_);
  }

  double time(const Cell& cell, const eb::Plan& plan) override {
    indices_ = draw_indices(cell);
    const Indices offsets = offsets_of(cell);
    return cpu_seconds([&] {
      plan.run({.table = table_,
                .indices = indices_,
                .offsets = offsets,
                .out = out_,
                .normalize = cell.normalize})
          .throw_if_error();
    });
  }

  std::vector<std::uint8_t> table_;
  Indices indices_;
  std::vector<float> out_;
};

// Four sets of indices take turns.
class GpuRunner final : public Runner {
 public:
  explicit GpuRunner(const Context& gpu)
      : Runner(gpu), stream_(cuda::Stream::create(gpu).value()) {}

  // The sectors of the distinct rows, the indices and the output.
  double floor(const Cell& cell, const eb::Problem& problem) override {
    constexpr std::size_t kSector = 32;
    const Batch& next = batch(cell, ++turn_);
    const std::size_t sectors = (table_bytes(cell) / cell.rows + kSector - 1) / kSector;
    const std::size_t out = cell.bags * cell.dim * (problem.output == eb::Output::f16 ? 2 : 4);
    return copy_seconds(context(), stream_,
                        next.distinct * sectors * kSector + 8 * next.on_host.size() + out);
  }

 private:
  using Integers = cuda::Buffer<std::int64_t>;
  struct Batch {
    Indices on_host;
    std::size_t distinct;
    Integers indices;
    Integers offsets;
  };

  void make_table(const Pattern& pattern, std::size_t bytes) override {
    table_.reset();
    table_ = std::make_unique<cuda::Buffer<std::uint8_t>>(
        cuda::Buffer<std::uint8_t>::allocate(stream_, bytes).value());
    pattern.repeat(bytes, [this](View<const std::uint8_t> piece, std::size_t at) {
      stream_.copy(piece, table_->view().slice(at)).throw_if_error();
    });
  }

  const Batch& batch(const Cell& cell, std::size_t turn) {
    std::vector<Batch>& sets = batches_[{cell.rows, cell.bags, cell.bag_size, cell.zipf}];
    while (sets.size() < kIndexSets) {
      Indices indices = draw_indices(cell);
      const Indices offsets = offsets_of(cell);
      Integers on_gpu = Integers::copy_of(stream_, indices).value();
      Indices rows = indices;
      std::ranges::sort(rows);
      const std::size_t distinct = rows.size() - std::ranges::unique(rows).size();
      sets.push_back({std::move(indices), distinct, std::move(on_gpu),
                      Integers::copy_of(stream_, offsets).value()});
      stream_.synchronize().throw_if_error();
    }
    return sets[turn % kIndexSets];
  }

  void verify(const Pattern& pattern, const Cell& cell, const eb::Plan& plan) override {
    std::vector<float> out(cell.bags * cell.dim, NAN);
    out_ = cuda::Buffer<float>::copy_of(stream_, out).value();
    halves_ = cuda::Buffer<std::uint16_t>::allocate(stream_, out.size()).value();
    workspace_ = cuda::Buffer<std::byte>::allocate(stream_, *plan.workspace_bytes(0)).value();
    time(cell, plan);
    std::vector<std::uint16_t> halves(out.size());
    stream_.copy(out_.view(), out).throw_if_error();
    stream_.copy(halves_.view(), halves).throw_if_error();
    stream_.synchronize().throw_if_error();
    const bool narrow = plan.problem().output == eb::Output::f16;
    if (narrow) {
      const View bytes(reinterpret_cast<const std::uint8_t*>(halves.data()), 2 * halves.size());
      eb::dequantize(eb::Table::f16, cell.dim, bytes, out).throw_if_error();
    }
    pattern.verify(cell, batch(cell, turn_).on_host, out, narrow ? 0x1p-11F : 0);
  }

  double time(const Cell& cell, const eb::Plan& plan) override {
    const Batch& next = batch(cell, ++turn_);
    eb::Args args{.table = table_->view(),
                  .indices = next.indices.view(),
                  .offsets = next.offsets.view(),
                  .workspace = workspace_.view(),
                  .normalize = cell.normalize};
    if (plan.problem().output == eb::Output::f16) {
      args.out16 = halves_.view();
    } else {
      args.out = out_.view();
    }
    return gpu_seconds(context(), stream_, [&] { plan.run(args, stream_).throw_if_error(); });
  }

  cuda::Stream stream_;
  std::unique_ptr<cuda::Buffer<std::uint8_t>> table_;
  cuda::Buffer<float> out_ = *cuda::Buffer<float>::allocate(stream_, 0);
  cuda::Buffer<std::uint16_t> halves_ = *cuda::Buffer<std::uint16_t>::allocate(stream_, 0);
  cuda::Buffer<std::byte> workspace_ = *cuda::Buffer<std::byte>::allocate(stream_, 0);
  std::map<std::tuple<std::int64_t, std::int64_t, std::int64_t, bool>, std::vector<Batch>> batches_;
  std::size_t turn_ = 0;
};

void add_cell(const std::shared_ptr<Runner>& runner, const std::string& where, const Cell& cell,
              bool every_kernel) {
  std::vector<std::string> kernels = {""};
  if (every_kernel) {
    kernels.clear();
    for (const KernelInfo& kernel : runner->context().kernels()) {
      if (kernel.runs_here && kernel.pack != "reference") kernels.push_back(kernel.name);
    }
  }
  eb::Problem problem{.table = cell.table, .dim = cell.dim, .mode = cell.mode};
  // As cuEmbed does.
  if (where.starts_with("gpu") && cell.table == eb::Table::f16) problem.output = eb::Output::f16;
  const std::string stem =
      "embedding_bag/" + where + "/" + to_string(cell.table) + "/" + std::to_string(cell.dim) + "/";
  bool any = false;
  for (const std::string& kernel : kernels) {
    const Result<eb::Plan> plan = eb::plan(runner->context(), problem, {kernel});
    if (!plan.ok() && every_kernel) continue;  // it is made for another problem
    const std::string name = stem + plan->kernel();
    any = true;
    add_median(name,
               [=, plan = *plan](benchmark::State&) { return runner->sample(name, cell, plan); });
  }
  if (any)
    add_median(stem + "floor", [=](benchmark::State&) { return runner->floor(cell, problem); });
}

// A text's embedding is the mean of its tokens' rows, and is often normalised.
void add_texts(const std::shared_ptr<Runner>& runner, const std::string& device, std::int64_t rows,
               std::initializer_list<std::int64_t> batches, bool every_kernel) {
  for (const std::int64_t dim : {64, 384}) {
    for (const std::int64_t bags : batches) {
      for (const bool normalize : {false, true}) {
        add_cell(
            runner, device + "/texts_" + std::to_string(bags) + (normalize ? "_normalized" : ""),
            {eb::Table::f32, dim, rows, bags, false, 25, eb::Mode::mean, normalize}, every_kernel);
      }
    }
  }
}

void add_all(bool every_kernel) {
  constexpr eb::Table kTables[] = {eb::Table::f32,        eb::Table::f16,
                                   eb::Table::bf16,       eb::Table::u8_rowwise,
                                   eb::Table::u4_rowwise, eb::Table::u2_rowwise};
  const auto cpu = std::make_shared<CpuRunner>();
  const Result<Context> opened = cuda::open();
  const auto gpu = opened.ok() ? std::make_shared<GpuRunner>(*opened) : nullptr;
  add_call_overhead();
  for (const eb::Table table : kTables) {
    for (const std::int64_t dim : {16, 32, 64, 128, 256}) {
      add_cell(cpu, "cpu/alone_cache", {table, dim, 2'000, 4'096}, every_kernel);
      add_cell(cpu, "cpu/alone_dram", {table, dim, 4'000'000, 4'096}, every_kernel);
      if (!gpu) continue;
      for (const std::int64_t bags : {2'048, 65'536}) {
        const std::string where = "gpu/" + std::to_string(bags);
        add_cell(gpu, where + "_uniform", {table, dim, kGpuRows, bags, false}, every_kernel);
        add_cell(gpu, where + "_zipf", {table, dim, kGpuRows, bags, true}, every_kernel);
      }
    }
  }
  add_texts(cpu, "cpu", 30'000, {4'096}, every_kernel);
  if (gpu) add_texts(gpu, "gpu", 500'000, {2'048, 65'536}, every_kernel);
}

}  // namespace
}  // namespace kernstamp::bench

int main(int argc, char** argv) {
  return kernstamp::bench::run_benchmarks(argc, argv, kernstamp::bench::add_all);
}
