"""What drivers are built from. A simple driver needs only the names that are listed here."""

from benchpy.drivers.base.common_options import data_pass_option, size_option, tag_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import DIMENSIONS_HELP, Dimensions
from benchpy.grammar.options import option
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors, chunks
from benchpy.tensors.spec import Kind, Role, TensorSpec

__all__ = [
    "DIMENSIONS_HELP",
    "DataSet",
    "DataSets",
    "Dimensions",
    "Expectation",
    "FuzzChoices",
    "Kind",
    "Problem",
    "Role",
    "Sample",
    "TensorSpec",
    "Tensors",
    "chunks",
    "data_pass_option",
    "option",
    "size_option",
    "tag_option",
]
