"""The routes."""

from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from fieldwise.serve.docs_page import docs_page
from fieldwise.serve.errors import CHAT_PATH, DECISIONS_PATH, RESPONSES_PATH, NoSuchRoute, Refusal
from fieldwise.serve.extract import Extraction, ExtractRequest
from fieldwise.serve.gate import OPEN_PATHS, Gate
from fieldwise.serve.openai.chat import chat_completion
from fieldwise.serve.openai.chat_request import ChatRequest
from fieldwise.serve.openai.decisions import DecisionsRequest, decisions
from fieldwise.serve.openai.responses import create_response
from fieldwise.serve.openai.responses_request import ResponsesRequest
from fieldwise.serve.reference import describe_bodies
from fieldwise.serve.service import Service
from fieldwise.serve.system_one import SystemOneRequest, system_one
from fieldwise.serve.work import WorkQueue, refusal_response

_BODIES: dict[str, type[BaseModel]] = {
    "/v1/extract": ExtractRequest,
    "/v1/systemone": SystemOneRequest,
    DECISIONS_PATH: DecisionsRequest,
    CHAT_PATH: ChatRequest,
    RESPONSES_PATH: ResponsesRequest,
}


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="fieldwise",
        version=version("fieldwise"),
        description="Text in, a valid typed object out, with a probability for every field.",
        docs_url=None,  # FastAPI's own pages load their scripts from a public host
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        # Its log records carry errors' messages, which may quote a text.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    queue, extraction = WorkQueue(service), Extraction(service)

    @app.post("/v1/extract")
    async def extract() -> Response:
        """Fills a schema, or a task named at start-up, from one text or many."""
        return queue.respond(ExtractRequest, extraction)

    @app.post("/v1/systemone")
    async def systemone() -> Response:
        """Answers noul, choice and score questions about a state, for TypeSafe's clients."""
        return queue.respond(SystemOneRequest, partial(system_one, service))

    @app.post(DECISIONS_PATH)
    async def decide() -> Response:
        """Answers predicate, choice and score questions about an input, for OpenAI's clients."""
        return queue.respond(DecisionsRequest, partial(decisions, service))

    @app.post(CHAT_PATH)
    async def chat_completions() -> Response:
        """Structured output, tool calls and streaming, for OpenAI's clients."""
        return queue.respond(ChatRequest, partial(chat_completion, service))

    @app.post(RESPONSES_PATH)
    async def responses() -> Response:
        """The same in the layout of OpenAI's Responses API. Nothing is stored."""
        return queue.respond(ResponsesRequest, partial(create_response, service))

    @app.get("/v1/tasks")
    async def tasks() -> Response:
        """The tasks that the server was started with, and each one's JSON Schema."""
        listed = [{"name": name, "schema": own.task.plan.schema.document} for name, own in service.tasks.items()]
        return JSONResponse({"tasks": listed})

    @app.get("/v1/models")
    async def models() -> Response:
        """The model, as both TypeSafe's and OpenAI's clients read it, and the names of the tasks."""
        return JSONResponse(_model_list(service))

    @app.get("/v1/models/{id:path}")
    async def model(id: str) -> Response:
        """The model, by the name that the list gives it."""
        if not service.answers_to(id):
            raise Refusal(404, "model_not_found", f"there is no model {id[:100]!r} here; use {service.model_name}")
        return JSONResponse(_model_list(service)["data"][0])

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz")
    async def healthz() -> Response:
        """200 for as long as the process serves."""
        return JSONResponse({"status": "ok"})

    @app.head("/readyz", include_in_schema=False)
    @app.get("/readyz", responses={503: {"description": "Still warming up."}})
    async def readyz() -> Response:
        """200 once the model and the tasks are warm, and 503 until then."""
        return JSONResponse({"status": "ready"}) if service.ready else JSONResponse({"status": "warming"}, 503)

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:  # not async, so that FastAPI gives it a thread
        """Latency, queue, cache hits, review rate and drift, for Prometheus."""
        service.measure_drift()
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(docs_page(document))

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"]
        if error.status_code == 404:
            return refusal_response(NoSuchRoute(path), path)
        message = f"{error.detail.lower()}; send a {'POST' if path in _BODIES else 'GET'}"
        return refusal_response(Refusal(error.status_code, "method_not_allowed", message, error.headers), path)

    document = app.openapi()
    describe_bodies(document, _BODIES, has_key=service.api_key is not None)
    app.openapi = lambda: document  # type: ignore[method-assign]
    app.add_middleware(Gate, service=service, paths={*document["paths"], *OPEN_PATHS})
    return app


def _model_list(service: Service) -> dict[str, Any]:
    """The dates are the day that the server started, since a checkpoint does not carry one."""
    name, day = service.model_name, datetime.fromtimestamp(service.started, UTC).date().isoformat()
    meanings = {name: f"Served by fieldwise on the {service.engine.info.runtime} runtime."}
    meanings.setdefault("jev-latest", f"Another name for {name}.")
    return {
        "models": [{"name": key, "description": text, "release_date": day} for key, text in meanings.items()],
        "object": "list",
        "data": [{"id": name, "object": "model", "created": service.started, "owned_by": "fieldwise"}],
        "x_tasks": list(service.tasks),
    }
