"""Lays the playground out with Gradio, and serves it on loopback."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from fieldwise.core.errors import InputError
from fieldwise.core.examples import EXAMPLES, load_example
from fieldwise.documents.limits import MOST_BYTES
from fieldwise.engine.loaded import Engine
from fieldwise.pages.playground import views
from fieldwise.pages.playground.drafts import Drafts
from fieldwise.pages.playground.runs import Asking, Worker
from fieldwise.pages.playground.tabs import Outputs, Tabs
from fieldwise.read.task import EFFORTS, Effort

_HOST = "127.0.0.1"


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
                status = panel(elem_id="upload-status")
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
                threshold_problem = panel(elem_id="threshold-problem")
                panel(views.stale(), elem_id="stale")
                progress, answer = panel(views.welcome(), elem_id="progress"), panel()
        inputs, shown = [text, schema, effort, evidence], [progress, answer, problems, stop]
        visit = gr.Textbox(visible=False)
        tabs = Tabs(worker, Outputs(chosen, text, schema, status, progress, answer, stop, back))
        editors, replaced = [drafts, text, schema], list(tabs.outputs)

        def check(source: str | None, level: Effort, supported: bool) -> str:
            return views.schema_problems(worker.check(Asking(source or "", level, supported)))

        quiet: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private", "concurrency_limit": None}
        last: dict[str, Any] = {"trigger_mode": "always_last", **quiet}
        # By default Gradio drops a press while the last one is at work, and raises on a number beyond the slider.
        every: dict[str, Any] = {"trigger_mode": "multiple", "preprocess": False, **quiet}
        page.load(tabs.restore, [visit, drafts], replaced, js="(_, state) => [fieldwise.loaded(), state]", **quiet)
        chosen.input(tabs.choose, [chosen, *editors], replaced, **last)
        # In two steps, so that the second sees what was typed during the first.
        reading = upload.upload(tabs.read, [upload, drafts], status, trigger_mode="multiple", **quiet)
        reading.then(tabs.open_document, editors, replaced, **quiet)
        back.click(tabs.go_back, editors, replaced, **quiet)
        schema.change(check, inputs[1:], problems, **last)
        threshold.change(tabs.judge, threshold, [answer, threshold_problem], preprocess=False, **last)
        extract.click(tabs.watcher(is_race=False), [*inputs, threshold, drafts], shown, **every)
        race.click(tabs.watcher(is_race=True), [*inputs, threshold, drafts], shown, **every)
        stop.click(tabs.stop, **quiet)
        page.unload(tabs.leave)
        # In the browser alone, so that none of these can cross a run's updates.
        gr.on([extract.click, race.click], None, inputs, js="(...given) => fieldwise.ran(given)")
        gr.on([control.change for control in inputs], None, inputs, js="(...given) => fieldwise.edited(given)")
        gr.on([text.change, schema.change], None, [text, schema], js="(...editors) => fieldwise.keep(editors)")
        gr.on([chosen.input, back.click], None, js="() => fieldwise.cleared()")
        gr.on([text.input, schema.input], None, None, chosen, js="() => null")  # so that it can be picked again
    return page
