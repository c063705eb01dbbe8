"""Error bounds that are derived from any numpy or PyTorch function.

The function runs in float64, and each of its operations is intercepted. Beside its exact values,
a tensor has several noisy runs. Each operation is applied to all of them, and then adds to each
run an error of the size that a kernel may make there. So the runs carry the errors through the
function, with all that cancels or adds up, and their spread at the end gives the bounds.

    reference -> numpy_tracing or torch_tracing -> rules -> trace -> spread -> derivation

`rules` has each kind of operation's own error, once for both libraries. `numpy_functions` and
`torch_operators` say which operation takes which rule.
"""
