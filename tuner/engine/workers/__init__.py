"""The Ray actors that hold CPUs and GPUs, and run trials' processes."""
