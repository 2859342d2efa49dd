"""Lays the playground out with Gradio, and serves it on loopback."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from fieldwise.core.errors import InputError, SchemaError
from fieldwise.core.examples import EXAMPLES, load_example
from fieldwise.documents.limits import MOST_BYTES
from fieldwise.engine.loaded import Engine
from fieldwise.pages.playground import views
from fieldwise.pages.playground.drafts import Drafts
from fieldwise.pages.playground.runs import Asking, Run, Worker
from fieldwise.read.task import EFFORTS, Effort

_HOST = "127.0.0.1"
_REDRAW_SECONDS = 0.25  # drawing takes processor time from the race


@contextmanager
def playground(
    engine: Engine,
    *,
    embedder: str | None,
    port: int | None = None,
    effort: Effort = "auto",
    locale: str | None = None,
    evidence: bool = False,
) -> Iterator[gr.Blocks]:
    """Serves the page at its `local_url`. Each setting that the environment could turn on is turned off by name."""
    worker = Worker(engine, embedder, locale)
    page = _lay_out(engine, worker, effort, evidence)
    # Gradio ships these. Its files for the default second weight, 600, lack most Latin letters.
    sans, mono = (gr.themes.LocalFont(name, weights=(400, 700)) for name in ("IBM Plex Sans", "IBM Plex Mono"))
    try:
        page.launch(
            server_name=_HOST,
            server_port=port,
            # A page elsewhere cannot reach this one by pointing its own name at loopback.
            app_kwargs={"middleware": [Middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"])]},
            share=False,
            run_history=False,
            enable_monitoring=False,
            mcp_server=False,
            ssr_mode=False,
            pwa=False,
            max_file_size=MOST_BYTES,
            footer_links=[],
            inline=False,
            quiet=True,
            prevent_thread_lock=True,
            theme=gr.themes.Base(
                primary_hue="indigo",
                neutral_hue="slate",
                font=[sans, "system-ui", "sans-serif"],
                font_mono=[mono, "ui-monospace", "monospace"],
            ),
            css=(files(__package__) / "page.css").read_text("utf-8"),
            head=f"<script>{(files(__package__) / 'page.js').read_text('utf-8')}</script>",
        )
    except OSError as error:
        taken = f"port {port} is in use or not allowed" if port else "no free port was found"
        raise InputError(f"{taken}; choose another with --port") from error
    try:
        yield page
    finally:
        worker.close()
        page.close(verbose=False)


def _lay_out(engine: Engine, worker: Worker, first_effort: Effort, with_evidence: bool) -> gr.Blocks:
    first = Drafts().current
    panel = partial(gr.HTML, apply_default_css=False, js_on_load=None, elem_classes="fw-panel")
    with gr.Blocks(title="fieldwise playground", analytics_enabled=False, fill_width=True) as page:
        panel(views.header(engine))
        drafts = gr.State(Drafts)
        titles = [(load_example(name).schema["title"], name) for name in EXAMPLES]
        chosen = gr.Radio(titles, value=EXAMPLES[0], label="Example", container=False, elem_id="examples")
        with gr.Row():
            with gr.Column(scale=2, min_width=340):
                text = gr.Textbox(first.text, label="Text", lines=11, max_lines=11, autoscroll=False, elem_id="text")
                with gr.Row():
                    upload = gr.UploadButton("Open a document", size="md", min_width=120)
                    back = gr.Button("Back to your text", size="md", min_width=120, visible=False)
                with gr.Row():
                    extract = gr.Button("Extract", variant="primary", min_width=80)
                    race = gr.Button("Race", variant="primary", min_width=80)
                    stop = gr.Button("Stop", interactive=False, scale=0, min_width=80)
                schema = gr.Code(
                    first.schema_source, "json", label="Schema", lines=16, max_lines=16, buttons=[], elem_id="schema"
                )
                problems = panel(elem_id="schema-problems")
                effort = gr.Radio(EFFORTS, value=first_effort, label="Effort", elem_id="effort")
                evidence = gr.Checkbox(with_evidence, label="Show the evidence for each field")
            with gr.Column(scale=3, min_width=340, elem_id="output"):
                threshold = gr.Slider(
                    0, 1, 0.5, step=0.01, label="Flag for review below this confidence", buttons=[], elem_id="threshold"
                )
                panel(views.stale(), elem_id="stale")
                progress, answer = panel(views.welcome(), elem_id="progress"), panel()
        inputs, shown = [text, schema, effort, evidence], [progress, answer, problems, stop]

        def show(own: Drafts, request: gr.Request) -> list[Any]:
            """A new draft, with nothing left of the last run."""
            worker.forget(request.session_hash)
            draft, buttons = own.current, [gr.update(interactive=False), gr.update(visible=own.can_go_back)]
            return [draft.example, draft.text, draft.schema_source, views.welcome(), "", gr.skip(), *buttons]

        def choose(name: str, own: Drafts, content: str | None, source: str | None, request: gr.Request) -> list[Any]:
            own.edit(content or "", source or "")
            own.open_example(name)
            return show(own, request)

        def open_file(path: str, own: Drafts, content: str | None, source: str | None, request: gr.Request) -> Any:
            own.edit(content or "", source or "")
            try:
                own.open_upload(Path(path))
            except InputError as error:
                worker.forget(request.session_hash)
                return {progress: views.failure(error), answer: "", stop: gr.update(interactive=False)}
            return show(own, request)

        def go_back(own: Drafts, content: str | None, source: str | None, request: gr.Request) -> list[Any]:
            own.edit(content or "", source or "")
            own.go_back()
            return show(own, request)

        def check(source: str | None, level: str, supported: bool) -> str:
            return views.schema_problems(worker.check(Asking(source or "", level, supported)))

        def watcher(is_race: bool) -> Any:
            async def watch(request: gr.Request, *given: Any) -> AsyncIterator[list[Any]]:
                content, source, level, supported, lowest, own = given
                run = Run(Asking(source or "", level, supported), own.document(content or ""), lowest or 0, is_race)
                try:
                    async for update in _updates(worker, request.session_hash, run):
                        yield update
                finally:
                    run.stop.set()

            return watch

        def judge(lowest: float | None, request: gr.Request) -> Any:
            if run := worker.latest(request.session_hash):
                run.threshold = lowest or 0
            return views.answer(run) if run and run.result else gr.skip()

        def halt(request: gr.Request) -> None:
            worker.stop(request.session_hash)

        def leave(request: gr.Request) -> None:
            worker.forget(request.session_hash)

        quiet: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private", "concurrency_limit": None}
        last: dict[str, Any] = {"trigger_mode": "always_last", **quiet}
        edited, replaced = [drafts, text, schema], [chosen, text, schema, *shown, back]
        chosen.input(choose, [chosen, *edited], replaced, **last)
        upload.upload(open_file, [upload, *edited], replaced, **quiet)
        back.click(go_back, edited, replaced, **quiet)
        schema.change(check, inputs[1:], problems, **last)
        threshold.change(judge, threshold, answer, **last)
        extract.click(watcher(is_race=False), [*inputs, threshold, drafts], shown, **quiet)
        race.click(watcher(is_race=True), [*inputs, threshold, drafts], shown, **quiet)
        stop.click(halt, **quiet)
        page.unload(leave)
        # In the browser alone, so that none of these can cross a run's updates.
        gr.on([extract.click, race.click], None, inputs, js="(...given) => fieldwise.ran(given)")
        gr.on([own.change for own in inputs], None, inputs, js="(...given) => fieldwise.edited(given)")
        gr.on([chosen.input, upload.upload, back.click], None, js="() => fieldwise.cleared()")
        gr.on([text.input, schema.input], None, None, chosen, js="() => null")  # so that it can be picked again
    return page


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
