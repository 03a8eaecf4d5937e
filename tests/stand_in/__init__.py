"""A second device with real data, on which the GPU path runs with no GPU.

Its tensors live in host memory, but mixing them with the CPU's raises, launches and
synchronisations are counted, and captured graphs replay. The CUDA kernels run on the emulator and
the Triton kernels in the interpreter. A process cannot undo `install`, so `test_stand_in.py`
starts a new one for the tests in this folder.
"""
