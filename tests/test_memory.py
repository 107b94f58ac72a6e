import math

import pytest

from limen._numerics import memory
from limen.errors import LimenError, LimitError


def test_the_message_gives_both_numbers_and_the_remedy(monkeypatch):
    monkeypatch.setenv("LIMEN_MEMORY_GB", "1.5")
    memory.require(1.4e9, "the field", "Use fewer sites.")
    with pytest.raises(LimitError, match=r"The field needs about 2\.5 GB.*1\.5 GB\. Use fewer"):
        memory.require(2.5e9, "the field", "Use fewer sites.")


def test_the_machine_sets_the_default(monkeypatch):
    monkeypatch.delenv("LIMEN_MEMORY_GB", raising=False)
    assert 1e8 < memory.allowance() < 1e15


@pytest.mark.parametrize("value", ["lots", "0", "-1", "nan"])
def test_a_bad_setting_is_named(monkeypatch, value):
    monkeypatch.setenv("LIMEN_MEMORY_GB", value)
    with pytest.raises(LimenError, match="LIMEN_MEMORY_GB"):
        memory.require(1, "anything", "")


def test_a_limit_on_an_enclosing_control_group_counts(tmp_path):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "memory.max").write_text("4000000\n")
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text("3:cpu:/other\n0::/job/step\n")
    assert memory._container_limit(tmp_path / "cgroup", tmp_path) == 4_000_000
    assert memory._container_limit(tmp_path / "absent", tmp_path) == math.inf
