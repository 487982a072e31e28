"""Prints tables a line at a time, as aligned text or as Markdown."""

from collections.abc import Sequence


class Table:
    def __init__(self, labels: dict[str, int], figures: Sequence[str], markdown: bool) -> None:
        """`labels` are the first columns, with their widths. Figures follow, aligned to the right."""
        self._formats = [f"<{width}" for width in labels.values()] + [f">{max(len(h), 6)}" for h in figures]
        self._markdown = markdown
        print()
        self.add([*labels, *figures])
        if markdown:
            self.add([":--"] * len(labels) + ["--:"] * len(figures))

    def add(self, cells: Sequence[str]) -> None:
        padded = [format(cell, form) for cell, form in zip(cells, self._formats, strict=True)]
        print(f"| {' | '.join(padded)} |" if self._markdown else "  ".join(padded).rstrip(), flush=True)


def print_faults(faults: Sequence[str]) -> None:
    if faults:
        print("\nFaults, which make their figures unfit to quote:\n")
    for fault in faults:
        print(f"- {fault}")
