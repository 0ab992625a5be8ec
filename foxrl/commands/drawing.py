"""A process that gets ready to draw the report while a GPU works.

Importing matplotlib and compiling the templates is an eighth of a default study's time there. A thread would not
hide it, since the study needs Python's lock between its launches.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import current_process

from foxrl.report.content import Page
from foxrl.results.publish import rendered
from foxrl.validation.workers import processes


@contextmanager
def drawing_process() -> Iterator[Callable[[Page], str]]:
    """Yield a function that renders a page in that process, or in this one if that may have no children."""
    if current_process().daemon:
        yield rendered
        return
    with ThreadPoolExecutor(1) as thread, processes([{}]) as helper:
        thread.submit(helper.ask, _warm_up)
        yield lambda page: helper.ask(rendered, page)[0]


def _warm_up() -> None:
    from foxrl.report import canvas, html

    for name in html.templates().list_templates():
        html.templates().get_template(name)
    with canvas.report_style():
        canvas.draw("fonts", canvas.HALF, [100], canvas.zero_line)
