"""The console's routes."""

import mimetypes
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from pydantic_core import to_json

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.console import comparison, results
from hedgerow.console.commands import SWEEP_DESIGN, Commands
from hedgerow.console.design import sweeps
from hedgerow.console.design.draft import Draft
from hedgerow.console.designer import Design, designed
from hedgerow.console.federation import StandingFederation
from hedgerow.console.guard import Guard, refusal
from hedgerow.console.history import history
from hedgerow.console.kits import kits_archive
from hedgerow.console.library import LIVE, Library, MissingError
from hedgerow.console.permissions import Permissions
from hedgerow.reports import exports, page
from hedgerow.scenario import read

STATIC = Path(__file__).with_name("static")
REPORT_CSS = Path(page.__file__).with_name("assets") / "report.css"
Names = Annotated[list[str], Query(alias="run")]


class RunRequest(BaseModel):
    """A request to stop or resume a run."""

    run: str
    rounds: int | None = None


class CommandTarget(BaseModel):
    """The node or the job that an operator's command is about."""

    node: str = ""
    job: int = 0


def create_app(
    token: str, permissions: Permissions, attached: Sequence[Path] = (), kit: Path | None = None
) -> FastAPI:
    """The console, for whoever holds `token`. With an operator's `kit`, it also commands that federation."""
    commands = Commands()
    library = Library(permissions.runs, attached, commands)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        commands.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.middleware("http")(Guard(token))
    for kind in (HedgerowError, RequestValidationError):
        app.exception_handler(kind)(_explain)
    app.get("/api/about")(lambda: {"operator": kit is not None})
    _design_routes(app, permissions)
    _run_routes(app, permissions, library, commands)
    _result_routes(app, library)
    if kit:
        _federation_routes(app, permissions, StandingFederation(kit))
    _file_routes(app)
    return app


def _file_routes(app: FastAPI) -> None:
    plotly = page.PLOTLY.read_bytes()  # sent whole: streaming it would wait on the thread that reads a run
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which no browser runs
    app.mount("/static", StaticFiles(directory=STATIC))
    app.get("/")(lambda: FileResponse(STATIC / "index.html"))
    app.get("/report.css")(lambda: FileResponse(REPORT_CSS))
    app.get("/plotly.js")(lambda: Response(plotly, 200, {"Cache-Control": "max-age=3600"}, "text/javascript"))


def _design_routes(app: FastAPI, permissions: Permissions) -> None:
    @app.post("/api/design")
    def design(given: Design) -> Response:
        return _json(designed(given, permissions))

    @app.post("/api/kits")
    def kits(given: Design) -> Response:
        archive = kits_archive(given.draft(permissions).with_data())
        return Response(archive, media_type="application/gzip")

    @app.post("/api/sweep/keys")
    def sweep_keys(given: Design) -> Response:
        return _json(sweeps.axis_choices(given.draft(permissions)))

    @app.post("/api/sweep/plan")
    def sweep_plan(given: Design) -> Response:
        table = sweeps.sweep_table(given.draft(permissions), given.axes or ())
        plan = sweeps.admitted(table, permissions, given.size)
        inapplicable = [cell.error for cell in plan.cells if cell.error]
        return _json({"cells": len(plan.cells), "runs": len(plan.runs()), "inapplicable": inapplicable})


