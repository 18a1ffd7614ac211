"""Example training functions, which use only the public API. `configs/` has sweep files for them."""
