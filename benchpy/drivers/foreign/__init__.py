"""The problem files of KernelBench, FlashInfer-Bench and SOL-ExecBench, as problems."""
