"""The worker processes in which kernels run, and the messages that they exchange."""
