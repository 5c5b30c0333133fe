import sys

import pytest

from metarl.cli.main import main
from metarl_envs import metaworld as families


@pytest.mark.parametrize("tasks", ["ml10", "metarl_envs.metaworld:ML1DoorOpen"])
def test_without_the_package_the_message_says_how_to_get_it(tasks, monkeypatch, tmp_path, capsys):
    families._prototype.cache_clear()
    monkeypatch.setitem(sys.modules, "metaworld", None)
    assert main(["train", "maml-trpo", tasks, "--out", str(tmp_path / "run")]) == 2
    assert "make install-metaworld" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
