"""Lays the playground out with Gradio, and serves it on loopback."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from fieldwise.core.errors import InputError
from fieldwise.core.examples import EXAMPLES, load_example
from fieldwise.engine.loaded import Engine
from fieldwise.pages.playground import views
from fieldwise.pages.playground.runs import Run, Worker

_HOST = "127.0.0.1"
_REDRAW_SECONDS = 0.25  # drawing takes processor time from the race


@contextmanager
def playground(engine: Engine, *, embedder: str | None, port: int | None = None) -> Iterator[gr.Blocks]:
    """Serves the page at its `local_url`. Each setting that the environment could turn on is turned off by name."""
    worker = Worker(engine, embedder)
    page = _lay_out(engine, worker)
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
            max_file_size=1,  # nothing is ever uploaded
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
        )
    except OSError as error:
        taken = f"port {port} is in use or not allowed" if port else "no free port was found"
        raise InputError(f"{taken}; choose another with --port") from error
    try:
        yield page
    finally:
        worker.close()
        page.close(verbose=False)


def _lay_out(engine: Engine, worker: Worker) -> gr.Blocks:
    examples = {name: load_example(name) for name in EXAMPLES}
    first = examples[EXAMPLES[0]]
    panel = partial(gr.HTML, apply_default_css=False, js_on_load=None, elem_classes="fw-panel")
    with gr.Blocks(title="fieldwise playground", analytics_enabled=False, fill_width=True) as page:
        panel(views.header(engine.info))
        titles = [(example.schema["title"], name) for name, example in examples.items()]
        chosen = gr.Radio(titles, value=first.name, label="Example", container=False, elem_id="examples")
        with gr.Row():
            with gr.Column(scale=2, min_width=340):
                text = gr.Textbox(first.text, label="Text", lines=11, max_lines=11, autoscroll=False, elem_id="text")
                with gr.Row():
                    extract = gr.Button("Extract", variant="primary", min_width=80)
                    race = gr.Button("Race", variant="primary", min_width=80)
                    stop = gr.Button("Stop", interactive=False, scale=0, min_width=80)
                schema = gr.Code(
                    first.schema_source, "json", label="Schema", lines=16, max_lines=16, buttons=[], elem_id="schema"
                )
                problems = panel(elem_id="schema-problems")
                threshold = gr.Slider(
                    0, 1, 0.5, step=0.01, label="Flag for review below this confidence", buttons=[], elem_id="threshold"
                )
            with gr.Column(scale=3, min_width=340):
                progress, answer = panel(views.welcome()), panel()
        shown = [progress, answer, problems, stop]

        def choose(name: str, request: gr.Request) -> tuple[Any, ...]:
            worker.forget(request.session_hash)
            example = examples[name]
            return example.text, example.schema_source, views.welcome(), "", "", gr.update(interactive=False)

        def check(source: str | None) -> str:
            return views.schema_problems(worker.check(source or ""))

        def watcher(is_race: bool) -> Any:
            async def watch(
                source: str | None, content: str | None, level: float, request: gr.Request
            ) -> AsyncIterator[list[Any]]:
                run = Run(source or "", content or "", level, is_race)
                try:
                    async for update in _updates(worker, request.session_hash, run):
                        yield update
                finally:
                    run.stop.set()

            return watch

        def halt(request: gr.Request) -> None:
            worker.stop(request.session_hash)

        def leave(request: gr.Request) -> None:
            worker.forget(request.session_hash)

        quiet: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private", "concurrency_limit": None}
        chosen.change(choose, chosen, [text, schema, *shown], trigger_mode="always_last", **quiet)
        schema.input(check, schema, problems, trigger_mode="always_last", **quiet)
        extract.click(watcher(is_race=False), [schema, text, threshold], shown, **quiet)
        race.click(watcher(is_race=True), [schema, text, threshold], shown, **quiet)
        stop.click(halt, **quiet)
        page.unload(leave)
    return page


async def _updates(worker: Worker, tab: str, run: Run) -> AsyncIterator[list[Any]]:
    """New content for the progress, the answer, the schema's problems and the stop button, until the run ends."""
    worker.start(tab, run)
    yield [views.progress(run), "", gr.skip(), gr.update(interactive=True)]
    is_answered = False
    while True:
        await asyncio.sleep(_REDRAW_SECONDS)
        if not worker.is_latest(tab, run):
            # Gradio sends a generator's last update once more as it ends, which would overwrite the newer run's.
            yield [gr.skip()] * 4
            return
        is_finished, answer = run.stage == "finished", gr.skip()
        if run.result is not None and not is_answered:
            answer, is_answered = views.answer(run), True
        if is_finished:
            yield [views.progress(run), answer, views.schema_problems(run.error), gr.update(interactive=False)]
            return
        yield [views.progress(run), answer, gr.skip(), gr.skip()]
