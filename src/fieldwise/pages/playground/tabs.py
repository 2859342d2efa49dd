"""What the playground does when somebody uses a control."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
from gradio.components import Component

from fieldwise.core.errors import InputError, SchemaError
from fieldwise.pages.playground import views
from fieldwise.pages.playground.drafts import Drafts, read_upload
from fieldwise.pages.playground.runs import Asking, Run, Worker

_REDRAW_SECONDS = 0.25  # drawing takes processor time from the race
_KEPT_PAGES = 32

Changes = dict[Component, Any]


class Outputs(NamedTuple):
    """What another draft changes."""

    example: Component
    text: Component
    schema: Component
    status: Component
    progress: Component
    answer: Component
    stop: Component
    back: Component


class Tabs:
    """Gradio fills in `request`, whose session hash tells the tabs apart."""

    def __init__(self, worker: Worker, outputs: Outputs) -> None:
        self._worker, self.outputs = worker, outputs
        self._drafts: dict[str, Drafts] = {}  # by the id that page.js gives each load, the newest last

    def restore(self, visit: str, drafts: Drafts, request: gr.Request) -> Any:
        """The browser's copy of the editors is the newest. The server's adds the document's pages and older drafts."""
        kept = json.loads(visit)
        if earlier := self._drafts.get(kept.get("earlier")):
            drafts.take_over(earlier)
        self._drafts = dict([*self._drafts.items(), (kept["page"], drafts)][-_KEPT_PAGES:])
        if editors := kept.get("editors"):
            drafts.edit(*editors)
        return self._show(drafts, request) if earlier or editors else gr.skip()

    def choose(self, name: str, drafts: Drafts, text: str | None, source: str | None, request: gr.Request) -> Changes:
        drafts.edit(text, source)
        drafts.open_example(name)
        status = views.document_kept() if drafts.current.opened else ""
        return self._show(drafts, request) | {self.outputs.status: status}

    async def read(self, path: str, drafts: Drafts) -> AsyncIterator[str]:
        """Yields the status. A scan takes seconds a page."""
        began, reading = time.perf_counter(), asyncio.create_task(asyncio.to_thread(read_upload, Path(path)))
        while not reading.done():
            yield views.reading(Path(path).name, time.perf_counter() - began)
            await asyncio.wait([reading], timeout=1)
        if isinstance(outcome := reading.result(), InputError):
            yield views.failure(outcome)
        else:
            drafts.arrived = outcome
            yield ""

    def open_document(self, drafts: Drafts, text: str | None, source: str | None, request: gr.Request) -> Any:
        document, drafts.arrived = drafts.arrived, None
        if document is None:
            return gr.skip()
        drafts.edit(text, source)
        drafts.open_document(document)
        return self._show(drafts, request) | {self.outputs.schema: gr.skip()}  # somebody may be typing there

    def go_back(self, drafts: Drafts, text: str | None, source: str | None, request: gr.Request) -> Changes:
        drafts.edit(text, source)
        drafts.go_back()
        return self._show(drafts, request)

    def watcher(self, *, is_race: bool) -> Callable[..., AsyncIterator[list[Any]]]:
        async def watch(request: gr.Request, *given: Any) -> AsyncIterator[list[Any]]:
            text, source, effort, evidence, threshold, drafts = given
            run = Run(Asking(source or "", effort, evidence), drafts.document(text or ""), _within(threshold), is_race)
            try:
                async for update in _updates(self._worker, _tab(request), run):
                    yield update
            finally:
                run.stop.set()

        return watch

    def judge(self, threshold: float | None, request: gr.Request) -> list[Any]:
        """The answer, and what is wrong with the threshold."""
        is_wrong = _within(threshold) != (threshold or 0)
        if run := self._worker.latest(_tab(request)):
            run.threshold = _within(threshold)
        return [views.answer(run) if run and run.result else gr.skip(), views.threshold_problem(is_wrong)]

    def stop(self, request: gr.Request) -> None:
        self._worker.stop(_tab(request))

    def leave(self, request: gr.Request) -> None:
        self._worker.forget(_tab(request))

    def _show(self, drafts: Drafts, request: gr.Request) -> Changes:
        """A new draft, with nothing left of the last run."""
        self._worker.forget(_tab(request))
        draft, outputs = drafts.current, self.outputs
        return {
            outputs.example: draft.example,
            outputs.text: draft.text,
            outputs.schema: draft.schema_source,
            outputs.status: "",
            outputs.progress: views.welcome(),
            outputs.answer: "",
            outputs.stop: gr.update(interactive=False),
            outputs.back: gr.update(visible=drafts.can_go_back),
        }


def _tab(request: gr.Request) -> str:
    return request.session_hash or ""


def _within(threshold: float | None) -> float:
    return min(max(threshold or 0, 0), 1)


async def _updates(worker: Worker, tab: str, run: Run) -> AsyncIterator[list[Any]]:
    """New content for the progress, the answer, the schema's problems and the stop button, until the run ends."""
    worker.start(tab, run)
    yield [views.progress(run), "", gr.skip(), gr.update(interactive=True)]
    is_answered = False
    while True:
        await asyncio.sleep(_REDRAW_SECONDS)
        if worker.latest(tab) is not run:
            # Gradio sends a generator's last update once more as it ends, which would overwrite the newer run's.
            yield [gr.skip()] * 4
            return
        is_finished, answer = run.stage == "finished", gr.skip()
        if is_finished or (run.result is not None and not is_answered):
            answer, is_answered = views.answer(run), True
        if is_finished:
            problems = views.schema_problems(run.error) if isinstance(run.error, SchemaError) else gr.skip()
            yield [views.progress(run), answer, problems, gr.update(interactive=False)]
            return
        yield [views.progress(run), answer, gr.skip(), gr.skip()]
