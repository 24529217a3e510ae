// Besides what digits.h describes, a `Set` has four BlockShapes. Few serves batches of up to kFew,
// and Many larger ones. ExtraFew and ExtraMany do the same for extra planes.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "templates/lwe/cuda_expand.cuh"
#include "templates/lwe/cuda_indices.cuh"
#include "templates/lwe/cuda_product.cuh"

namespace kernstamp::lwe::detail::gpu {
namespace {

using kernstamp::detail::launch_kernel;

template <class Word>
int prepare(const Shape& shape, const void* plain, void* prepared, const Launch& launch) {
  const GpuLayout layout = gpu_layout(shape);
  const std::int64_t blocks = divide_up(std::int64_t{layout.groups} * layout.steps, kOperandWarps);
  return launch_kernel(lay_out_key<Word>, blocks, kOperandThreads, launch, shape, layout,
                       static_cast<const Word*>(plain), static_cast<uint4*>(prepared));
}

template <class Word, class Fused, class Extra>
cudaError_t launch_passes(const Call& call, const Scratch& scratch, const Launch& launch) {
  const GpuLayout layout = gpu_layout(call.shape);
  const auto tiles = static_cast<int>(divide_up(call.count, kTileRows));
  const auto pass_from = [&](int plane) {
    return Pass{.digits = static_cast<const uint4*>(scratch.digits) +
                          std::int64_t{plane} * tiles * layout.steps * kLanes,
                .shift = 8 * plane,
                .steps = layout.steps,
                .groups = layout.groups,
                .tiles = tiles,
                .slice_steps = 0,
                .refused = scratch.refused,
                .wanted = plane == 0 ? nullptr : scratch.has_extra};
  };
  cudaError_t error = launch_pass<Word, Fused>(call, pass_from(0), launch);
  for (int plane = Fused::kPlanes; plane < layout.planes && error == cudaSuccess; ++plane) {
    error = launch_pass<Word, Extra>(call, pass_from(plane), launch);
  }
  return error;
}

template <class Set>
int keyswitch(const Call& call, const Scratch& scratch, const Launch& launch) {
  using Out = typename Set::Out;
  const GpuLayout layout = gpu_layout(call.shape);
  const std::int64_t warps =
      divide_up(call.count, kTileRows) * divide_up(call.shape.input_dimension, kStepWords);
  const std::int64_t digit_blocks = divide_up(warps, kOperandWarps);
  const cudaError_t error =
      launch_kernel(start_keyswitch<Set>, digit_blocks + call.count, kOperandThreads, launch, call,
                    layout, scratch, static_cast<unsigned>(digit_blocks));
  if (error != cudaSuccess) return error;
  return call.count <= Set::kFew
             ? launch_passes<Out, typename Set::Few, typename Set::ExtraFew>(call, scratch, launch)
             : launch_passes<Out, typename Set::Many, typename Set::ExtraMany>(call, scratch,
                                                                               launch);
}

template <class Set>
int load() {
  using Out = typename Set::Out;
  cudaError_t error =
      kernstamp::detail::load_kernels(expand_list<typename Set::In>, lay_out_key<Out>,
                                      start_keyswitch<Set>, claim_outputs, judge_indices);
  for (const auto load_one :
       {load_pass<Out, typename Set::Few>, load_pass<Out, typename Set::Many>,
        load_pass<Out, typename Set::ExtraFew>, load_pass<Out, typename Set::ExtraMany>}) {
    if (error == cudaSuccess) error = load_one();
  }
  return error;
}

template <class Word>
int load_list() {
  return kernstamp::detail::load_kernels(expand_list<Word>);
}

template <class Set>
constexpr CudaEntry kEntry = {expand<typename Set::In>, keyswitch<Set>, prepare<typename Set::Out>,
                              check_indices};

template <class Word>
constexpr CudaEntry kListEntry = {expand<Word>, nullptr, nullptr, nullptr};

template <class Set>
constexpr kernstamp::detail::KernelCode kCode = {&kEntry<Set>, load<Set>,
                                                 KERNSTAMP_CUDA_ARCHITECTURES};

template <class Word>
constexpr kernstamp::detail::KernelCode kListCode = {&kListEntry<Word>, load_list<Word>,
                                                     KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace
}  // namespace kernstamp::lwe::detail::gpu
