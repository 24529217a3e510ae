// The solvers' operations, in the plain data that a pack has for a user's family.
#pragma once

#include "kernstamp/detail/family/declaration.h"

namespace kernstamp::python::solve_signature {

using Argument = detail::DeclaredArgument;
using detail::ElementType;
using detail::Length;
constexpr Argument::Role in = Argument::Role::in, out = Argument::Role::out;

// These are in the order of solve::Method and solve::Type.
constexpr const char* kMethods[] = {"lu", "cholesky", "qr"};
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
constexpr Length kEach[] = {kBatch}, kPivots[] = {kBatch, kN}, kSquare[] = {kBatch, kN, kN},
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

constexpr Argument kSolve[] = {numbers("a", in, kTall), numbers("b", in, kTallColumns), kX, kInfo};
constexpr Argument kLu[] = {kA, kNewFactors, {"pivots", out, kWords, -1, kPivots}, kInfo};
constexpr Argument kCholesky[] = {kA, kNewFactors, kInfo};
constexpr Argument kSolveLu[] = {kFactors, {"pivots", in, kWords, -1, kPivots}, kB, kX, kInfo};
constexpr Argument kSolveCholesky[] = {kFactors, kB, kX, kInfo};
constexpr Argument kInvert[] = {kA, numbers("inverse", out, kSquare), kInfo};
constexpr Argument kLogDeterminant[] = {
    kA, numbers("sign", out, kEach), {"log_abs", out, kReals, kTypeAxis, kEach}, kInfo};

constexpr std::span<const char* const> kBatchAlone(kDimensions, 1);
constexpr detail::DeclaredOperation kOperations[] = {
    {"solve", kSolve, kDimensions},
    {"lu", kLu, kBatchAlone},
    {"cholesky", kCholesky, kBatchAlone},
    {"solve_lu", kSolveLu, kDimensions},
    {"solve_cholesky", kSolveCholesky, kDimensions},
    {"invert", kInvert, kBatchAlone},
    {"log_determinant", kLogDeterminant, kBatchAlone}};

constexpr detail::Signature kSignature = {"solve", kAxes, kOperations};

}  // namespace kernstamp::python::solve_signature
