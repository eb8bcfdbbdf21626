"""ONNX files in float32 and with INT8 weights: size, latency, and error on ETTh1."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from darts.datasets import ETTh1Dataset

from .common import Page, build, command_line, seconds, truth
from .peers import Size, our_arguments


def main() -> None:
    options = command_line(__doc__).parse_args()
    page = Page("export", options.results)
    series = ETTh1Dataset().load()["OT"][:11520].astype(np.float32)
    actual, contexts = truth(series, 8640, 96, stride=8), truth(series, 8640, 96, stride=8, lag=96)
    rows = {}
    for name in options.models:
        # Without the linear skip, the whole forecast passes through the quantised weights.
        settings = {**our_arguments(name, Size()), "n_epochs": 1, "linear_skip": False}
        model = build(name, 96, 96, **settings).fit(series[:8640], stride=3)
        row = rows[name] = {}
        for kind in ("float32", "INT8"):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.onnx")
                model.to_onnx(path, quantize=kind == "INT8")
                session = onnxruntime.InferenceSession(path)
                row[f"{kind} MB"] = path.stat().st_size / 2**20

            def run(
                batch: np.ndarray, session: onnxruntime.InferenceSession = session
            ) -> np.ndarray:
                return session.run(None, {"past_target": batch})[0][..., 0]

            row[f"{kind} ms"] = 1000 * seconds(lambda run=run: run(contexts[:1]), 20)
            row[f"{kind} MAE"] = float(np.abs(run(contexts) - actual).mean())
        row["size ratio"] = row["INT8 MB"] / row["float32 MB"]
        row["error change, %"] = 100 * (row["INT8 MAE"] / row["float32 MAE"] - 1)
    page.show("The standard size, one column", pd.DataFrame(rows).T.rename_axis("model"), 2)


if __name__ == "__main__":
    main()
