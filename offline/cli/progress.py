"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from offline.training.checkpoint import History


def _progress() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
    )


@contextmanager
def counting(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call as each of `total` things is done."""
    with _progress() as progress:
        task = progress.add_task(description, total=total)
        yield lambda: progress.advance(task)


@contextmanager
def share_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the share that is done. The bar waits for the first call."""
    progress = _progress()
    task = progress.add_task(description, total=100)
    with ExitStack() as started:

        def show(share: float) -> None:
            if not progress.live.is_started:
                started.enter_context(progress)
            progress.update(task, completed=round(100 * share))

        yield show


@contextmanager
def epoch_bar(epochs: int) -> Iterator[Callable[[History], None]]:
    """Yields an `on_epoch` for `fit`."""
    with _progress() as progress:
        task = progress.add_task("training", total=epochs)

        def show(history: History) -> None:
            text = f"loss {history.losses[-1]:.4f}"
            if history.figures:
                text += f", validation {history.figures[-1]:.3f} (best {min(history.figures):.3f})"
            progress.update(task, completed=history.epochs, description=text)

        yield show
