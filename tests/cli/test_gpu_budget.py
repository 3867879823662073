"""How many GPUs steps may share when no setting says."""

import pytest

from shinobi.resources import detect_budget


@pytest.mark.parametrize(
    ("devices", "visible", "gpus"),
    [
        ("nvidia0 nvidia1 nvidiactl nvidia-uvm", None, 2),
        ("nvidia0 nvidia1 nvidiactl", "1", 1),
        ("nvidia0", "", None),
        ("null", None, None),
    ],
)
def test_the_variable_counts_and_else_the_devices(tmp_path, monkeypatch, devices, visible, gpus):
    (tmp_path / "dev").mkdir()
    for name in devices.split():
        (tmp_path / "dev" / name).touch()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert detect_budget(tmp_path)[0].gpus == gpus
