"""All our use of vLLM's and SGLang's private API: a module for each, behind `kernel.MoeKernel`."""
