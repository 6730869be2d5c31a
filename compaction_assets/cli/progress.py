"""A progress bar on standard error, for a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from compaction_assets.planning.plan import Plan


@contextmanager
def progress_bar() -> Iterator[Callable[[Plan], Callable[[int], None]]]:
    """Gives `run_to_end` its `follow`. Rich takes a lock, so any thread may report."""
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        planning = bar.add_task("Planning", total=None)

        def follow(plan: Plan) -> Callable[[int], None]:
            bar.remove_task(planning)
            task = bar.add_task("Rewriting", total=sum(group.size_bytes for group in plan.groups))
            return lambda bytes_done: bar.advance(task, bytes_done)

        yield follow
