"""What a standing server still tells its operator after a restart."""

import pytest

from hedgerow.federation.operator import Operator
from hedgerow.federation.status import notes_on
from tests.federation.support import serving

FAILED = {
    "round": 3,
    "weights": {},
    "rejected": ["node-0"],
    "reasons": {"node-0": {"kind": "error", "detail": "it raised KeyError"}},
}


@pytest.mark.parametrize(
    ("damage", "notes"),
    [(None, ["last error, in round 3 of job 7: it raised KeyError"]), ('{"nodes": {"node-0": 1}}', [])],
)
def test_a_nodes_last_error_outlasts_the_server(kits, damage, notes):
    with serving(kits) as server, server.status.working_on(7):
        server.status.observe(FAILED)
    if damage:
        (kits.folder.parent / "queue" / "last-errors.json").write_text(damage)
    with serving(kits):
        assert notes_on(Operator.load(kits.folder).status()["nodes"][0]) == notes
