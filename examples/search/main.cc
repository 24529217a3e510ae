// Pools token embeddings into sentence vectors, and ranks lines of text against a query.
// tools/demo saves the table file that it serves, and prepares the folder of tokens and lines.
#include <kernstamp/embedding_bag.h>
#include <kernstamp/table_file.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include "demo_kernels.h"

namespace {

namespace fs = std::filesystem;
namespace ks = kernstamp;
namespace eb = kernstamp::embedding_bag;

using Floats = std::vector<float>;

// One bag for the query, and then one for each line.
struct Sentences {
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> lengths;
};

struct Pooled {
  Floats vectors;
  double nanoseconds_per_token;
};

template <class T>
std::vector<T> read_array(const fs::path& path) {
  std::vector<T> values(fs::file_size(path) / sizeof(T));
  std::ifstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit);
  file.read(reinterpret_cast<char*>(values.data()),
            std::ssize(values) * std::streamsize{sizeof(T)});
  return values;
}

void write_array(const fs::path& path, const Floats& values) {
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.write(reinterpret_cast<const char*>(values.data()),
             std::ssize(values) * std::streamsize{sizeof(float)});
}

// A few lines are too little work to time, so they are repeated.
Sentences repeated(const Sentences& once, std::size_t bags) {
  Sentences many;
  while (many.lengths.size() < bags) {
    many.tokens.insert(many.tokens.end(), once.tokens.begin(), once.tokens.end());
    many.lengths.insert(many.lengths.end(), once.lengths.begin(), once.lengths.end());
  }
  return many;
}

