"""Work on rows in batches, without changing any row's timestamp or window."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

Row = Any  # a dict; Beam would refuse a stricter hint than the one that it infers upstream


class InBatches(beam.DoFn):
    """A DoFn that collects rows into batches for `compute`, which a subclass supplies.

    Beam's own BatchElements would give each row the end of its window as its timestamp.
    """

    size = 4096

    @abstractmethod
    def compute(self, rows: list[Row], side_input: Any) -> Iterable[Any]:
        """Return one result for each row, in order. A side input must be in the global window."""

    def start_bundle(self) -> None:
        self._waiting: list[tuple[Row, Any, Any, Any]] = []

    def process(
        self,
        row: Row,
        side_input: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterable[Any]:
        self._side_input = side_input
        self._waiting.append((row, timestamp, window, pane))
        return self.finish_bundle() if len(self._waiting) >= self.size else ()

    def finish_bundle(self) -> Iterator[Any]:
        waiting, self._waiting = self._waiting, []
        results = self.compute([each[0] for each in waiting], self._side_input) if waiting else ()
        for result, (_, timestamp, window, pane) in zip(results, waiting, strict=True):
            yield WindowedValue(result, timestamp, (window,), pane)
