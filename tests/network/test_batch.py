"""When a link gives up its slot."""

import asyncio

import pytest

from hedgerow.network import batch


@pytest.mark.parametrize(
    ("seconds", "is_kept"), [(0.03, True), (0.085, False)], ids=["280 Mbit/s", "100 Mbit/s"]
)
def test_only_a_link_that_keeps_falling_behind_gives_up_its_slot(monkeypatch, seconds, is_kept):
    async def transfer():
        loop, now = asyncio.get_running_loop(), [0.0]
        monkeypatch.setattr(loop, "time", lambda: now[0])

        async def frame():
            now[0] += seconds
            for _ in range(2):  # so that a timer that is due can run
                await asyncio.sleep(0)

        async with batch.Slot(asyncio.Semaphore(1)) as slot:
            for _ in range(20):
                await slot.pace(frame())
            return slot.hand_over()

    assert asyncio.run(transfer()) == is_kept
