"""Serving the report of one entry point, and profiling it again whenever the project changes."""

from __future__ import annotations

import asyncio
import secrets
import socket
import threading
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path

import uvicorn
import watchfiles
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from pyprof.analysis.base.answer import Json, plain
from pyprof.analysis.base.run import Run
from pyprof.analysis.questions.memory import memory
from pyprof.errors import PyprofError, UsageError
from pyprof.frames import is_library_path
from pyprof.live.measurement import log, measure
from pyprof.live.probing import TASKS, batch_model
from pyprof.report.html import render
from pyprof.report.report_data import report_data

LOOPBACK = "127.0.0.1"
_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}


@dataclass(frozen=True)
class State:
    """``version`` counts results. After a failure, ``data`` is still the last good one."""

    data: Json
    version: int = 0
    status: str = "profiling"
    error: dict[str, str] | None = None
    batch: Json | None = None


class Project:
    def __init__(self, entry: Path) -> None:
        self._entry = entry
        self._previous: Run | None = None
        self.stopping = threading.Event()
        self.state = State({"title": entry.name})

    def watch(self) -> None:
        """Watching starts before the first profile, so that no edit is missed."""
        folders = {Path.cwd(), self._entry.absolute().parent}
        changes = watchfiles.watch(
            *folders,
            watch_filter=_ProjectFiles(),
            stop_event=self.stopping,
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        finished = None
        for changed in changes:
            if finished is None or any(_is_edit(Path(file), finished) for _, file in changed):
                self._profile()
                finished = time.time()

    def _profile(self) -> None:
        self.state = replace(self.state, status="profiling")
        try:
            measured = measure(self._entry, ("time", *TASKS))
            run = measured.traces["time"]
            data = report_data(run, self._entry.name, Path.cwd(), self._previous)
            data["memory"] = memory(measured.traces["memory"]).as_json()
        except PyprofError as error:
            failure = {"message": error.message, "details": error.hint}
            self.state = replace(self.state, status="ready", error=failure)
            return
        self._previous = run
        self.state = State(data, self.state.version + 1, "probing")
        try:
            batch = batch_model(self._entry, measured).as_json(measured.facts["memory_capacity"])
        except PyprofError as error:
            batch = {"error": error.message}
        self.state = replace(self.state, status="ready", batch=plain(batch))
        log.info("profiled %s", self._entry)


class _ProjectFiles(watchfiles.DefaultFilter):
    def __call__(self, change: watchfiles.Change, path: str) -> bool:
        return super().__call__(change, path) and not is_library_path(path)


def _is_edit(path: Path, since: float) -> bool:
    """What the program itself writes while it is profiled must not set off another round."""
    if path.suffix == ".py":
        return True
    try:
        is_new = path.is_file() and path.stat().st_mtime > since
    except OSError:
        return False
    return is_new and path.suffix != ".log" and not path.name.startswith(".")


def application(project: Project, token: str, port: int) -> Starlette:
    """No route takes a file's name or anything else that is acted on."""
    hosts = {f"{name}:{port}" for name in (LOOPBACK, "localhost")}

    async def guard(
        request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        # The Host check stops a web page that has pointed its own name at this address.
        given = request.query_params.get("token", "").encode()
        if request.headers.get("host") not in hosts or not secrets.compare_digest(
            given, token.encode()
        ):
            return PlainTextResponse("Open the address that pyprof printed.", 403)
        response = await proceed(request)
        response.headers.update(_HEADERS)
        return response

    def progress(state: State) -> Json:
        return {name: getattr(state, name) for name in ("version", "status", "error", "batch")}

    def page(request: Request) -> Response:
        state = project.state
        return HTMLResponse(
            render({**state.data, "live": progress(state)}).encode(errors="replace")
        )

    def poll(request: Request) -> Response:
        return JSONResponse(progress(project.state))

    return Starlette(
        routes=[Route("/", page), Route("/state", poll)],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
    )


def serve(entry: Path, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise UsageError(
            f"Cannot listen on port {port}: {error.strerror}.", "Choose another."
        ) from error
    port, token, project = listener.getsockname()[1], secrets.token_urlsafe(24), Project(entry)
    config = uvicorn.Config(application(project, token, port), log_level="warning", ws="none")
    watcher = threading.Thread(target=project.watch, daemon=True)
    watcher.start()
    announce(f"http://{LOOPBACK}:{port}/?token={token}")
    try:
        asyncio.run(uvicorn.Server(config).serve([listener]))
    except KeyboardInterrupt:
        pass
    finally:
        project.stopping.set()
        watcher.join(5)
