"""What the designer's page is sent for each version of its TOML."""

from typing import Any, Literal

import tomli_w
from pydantic import BaseModel, PositiveInt

from hedgerow.common.errors import SettingError
from hedgerow.console.design.draft import Draft
from hedgerow.console.design.drawing import drawing
from hedgerow.console.design.edits import Edit, edited
from hedgerow.console.design.form import form
from hedgerow.console.design.sweeps import TypedAxis
from hedgerow.console.design.text import rewritten
from hedgerow.console.kits import needs
from hedgerow.console.library import slug
from hedgerow.console.permissions import Permissions


class Design(BaseModel):
    """A request about a scenario that is being designed. `shelf` and `size` are as a `Draft`'s."""

    toml: str
    shelf: str = ""
    size: PositiveInt | None = None
    edits: list[Edit] = []
    axes: list[TypedAxis] | None = None
    runtime: Literal["local", "processes"] = "local"

    def draft(self, permissions: Permissions) -> Draft:
        return Draft.read(self.toml, permissions, self.shelf, self.size)


def designed(given: Design, permissions: Permissions) -> dict[str, Any]:
    """The text after its edits, with its form, drawing and faults. Text that is not TOML has only a fault."""
    view: dict[str, Any] = {"stem": "scenario", "refused": []}
    view |= given.model_dump(include={"toml", "shelf", "size"})
    try:
        draft = given.draft(permissions)
    except SettingError as error:
        refused = ["Mend the TOML first."] if given.edits else []
        return view | {"faults": [fault._asdict() for fault in error.faults], "refused": refused}
    for edit in given.edits:
        try:
            draft = edited(draft, edit)
        except SettingError as error:
            view["refused"].append(str(error))
    if given.edits:
        view |= {"toml": rewritten(given.toml, draft.table), "shelf": tomli_w.dumps(draft.shelf)}
    title = str(draft.table.get("title", ""))
    return view | {
        "title": title,
        "stem": slug(title) or "scenario",
        "faults": [fault._asdict() for fault in draft.faults],
        "form": form(draft),
        "drawing": drawing(draft),
        "needs": draft.scenario and needs(draft.scenario),
    }
