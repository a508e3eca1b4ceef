"""Twelve distinct launches: six kernels of the corpus, each at two shapes."""

from runpy import run_path

from collectors.dataset.families import corpus

for family in corpus(["strided_gemm", "causal_attention", "layer_norm", "swiglu", "rope", "cross_entropy"]):
    main = run_path(family.shapes[0].path)["main"]
    for shape in family.shapes[-2:]:
        main(*map(int, shape.arguments))
