"""Lets a user's script run as far as its kernel launches on a machine with no GPU.

The launches are captured and compiled for a GPU that a spec describes, and none is run. Start reading at
`fake_cuda.install_fake_gpu`, which applies the patches of the other modules in a child process.
"""
