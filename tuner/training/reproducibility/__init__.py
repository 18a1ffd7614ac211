"""What a trial's bits depend on besides its code and data: seeds, threads and kernels."""