def _run_routes(app: FastAPI, permissions: Permissions, library: Library, commands: Commands) -> None:
    @app.post("/api/start")
    def start(given: Design) -> Response:
        scenario = given.draft(permissions).with_data()
        name = library.new_name(scenario.title or scenario.defence.name)
        commands.run(scenario.table(), library.folder / name, given.runtime)
        return _json({"run": name})

    @app.post("/api/sweep/start")
    def start_sweep(given: Design) -> Response:
        table = sweeps.sweep_table(given.draft(permissions), given.axes or ())
        sweeps.admitted(table, permissions)
        name = library.new_name(table["title"] or "sweep")
        commands.sweep(table, library.folder / name)
        return _json({"run": name})

    @app.post("/api/stop")
    def stop(asked: RunRequest) -> Response:
        if not (command := library.find(asked.run).command):
            raise SettingError("this console did not start that run, so it cannot stop it")
        command.stop()
        return _json({})

    @app.post("/api/resume")
    def resume(asked: RunRequest) -> Response:
        if not (entry := library.find(asked.run)).is_local:
            raise SettingError(
                "that run may be a sweep's or a server's; the command that began it resumes it"
            )
        if entry.is_sweep:
            sweeps.admitted(table := read(entry.path / SWEEP_DESIGN), permissions)
            commands.sweep(table, entry.path)
            return _json({})
        if (run := entry.run()).summary["status"] in LIVE:
            raise SettingError("that run is going already")
        draft = Draft(run.scenario, permissions)
        scenario = (draft if asked.rounds is None else draft.ending_at(asked.rounds)).runnable()
        if scenario.rounds < len(run.rounds) + (run.summary["status"] == "finished"):
            raise SettingError(f"it has run {len(run.rounds):,} rounds; ask for more than that")
        commands.run(scenario.table(), entry.path, entry.runtime)
        return _json({})


def _result_routes(app: FastAPI, library: Library) -> None:
    @app.get("/api/history")
    def listed() -> Response:
        return _json({"folder": library.folder, "rows": history(library)})

    @app.get("/api/results")
    def one(run: str, seen: str = "") -> Response:
        return _json(results.results(library.find(run), seen))

    @app.get("/api/comparison")
    def several(names: Names, seen: str = "") -> Response:
        return _json(results.comparison([library.find(name).run() for name in names], seen))

    @app.get("/api/export")
    def export(names: Names, kind: Literal["csv", "rounds", "html"]) -> Response:
        """One run or sweep, or the comparison of several runs."""
        first, *others = entries = list(map(library.find, names))
        runs = comparison.labelled([entry.run() for entry in entries]) if others else None
        if kind == "html":
            body = page.render(
                comparison.compared(runs) if runs else page.report_of(first.results())
            ).encode()
        elif runs:
            body = comparison.rounds_csv(runs) if kind == "rounds" else comparison.results_csv(runs)
        else:
            body = exports.csv_of(first.results())
        return Response(body, media_type="application/octet-stream")


def _federation_routes(app: FastAPI, permissions: Permissions, federation: StandingFederation) -> None:
    operator = federation.operator
    commands: dict[str, Callable[[CommandTarget], Any]] = {
        "cancel": lambda given: operator.cancel(given.job),
        "fetch": lambda given: {"run": federation.fetch(given.job, permissions.runs)},
        "invite": lambda given: federation.invite(given.node),
        "lift": lambda given: operator.quarantine(given.node, lift=True),
        "quarantine": lambda given: operator.quarantine(given.node),
        "revoke": lambda given: federation.revoke(given.node),
        "unvouch": lambda given: operator.vouch(given.node, lift=True),
        "vouch": lambda given: operator.vouch(given.node),
    }
    app.get("/api/federation")(lambda: _json(federation.view()))
    app.get("/api/federation/next")(lambda: _json({"node": federation.next_name()}))
    app.get("/api/federation/size")(lambda: _json({"nodes": federation.size()[0]}))

    @app.get("/api/federation/job")
    def job(run: int, seen: str = "") -> Response:
        return _json(results.job(federation.job(run), seen))

    @app.post("/api/federation/submit")
    def submit(given: Design) -> Response:
        size, lost = federation.size()  # not the page's word for it, since each node's path must be allowed
        table = (draft := Draft.read(given.toml, permissions, size=size)).located()
        if given.axes is not None:
            sweeps.admitted(table := sweeps.sweep_table(draft, given.axes), permissions, size)
        if lost:  # last, so that the design's own faults can be mended while the server is away
            raise lost
        federation.submit(table)
        return _json({})

    @app.post("/api/federation/{command}")
    def give(command: str, target: CommandTarget) -> Response:
        if command not in commands:
            raise MissingError(f"there is no command {command!r:.40}")
        return _json(commands[command](target))


def _json(view: Any) -> Response:
    """FastAPI's own encoder walks a chart's numbers in Python."""
    return Response(to_json(view, inf_nan_mode="null"), media_type="application/json")


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return refusal(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    faults = error.faults if isinstance(error, SettingError) else ()
    return refusal(404 if isinstance(error, MissingError) else 400, error, faults)
