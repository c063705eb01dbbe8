"""The README's chart."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

PATH = Path(__file__).parents[1] / "docs" / "conv.svg"


def draw(cases: pd.DataFrame, peak: float) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes, places, first = figure.subplots(), np.arange(len(cases)), cases.iloc[0]
    for shift, label, colour, times in (
        (-0.3, "benchpy", "#1f6fb4", cases.time_min_ms),
        (-0.1, "oneDNN", "#7a7a7a", cases.onednn_ms),
        (0.1, "ONNX Runtime", "#b9b9b9", cases.onnxruntime_ms),
        (0.3, "OpenVINO", "#d9b26f", cases.openvino_ms),
    ):
        axes.bar(places + shift, cases.ops / times / 1e6, 0.2, label=label, color=colour)
    axes.axhline(peak, color="#c43c2e", linestyle="--", label="measured multiply-add peak")
    axes.set_xticks(places, cases["name"], rotation=40, horizontalalignment="right", fontsize=8)
    axes.set_ylabel("effective GFLOPS")
    axes.set_title(
        f"Forward convolution, --alg=auto\n{first.cpu}, {first.threads:.0f} threads", fontsize=10
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=5, loc="upper center")
    axes.margins(x=0.01, y=0.15)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "benchpy"}):
        figure.savefig(PATH, metadata={"Date": None})
