"""`python -m tuner.gpu_check`: checks on this machine that resizes, pauses and crashes change no result.

It must run from a checkout with only the `train` extra, so nothing here may import another library.
"""
