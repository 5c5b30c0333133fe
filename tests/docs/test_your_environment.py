import pytest

import metarl


@pytest.mark.exhaustive
def test_the_guide_runs_and_its_slider_learns_to_adapt(page, capsys):
    guide = page("docs/your-environment.md")
    namespace = guide.run({"eval.final": False})
    (report,) = (code for language, _, code in guide.blocks if language == "text")
    assert report in capsys.readouterr().out
    assert len(namespace["run"].metrics) == 2
    assert [line["iteration"] for line in metarl.load("runs/slider").metrics] == [*range(1, 16)]

    result = metarl.evaluate("runs/slider", steps=1)
    assert result.returns[1] > result.returns[0] + 1
    assert result.success[1] > result.success[0]

    page("docs/environments.md").run({"eval.final": False})
    assert metarl.load("runs/taxi").settings.eval.deterministic


def test_an_old_gym_environment_trains_through_shimmy(page, tiny_settings, capsys):
    pytest.importorskip("mujoco")
    page("docs/migrating.md").run(tiny_settings)
    assert "Found no problem." in capsys.readouterr().out
    assert len(metarl.load("runs/legacy").metrics) == 2
