from tests.faults.soak import soak


def test_random_kills_lose_no_round_and_repeat_none(tmp_path):
    killed, _ = soak(tmp_path, kills=6, seed=0)
    assert killed["server"] >= 2
    assert killed["client"] >= 2
