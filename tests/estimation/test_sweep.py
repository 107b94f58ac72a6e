import pytest
from sweep import check


@pytest.mark.parametrize("seed", [*range(45), 67, 891, 2692])
def test_random_design_ends_in_a_maximum_or_a_clear_error(seed):
    assert check(seed) in (
        "interior",
        "boundary",
        "IdentificationError",
        "SeparationError",
        "DataError",
    )
