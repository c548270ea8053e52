import hashlib

import numpy as np
import pytest

from hedgerow.network.compression.quantiser import code_size, decode, encode

RANDOM = np.random.default_rng(0)
DATA = {
    "normal": RANDOM.standard_normal(40_000),
    "heavy tails": RANDOM.standard_t(2.5, 40_001),
    "constant": np.full(39_999, 3.0),
    "tiny": RANDOM.standard_normal(40_000) * 1e-15,
}


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize(("bits", "error"), [(1, 0.364), (2, 0.119), (4, 0.0116), (8, 0.0001)])
def test_any_data_is_rounded_as_well_as_even_levels_round_a_normal(kind, bits, error):
    values = DATA[kind].astype(np.float32)
    code = encode(values, bits)
    assert len(code) == code_size(len(values), bits) < len(values) * (bits + 0.13) / 8
    missed = decode(code, len(values)).astype(float) - values
    assert np.sum(missed**2) < 1.15 * error * np.sum(values.astype(float) ** 2)


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_an_unbiased_code_goes_as_far_along_the_values_as_they_do(kind, bits):
    values = DATA[kind].astype(np.float32)
    decoded = decode(encode(values, bits, unbiased=True), len(values))
    assert decoded @ DATA[kind] / (DATA[kind] @ DATA[kind]) == pytest.approx(1, abs=0.004)


@pytest.mark.parametrize("unbiased", [False, True])
def test_a_block_of_zeros_stays_zero_beside_large_values(unbiased):
    values = np.repeat(np.float32([1e6, 0, -1e-6]), 256)
    large, zero, small = decode(encode(values, 2, unbiased=unbiased), len(values)).reshape(3, -1)
    assert not zero.any() and abs(small).max() < 1e-5 < abs(large).max()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_what_cannot_be_rounded_has_no_code(value):
    assert encode(np.float32([1, value, -1]), 2) is None


def test_every_machine_decodes_a_code_to_the_same_bits():
    """A server and its nodes each decode the model's steps, and must not drift apart."""
    digest = hashlib.sha256()
    for bits in (1, 2, 4, 8):
        levels = hashlib.shake_128(b"levels").digest(256 * bits // 8 * 3)
        digest.update(decode(bytes([bits]) + b"the seed" + b"\x80\x3f\x23\x3a\x00\x00" + levels, 700).data)
    assert digest.hexdigest()[:16] == "9ac037d5d486bfdb"


@pytest.mark.parametrize("code", [b"", b"\x02", b"\x03" + bytes(106), b"\x02" + bytes(75)])
def test_a_code_of_the_wrong_form_is_refused(code):
    with pytest.raises(ValueError, match="no code"):
        decode(code, 256)
