"""From Darts series to checked windows in one table."""
