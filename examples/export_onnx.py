"""Export a model, in float32 and with INT8 weights, and run it with onnxruntime alone.

Needs the `onnx` extra.
"""

from pathlib import Path

import numpy as np
import onnxruntime
from darts import TimeSeries
from statsmodels.datasets import co2

from ts_plugins.darts import PatchTSTModel

y = co2.load_pandas().data["co2"]
model = PatchTSTModel(104, 26, d_model=128, dim_feedforward=256, n_epochs=2, random_state=0)
expected = model.fit(TimeSeries.from_series(y), verbose=False).predict(26).values()

for path, quantize in ((Path("co2.onnx"), False), (Path("co2_int8.onnx"), True)):
    model.to_onnx(path, quantize=quantize)
    session = onnxruntime.InferenceSession(path)
    (forecast,) = session.run(None, {"past_target": y.to_numpy()[None, -104:, None]})
    difference = np.abs(forecast[0, :, :, 0] - expected).max()
    print(f"{path}: {path.stat().st_size // 1024} kB, within {difference:.1e} ppm of `predict`")
