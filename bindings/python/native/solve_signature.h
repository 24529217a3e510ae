// The solvers' operations, in the plain data that a pack has for a user's family.
#pragma once

#include <array>

#include "kernstamp/detail/family/declaration.h"

namespace kernstamp::python::solve_signature {

using Argument = detail::DeclaredArgument;
using detail::ElementType;
using detail::Length;
constexpr Argument::Role in = Argument::Role::in, out = Argument::Role::out;

// These are in the order of solve::Method and solve::Type.
constexpr const char* kMethods[] = {"lu", "cholesky", "qr", "eigh", "svd"};
constexpr const char* kTypes[] = {"f32", "f64", "c64", "c128"};
constexpr detail::DeclaredAxis kAxes[] = {
    {"method", kMethods, true}, {"type", kTypes, true}, {"n", {}}, {"rows", {}, true}};
constexpr int kTypeAxis = 1;

constexpr ElementType kNumbers[] = {
    {"float32", 'f', 4}, {"float64", 'f', 8}, {"complex64", 'c', 8}, {"complex128", 'c', 16}};
constexpr ElementType kReals[] = {kNumbers[0], kNumbers[1], kNumbers[0], kNumbers[1]};
constexpr ElementType kWords[] = {{"int32", 'i', 4}};

constexpr const char* kDimensions[] = {"batch", "rhs"};
constexpr Length kBatch = {Length::Kind::dimension, 0}, kRhs = {Length::Kind::dimension, 1};
constexpr Length kN = {Length::Kind::axis, 2}, kRows = {Length::Kind::axis, 3};
constexpr Length kEach[] = {kBatch}, kLine[] = {kBatch, kN}, kSquare[] = {kBatch, kN, kN},
                 kColumns[] = {kBatch, kN, kRhs}, kTall[] = {kBatch, kRows, kN},
                 kTallColumns[] = {kBatch, kRows, kRhs};

constexpr Argument numbers(const char* name, Argument::Role role, std::span<const Length> shape) {
  return {name, role, kNumbers, kTypeAxis, shape};
}

constexpr Argument kA = numbers("a", in, kSquare), kB = numbers("b", in, kColumns),
                   kX = numbers("x", out, kColumns);
constexpr Argument kFactors = numbers("factors", in, kSquare),
                   kNewFactors = numbers("factors", out, kSquare);
constexpr Argument kInfo = {"info", out, kWords, -1, kEach};

constexpr Argument kValues = numbers("values", out, kLine);
// With `check`, a failed system is an error.
constexpr Argument kThreads = {"threads",  Argument::Role::scalar, kWords, -1, {}, true,
                               {.bits = 1}},
                   kCheck = {"check", Argument::Role::scalar, kWords, -1, {}, true};

// Every operation ends with the same three arguments.
template <class... Arrays>
constexpr std::array<Argument, sizeof...(Arrays) + 3> arguments(const Arrays&... arrays) {
  return {arrays..., kInfo, kThreads, kCheck};
}

constexpr auto kSolve = arguments(numbers("a", in, kTall), numbers("b", in, kTallColumns), kX);
constexpr auto kLu = arguments(kA, kNewFactors, Argument{"pivots", out, kWords, -1, kLine});
constexpr auto kCholesky = arguments(kA, kNewFactors);
constexpr auto kSolveLu = arguments(kFactors, Argument{"pivots", in, kWords, -1, kLine}, kB, kX);
constexpr auto kSolveCholesky = arguments(kFactors, kB, kX);
constexpr auto kInvert = arguments(kA, numbers("inverse", out, kSquare));
constexpr auto kLogDeterminant =
    arguments(kA, numbers("sign", out, kEach), Argument{"log_abs", out, kReals, kTypeAxis, kEach});
constexpr auto kDeterminant = arguments(kA, numbers("determinant", out, kEach));
constexpr auto kEigh = arguments(kA, kValues, numbers("vectors", out, kSquare));
constexpr auto kSvd =
    arguments(kA, numbers("u", out, kSquare), kValues, numbers("vt", out, kSquare));
constexpr auto kSingularValues = arguments(kA, kValues);

// These are in the order of kOperations.
enum class Operation : std::uint8_t {
  solve,
  lu,
  cholesky,
  solve_lu,
  solve_cholesky,
  invert,
  log_determinant,
  determinant,
  eigh,
  svd,
  singular_values
};

constexpr std::span<const char* const> kBatchAlone(kDimensions, 1);
constexpr detail::DeclaredOperation kOperations[] = {
    {"solve", kSolve, kDimensions},
    {"lu", kLu, kBatchAlone},
    {"cholesky", kCholesky, kBatchAlone},
    {"solve_lu", kSolveLu, kDimensions},
    {"solve_cholesky", kSolveCholesky, kDimensions},
    {"invert", kInvert, kBatchAlone},
    {"log_determinant", kLogDeterminant, kBatchAlone},
    {"determinant", kDeterminant, kBatchAlone},
    {"eigh", kEigh, kBatchAlone},
    {"svd", kSvd, kBatchAlone},
    {"singular_values", kSingularValues, kBatchAlone}};

constexpr detail::Signature kSignature = {"solve", kAxes, kOperations};

}  // namespace kernstamp::python::solve_signature
