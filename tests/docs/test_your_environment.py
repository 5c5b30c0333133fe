import metarl


def test_the_guide_runs_and_its_slider_learns_to_adapt(page):
    namespace = page("docs/your-environment.md").run({"eval.final": False})
    assert len(namespace["run"].metrics) == 2
    assert [line["iteration"] for line in metarl.load("runs/slider").metrics] == [*range(1, 16)]

    result = metarl.evaluate("runs/slider", steps=1)
    assert result.returns[1] > result.returns[0] + 1
    assert result.success[1] > result.success[0]
