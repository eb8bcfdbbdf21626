"""All that is pretrained: tokens -> trunk -> copies of earlier seasons -> head."""

from torch import Tensor, nn

from ..layers.routes import Linear
from .copies import Copies
from .head import Distribution, Head
from .lags import Lags, at
from .tokens import FEATURES, Summary, read
from .trunk import Trunk

WIDTH, LAYERS, HEAD_WIDTH = 96, 4, 96


class Core(nn.Module):
    """Forecasts single series with any seasons, in any units, from the ends of their tokens."""

    def __init__(self, layers: int = LAYERS) -> None:
        super().__init__()
        self.embedding = Linear(FEATURES, WIDTH)
        self.trunk = Trunk(WIDTH, layers)
        self.copies = Copies(WIDTH)
        self.head = Head(WIDTH, HEAD_WIDTH)

    def forward(
        self,
        y: Tensor,
        lags: Lags,
        leads: Tensor,
        effect: Tensor | None = None,
        of_tokens: Tensor | None = None,
        of_steps: Tensor | None = None,
    ) -> tuple[Distribution, Summary]:
        """Forecast (B, L) series with gaps, at (O, h) `leads` from each of the newest O tokens.

        A lead of 0 is the first step. `effect` (B, L + H) is an estimate of what covariates add.
        A fit may add its own features `of_tokens` (B, T, D) and `of_steps` (B, O, h, head width).
        """
        L, origins = y.shape[1], len(leads)
        past = ahead = None
        if effect is not None:
            past, ahead = effect[:, :L], at(effect, lags.ends[-origins:, None] + leads)
            y = y - past
        tokens = read(y, past, lags)
        embedded = self.embedding(tokens.features.detach())  # `effect` learns from the copies.
        embedded = embedded if of_tokens is None else embedded + of_tokens
        state = self.trunk(embedded, tokens.empty, origins)
        copied = self.copies(y, past, tokens, state, lags, leads, ahead)
        summary = tokens.summary.newest(origins)
        quantiles, mean = self.head(state, copied, summary, lags, leads, of_steps)
        if ahead is not None:
            quantiles, mean = quantiles + ahead.unsqueeze(-1), mean + ahead
        return Distribution(quantiles, mean), summary
