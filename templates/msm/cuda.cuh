// Launches the kernels of the GPU's bucket method.
#pragma once

#include "templates/msm/cuda_affine.cuh"
#include "templates/msm/cuda_sort.cuh"
#include "templates/msm/cuda_trees.cuh"

namespace kernstamp::msm::detail {
namespace {

template <class F>
__global__ void __launch_bounds__(kThreads)
    shift_kernel(const void* from, void* to, std::size_t count, int bits) {
  const std::size_t i = thread_number();
  if (i >= count) return;
  const auto base = load<Affine<F>>(from, i);
  Xyzz<F> point = {};
  if (!is_infinity(base)) point = {base.x, base.y, F::one(), F::one()};
  double_times(point, bits);
  store(to, i, to_affine(point, Inverter<F>::invert(point.zzz)));
}

// kBlocks blocks of the accumulating kernel fit on a multiprocessor.
template <class Curve, int kBlocks>
class GpuKernels {
  using F = typename Curve::Field;
  using Fr = typename Curve::Scalar;
  using Launch = kernstamp::detail::Launch;

  template <class Kernel, class... Arguments>
  static int start(Kernel kernel, std::size_t threads, const Launch& launch,
                   const Arguments&... arguments) {
    const auto blocks = static_cast<std::int64_t>((threads + kThreads - 1) / kThreads);
    return kernstamp::detail::launch_kernel(kernel, blocks, kThreads, launch, arguments...);
  }

  static int start(const Step& step, const Launch& launch) {
    return start(step_kernel<F>, step.threads, launch, step);
  }

  static int survey(const SurveyCall& call, const Launch& launch) {
    if (!call.on_host) return start(survey_kernel<Fr>, kSurveyedScalars, launch, call);
    // All are read first, so that their cache misses overlap.
    Scalar scalars[kSurveyedScalars];
    for (std::size_t i = 0; i < kSurveyedScalars; ++i) {
      memcpy(&scalars[i], call.scalars + surveyed_place(call, i) * sizeof(Scalar), sizeof(Scalar));
    }
    for (std::size_t i = 0; i < kSurveyedScalars; ++i) {
      call.lengths[i] = folded_length<Fr>(scalars[i], call.form);
    }
    return 0;
  }

  static int sort(const SortCall& call, const Launch& launch) {
    const auto blocks = [](std::size_t items, std::size_t each, std::size_t most = INT_MAX) {
      const std::size_t needed = (items + each - 1) / each;
      return static_cast<unsigned>(needed < most ? needed : most);
    };
    int error = 0;
    const auto run = [&](auto kernel, dim3 grid, unsigned threads, std::size_t shared_bytes = 0) {
      if (error != 0) return;
      error = launch_blocks(kernel, grid, dim3(threads), shared_bytes, launch, call);
    };
    const Windows& windows = call.windows;
    const std::size_t terms = call.terms.count;
    const std::size_t digits = std::size_t{1} * windows.copies * windows.count;
    const std::size_t bins = std::size_t{1} * windows.count * bins_per_window(call);
    const std::size_t processors = call.multiprocessors;
    const unsigned columns = blocks(terms, kBlockTerms, processors);
    const dim3 over_digits(columns, blocks(processors / columns, 1, digits));
    const dim3 tiles(blocks(terms * digits + bins * kTileEntries, kTileEntries, 20 * processors));
    run(count_bins_kernel<Fr>, over_digits, kSortThreads, bins * sizeof(std::uint32_t));
    run(place_bins_kernel, dim3(blocks(bins, kSortThreads)), kSortThreads);
    run(fill_bins_kernel<Fr>, over_digits, kSortThreads, kStagedDigitBytes);
    run(count_buckets_kernel, tiles, kTileThreads);
    run(place_buckets_kernel, dim3(blocks(bins << call.bin_bits, kSortThreads)), kSortThreads);
    run(fill_buckets_kernel, tiles, kTileThreads, kStagedTileBytes);
    return error;
  }

  static int accumulate(const AccumulateCall& call, const Launch& launch) {
    const std::uint32_t heads = call.threads * call.rounds;
    int error = start(
        call.sorted.levels == 0 ? add_entries_kernel<F, kBlocks> : add_groups_kernel<F, kBlocks>,
        call.threads, launch, call);
    for (int level = 0; error == 0 && 1U << level < heads; ++level) {
      error = start({Step::Kind::join_heads, level, (heads - 1) >> level, call}, launch);
    }
    return error != 0 ? error : start({Step::Kind::heads_to_buckets, 0, heads, call}, launch);
  }

  static int reduce(void* buckets, const Windows& windows, void* sums, const Launch& launch) {
    AccumulateCall call = {};
    call.buckets = buckets;
    for (int level = 0; level < windows.bits - 1; ++level) {
      const std::uint32_t joins = windows.count << (windows.bits - 2 - level);
      const int error = start({Step::Kind::join_buckets, level, joins * (level + 1), call}, launch);
      if (error != 0) return error;
    }
    return start(gather_kernel<F>, windows.count * windows.bits, launch, buckets, windows, sums);
  }

  static int shift(const void* from, void* to, std::size_t count, int bits, const Launch& launch) {
    return start(shift_kernel<F>, count, launch, from, to, count, bits);
  }

 public:
  static int load() {
    int error = 0;
    const auto allow = [&](auto kernel, int bytes) {
      if (error != 0) return;
      error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    };
    allow(count_bins_kernel<Fr>, kMostBinBytes);
    allow(fill_bins_kernel<Fr>, kStagedDigitBytes);
    allow(fill_buckets_kernel, kStagedTileBytes);
    if (error != 0) return error;
    return kernstamp::detail::load_kernels(
        survey_kernel<Fr>, count_bins_kernel<Fr>, place_bins_kernel, fill_bins_kernel<Fr>,
        count_buckets_kernel, place_buckets_kernel, fill_buckets_kernel,
        add_entries_kernel<F, kBlocks>, add_groups_kernel<F, kBlocks>, step_kernel<F>,
        gather_kernel<F>, shift_kernel<F>);
  }

  static constexpr GpuOps kOps = {kBlocks * kThreads, survey, sort, accumulate, reduce, shift};
};

}  // namespace
}  // namespace kernstamp::msm::detail
