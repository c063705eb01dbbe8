"""Kernels for a report with every kind of row. The drivers that are missing skip."""

import ctypes


def reorder(problem, tensors):
    tensors["dst"][...] = tensors["src"]


def pool(problem, tensors):
    tensors["dst"][...] = 1e6


def lrn(problem, tensors):
    ctypes.string_at(0)
