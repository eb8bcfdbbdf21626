"""How a network is fitted, whichever host asked: what it starts from, and how long it trains."""
