"""Error bounds that are derived from any numpy or PyTorch function.

The function runs in float64. Each of its operations is intercepted, and a rule works out the
variance of the error that f32 arithmetic would leave in the result. `rules` has the rules, once for
both libraries. `numpy_tracing` and `torch_tracing` say which operation takes which rule.
"""
