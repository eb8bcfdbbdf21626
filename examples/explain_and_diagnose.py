"""Learning curves, an explanation and a diagnosis. Draws three PNG files."""

import pandas as pd
import pytorch_lightning as pl
from darts import TimeSeries
from statsmodels.datasets import elec_equip

from ts_plugins.darts import AutoformerModel
from ts_plugins.explain import diagnose, explain


class Curves(pl.Callback):
    """Keeps each epoch's losses."""

    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.rows.append({name: float(x) for name, x in trainer.callback_metrics.items()})


orders = elec_equip.load_pandas().data.iloc[:, 0].rename("electrical equipment turnover")
series = TimeSeries.from_series(orders)
train, held_out = series[:-60], series[-60:]

curves = Curves()
model = AutoformerModel(
    36, 12, moving_average=12, random_state=0, pl_trainer_kwargs={"callbacks": [curves]}
).fit(train, verbose=False)
pd.DataFrame(curves.rows).plot(xlabel="round", ylabel="loss").figure.savefig("learning_curves.png")

explanation = explain(model, series)
print(explanation.contributions.round(1), end="\n\n")
explanation.plot().savefig("explanation.png")

diagnosis = diagnose(model, held_out)
print(diagnosis)
diagnosis.plot().savefig("diagnosis.png")
