"""The progress bar, which stays out of the way of short fits."""

import time
from typing import Any

_PATIENCE_S = 2.0


class Progress:
    """With `wanted` None, a bar appears on a terminal or in a notebook once the work has taken a while."""

    def __init__(self, wanted: bool | None, total: int) -> None:
        if not isinstance(wanted, bool | None):
            raise TypeError(f"progress must be True, False or None, not {wanted!r}")
        self._wanted, self._total = wanted, total
        self._due = time.monotonic() + (0 if wanted else _PATIENCE_S)
        self._bar: Any = None
        self._banked = 0

    def bank(self, done: int) -> None:
        """Count one part of the work as finished. `show` counts on from there."""
        self._banked += done

    def show(self, done: int, objective: float) -> None:
        done += self._banked
        if self._bar is None:
            if self._wanted is False or time.monotonic() < self._due:
                return
            from tqdm.auto import tqdm  # Importing it takes longer than a small fit.

            hidden = False if self._wanted else None
            self._bar = tqdm(
                desc="nnfactor", total=self._total, initial=done, unit="sweep", disable=hidden, leave=False
            )
        self._bar.set_postfix(objective=f"{objective:.6g}", refresh=False)
        self._bar.update(done - self._bar.n)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
