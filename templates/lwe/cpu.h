// The entries of the CPU kernels. A kernel includes its target's products before this. Everything
// here has internal linkage.
#pragma once

#include <cstdint>

#include "templates/lwe/cpu_blocked.h"
#include "templates/lwe/cpu_streamed.h"
#include "templates/lwe/digits.h"

namespace kernstamp::lwe::detail::cpu {
namespace {

// Memory bounds this, and wider vectors are slower on a large batch.
template <bool kNegated, class Word>
void add_or_copy(const Word* from, int count, bool add, Word* out) {
  using Lanes = typename simd::VectorLanes<Word, 32>::V;
  constexpr int kLanes = sizeof(Lanes) / sizeof(Word);
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Lanes before = add ? simd::read<Lanes>(out + i) : Lanes{};
    const auto words = simd::read<Lanes>(from + i);
    const Lanes after = kNegated ? before - words : before + words;
    __builtin_memcpy(out + i, &after, sizeof after);
  }
  for (; i < count; ++i) out[i] = (add ? out[i] : 0) + (kNegated ? 0 - from[i] : from[i]);
}

template <class Word>
void expand(const Call& call) {
  for (std::int64_t item = call.first; item < call.first + call.count; ++item) {
    const auto [mask, body, dimension, rotation] = input_of<Word>(call, item);
    Word* out = output_of<Word>(call, item);
    add_or_copy<true>(mask + dimension - rotation, rotation, call.add, out);
    add_or_copy<false>(mask, dimension - rotation, call.add, out + rotation);
    add_or_copy<false>(body, 1, call.add, out + dimension);
  }
}

template <class Set, class Digit>
void decompose(const Call& call, std::int64_t item, int first, int count, Digit* to) {
  const Shape shape = call.shape;
  const auto input = input_of<typename Set::In>(call, item);
  for (int i = first; i < first + count; ++i) {
    Digits<Set> digits(input[i], shape);
    for (int level = 0; level < levels_of<Set>(shape); ++level) {
      *to++ = static_cast<Digit>(digits.next(shape));
    }
  }
}

template <class Schedule, class Set>
void keyswitch(const Call& call, Columns columns) {
  using Out = typename Set::Out;
  using Wide = WholeWords<Out>;
  const std::int64_t dimension = call.shape.output_dimension;
  for (std::int64_t item = call.first; item < call.first + call.count; ++item) {
    if (item % 1024 == 1023 && is_interrupted(call)) return;
    Out* out = output_of<Out>(call, item);
    if (!call.add) __builtin_memset(out + columns.first, 0, columns.count * sizeof(Out));
    if (columns.first + columns.count > dimension) out[dimension] += body_of<Set>(call, item);
  }
  if (call.count <= Schedule::kFew) {
    return run_streamed<Schedule, Wide>(call, columns, decompose<Set, typename Wide::Digit>);
  }
  if constexpr (kHasLimbs<Out>) {
    if (base_log_of<Set>(call.shape) <= Schedule::template kMaxLimbBaseLog<Out>) {
      return Blocked<Schedule, Limbs<Out>>::run(call, columns,
                                                decompose<Set, typename Limbs<Out>::Digit>);
    }
  }
  Blocked<Schedule, Wide>::run(call, columns, decompose<Set, typename Wide::Digit>);
}

template <class Schedule, class Set>
constexpr CpuEntry kEntry = {expand<typename Set::In>, keyswitch<Schedule, Set>};

template <class Word>
constexpr CpuEntry kListEntry = {expand<Word>, nullptr};

}  // namespace
}  // namespace kernstamp::lwe::detail::cpu
