"""`tuner moe`: tunes vLLM's or SGLang's kernel for mixture-of-experts (MoE) layers, and writes its files.

Start reading at `tune.py`. Only `script.py` and the modules that it imports load torch.
"""
