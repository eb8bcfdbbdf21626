"""Run by `test_ddp.py`. Lightning starts this script again for the second process."""

import sys

import pytorch_lightning as pl
import torch

from tests.helpers import NAMES, H, model, series, weights


class Seen(pl.Callback):
    def __init__(self):
        self.ids = []

    def on_train_batch_start(self, trainer, module, batch, _):
        self.ids += batch.ids.tolist()


if __name__ == "__main__":
    torch.set_num_threads(1)
    results = {}
    many = [series(seed=seed, rows=79) + 100 * seed for seed in range(5)]
    for name, n_epochs in [*((name, 1) for name in NAMES), ("PatchTST", None)]:
        seen = Seen()
        trainer = {"devices": 2, "strategy": "ddp", "callbacks": [seen]}
        fitted = model(name, n_epochs=n_epochs, trainer=trainer).fit(many)
        levels = [forecast.values().mean() for forecast in fitted.predict(H, many)]
        results[name if n_epochs else "planned"] = seen.ids, weights(fitted.model), levels
    torch.save(results, f"{sys.argv[1]}/rank{fitted.trainer.global_rank}.pt")
    fitted.trainer.strategy.barrier()
