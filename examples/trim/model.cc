// The 40 tables of a recommendation model, pooled as one group on a GPU. Their dims are ones that
// kernstamp does not ship. Prints a line for each batch: its name, its kernel, a checksum, and the
// seconds of a call.
#include <kernstamp/cuda.h>
#include <kernstamp/embedding_bag.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#ifndef STOCK
#include "seen_kernels.h"
#endif

namespace {

namespace ks = kernstamp;
namespace eb = ks::embedding_bag;
using ks::cuda::Buffer;
using ks::cuda::Stream;

constexpr std::size_t kTables = 40;
constexpr std::size_t kTurns = 8;  // Each has indices of its own.
constexpr std::size_t kCalls = 200;

constexpr std::size_t kDims[] = {12, 24, 48, 96};
constexpr std::size_t kRows[] = {1000, 5000, 20'000, 60'000, 200'000};
constexpr std::size_t kMeanLengths[] = {1, 4, 20};

template <class T, std::size_t kCount>
T of_table(const T (&values)[kCount], std::size_t table) {
  return values[table % kCount];
}

template <class T>
Buffer<T> upload(const Stream& stream, const std::vector<T>& values) {
  Buffer<T> buffer = Buffer<T>::copy_of(stream, values).value();
  stream.synchronize().throw_if_error();
  return buffer;
}

// The rank r has odds of about 1 / r, and a large prime scatters the ranks over the table.
std::int64_t zipf(std::size_t rows, std::minstd_rand& random) {
  const double share = std::uniform_real_distribution<double>(0, 1)(random);
  const auto rank = static_cast<std::size_t>(std::lround(std::pow(2 * rows + 1, share) / 2));
  return static_cast<std::int64_t>(rank * 2'654'435'761 % rows);
}

void look_up(const ks::Context& gpu, const Stream& stream, const eb::Group& group,
             std::size_t batch) {
  std::minstd_rand random(2);
  std::vector<std::int64_t> offsets = {0};
  for (std::size_t bag = 0; bag < kTables * batch; ++bag) {
    const std::size_t length = random() % (2 * of_table(kMeanLengths, bag / batch) + 1);
    offsets.push_back(offsets.back() + static_cast<std::int64_t>(length));
  }
  std::vector<std::int64_t> indices;
  for (std::size_t turn = 0; turn < kTurns; ++turn) {
    for (std::size_t table = 0; table < kTables; ++table) {
      for (auto at = offsets[table * batch]; at < offsets[(table + 1) * batch]; ++at) {
        indices.push_back(zipf(of_table(kRows, table), random));
      }
    }
  }

  const eb::GroupPlan plan = eb::plan_group(gpu, group, {.typical = {.batch = batch}}).value();
  std::vector<float> result(batch * plan.columns());
  const Buffer<std::int64_t> own_offsets = upload(stream, offsets);
  const Buffer<std::int64_t> own_indices = upload(stream, indices);
  auto out = Buffer<float>::allocate(stream, result.size()).value();
  auto workspace = Buffer<std::byte>::allocate(stream, plan.workspace_bytes(0).value()).value();
  const auto run = [&, entries = indices.size() / kTurns](std::size_t calls) {
    for (std::size_t call = 0; call < calls; ++call) {
      const eb::GroupArgs args = {
          .indices = own_indices.view().slice(call % kTurns * entries, entries),
          .offsets = own_offsets.view(),
          .out = out.view(),
          .workspace = workspace.view()};
      plan.run(args, stream).throw_if_error();
    }
  };

  // The first calls warm the GPU, and let the host get ahead of it.
  using ks::cuda::Event;
  const Event start = Event::create(gpu, Event::Timing::on).value();
  const Event stop = Event::create(gpu, Event::Timing::on).value();
  run(kCalls);
  start.record(stream).throw_if_error();
  run(kCalls);
  stop.record(stream).throw_if_error();
  stream.copy(out.view(), result).throw_if_error();
  stream.synchronize().throw_if_error();
  std::printf("batch_%zu %s %.9g %.4g\n", batch, plan.kernel().c_str(),
              std::accumulate(result.begin(), result.end(), 0.0),
              stop.seconds_since(start).value() / kCalls);
}

}  // namespace

int main() {
  const ks::Result<ks::Context> gpu = ks::cuda::open();
  if (!gpu.ok()) {
    std::fprintf(stderr, "%s\n", gpu.status().message().c_str());
    return 1;
  }
#ifdef STOCK
  eb::register_kernels(*gpu).throw_if_error();
#else
  ks::packs::register_seen(*gpu).throw_if_error();
#endif
  const Stream stream = Stream::create(*gpu).value();

  // Every table is a copy of the start of these values.
  std::minstd_rand random(1);
  std::vector<float> values(std::ranges::max(kRows) * std::ranges::max(kDims));
  for (float& value : values) value = static_cast<float>(random() % 1024) / 1024;
  std::vector<Buffer<float>> tables;
  eb::Group group;
  for (std::size_t table = 0; table < kTables; ++table) {
    const std::size_t dim = of_table(kDims, table);
    const auto own = ks::View<const float>(values).slice(0, of_table(kRows, table) * dim);
    tables.push_back(Buffer<float>::copy_of(stream, own).value());
    group.features.push_back(
        {.dim = static_cast<std::int64_t>(dim), .table = tables.back().view()});
  }
  for (const std::size_t batch : {512, 4096}) look_up(*gpu, stream, group, batch);
}
