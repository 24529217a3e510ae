"""Saves and loads tables, in safetensors files whose metadata describes them."""
