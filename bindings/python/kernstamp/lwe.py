"""Computes on LWE ciphertexts, word for word with tfhe-rs. Arrays hold uint64 or uint32."""

from ._lwe import Key, Parameters, expand, keyswitch, parameters, rerandomize

__all__ = ["Key", "Parameters", "expand", "keyswitch", "parameters", "rerandomize"]
