"""The networks and their training. Everything here needs PyTorch."""
