"""The programs of the processes that import torch, and how they call the user's code."""
