"""The version of what a saved model holds."""

FORMAT_VERSION = 2


def check_format(version: int) -> None:
    """Refuse what a later release saved."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade ts_plugins to load it."
        )
