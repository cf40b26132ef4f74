import torch

# The networks here are tiny, and test workers share the cores.
torch.set_num_threads(1)
