"""Library operators, which have no Triton IR, described as tiled work."""