// A process that has just started is slow for several runs, so the median needs many.
template <class Work>
double median_nanoseconds(const Work& work) {
  std::vector<double> times(21);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    time =
        std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

Pooled pool_on_cpu(const eb::Plan& plan, const eb::Feature& table, const Sentences& once) {
  const Sentences batch = repeated(once, 512);
  Floats out(batch.lengths.size() * plan.problem().dim);
  const double time = median_nanoseconds([&] {
    plan.run({.table = table.table,
              .row_stride_bytes = table.row_stride_bytes,
              .indices = batch.tokens,
              .lengths = batch.lengths,
              .out = out})
        .throw_if_error();
  });
  out.resize(once.lengths.size() * plan.problem().dim);
  return {out, time / static_cast<double>(batch.tokens.size())};
}

Pooled pool_on_gpu(const ks::Context& gpu, const eb::Plan& plan, const eb::Feature& table,
                   const Sentences& once) {
  using ks::cuda::Buffer;
  const Sentences batch = repeated(once, 65'536);
  const auto stream = ks::cuda::Stream::create(gpu).value();
  const auto tokens = Buffer<std::int32_t>::copy_of(stream, batch.tokens).value();
  const auto lengths = Buffer<std::int32_t>::copy_of(stream, batch.lengths).value();
  auto out = Buffer<float>::allocate(stream, batch.lengths.size() * plan.problem().dim).value();
  const double time = median_nanoseconds([&] {
    plan.run({.table = table.table,
              .row_stride_bytes = table.row_stride_bytes,
              .indices = tokens.view(),
              .lengths = lengths.view(),
              .out = out.view()},
             stream)
        .throw_if_error();
    stream.synchronize().throw_if_error();
  });
  Floats vectors(once.lengths.size() * plan.problem().dim);
  stream.copy(out.view().slice(0, vectors.size()), vectors).throw_if_error();
  stream.synchronize().throw_if_error();
  return {vectors, time / static_cast<double>(batch.tokens.size())};
}

void print_best_lines(const Floats& vectors, std::int64_t dim,
                      const std::vector<std::string>& lines, std::size_t top) {
  const auto dot = [&](std::size_t a, std::size_t b) {
    return std::inner_product(&vectors[a * dim], &vectors[a * dim] + dim, &vectors[b * dim], 0.0);
  };
  std::vector<std::pair<double, std::size_t>> ranked;
  for (std::size_t line = 1; line <= lines.size(); ++line) {
    const double cosine = dot(0, line) / std::sqrt(dot(0, 0) * dot(line, line));
    ranked.emplace_back(std::isfinite(cosine) ? -cosine : 0, line - 1);
  }
  std::sort(ranked.begin(), ranked.end());
  ranked.resize(std::min(top, ranked.size()));
  for (const auto& [score, line] : ranked)
    std::printf("  %6.3f  %s\n", -score, lines[line].c_str());
}

using Plans = std::vector<eb::Plan>;

// Each table's plans go from best to worst: with the program's own pack, with kernstamp's kernels
// alone, and with none. A pack stays once it is registered, so all the others are made before that.
std::vector<Plans> plans_on(const ks::Context& context, const eb::TableFile& file) {
  const auto plan = [&](const ks::Context& on, std::size_t number) {
    const eb::Feature& table = file.view()[number];
    return eb::plan(on, {table.format, table.dim, eb::Index::i32, table.mode}).value();
  };
  std::vector<Plans> all(file.names().size());
  eb::register_kernels(context).throw_if_error();
  for (std::size_t number = 0; number < all.size(); ++number) {
    const ks::Target target = all[number].emplace_back(plan(context, number)).target();
    if (target != ks::Target::scalar && target != ks::Target::cuda)
      all[number].push_back(plan(ks::Context(), number));
  }
  ks::packs::register_demo(context).throw_if_error();
  for (std::size_t number = 0; number < all.size(); ++number) {
    const eb::Plan best = plan(context, number);
    if (best.kernel() != all[number][0].kernel()) all[number].insert(all[number].begin(), best);
  }
  return all;
}

// A GPU gets a copy of the tables, and the CPU reads the mapped file.
struct Device {
  ks::Context context;
  eb::TableFile tables;
  std::vector<Plans> plans = plans_on(context, tables);
};

std::vector<Device> devices_for(const eb::TableFile& file) {
  std::vector<Device> devices = {{ks::Context(), file}};
  if (const ks::Result<ks::Context> gpu = ks::cuda::open(); gpu.ok()) {
    devices.push_back({*gpu, file.copy_to(ks::cuda::Stream::create(*gpu).value()).value()});
  } else {
    std::printf("%s\n", gpu.status().message().c_str());
  }
  return devices;
}

void search(const std::string& path, const fs::path& folder, std::size_t top) {
  const eb::TableFile file = eb::TableFile::open(path).value();
  const Sentences sentences = {read_array<std::int32_t>(folder / "tokens"),
                               read_array<std::int32_t>(folder / "lengths")};
  std::vector<std::string> lines;
  std::ifstream text(folder / "lines");
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  if (sentences.lengths.size() != lines.size() + 1)
    throw std::runtime_error("lines and lengths disagree");

  const std::vector<Device> devices = devices_for(file);
  for (std::size_t number = 0; number < file.names().size(); ++number) {
    const eb::Feature& saved = file.view()[number];
    std::printf("\n%s table, %zu bytes a row\n", to_string(saved.format), saved.row_stride_bytes);

    for (const auto& [context, tables, plans] : devices) {
      const eb::Feature& table = tables.view()[number];
      double best_time = 0;
      for (const eb::Plan& plan : plans[number]) {
        const bool gpu = plan.target() == ks::Target::cuda;
        const Pooled pooled = gpu ? pool_on_gpu(context, plan, table, sentences)
                                  : pool_on_cpu(plan, table, sentences);
        write_array(folder / "vectors" / (plan.kernel() + "." + to_string(table.format)),
                    pooled.vectors);
        if (best_time == 0) {
          best_time = pooled.nanoseconds_per_token;
          if (!gpu) print_best_lines(pooled.vectors, table.dim, lines, top);
          std::printf("  %s; chosen: %s\n", context.name().c_str(), plan.reason().c_str());
        }
        std::printf("    %-56s %9.3f ns a token  %6.2fx\n", plan.kernel().c_str(),
                    pooled.nanoseconds_per_token, pooled.nanoseconds_per_token / best_time);
      }
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::runtime_error("usage: search TABLE_FILE FOLDER TOP");
    search(argv[1], argv[2], std::stoul(argv[3]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 2;
  }
}
