"""harnessd: a supervision tree of actors."""
