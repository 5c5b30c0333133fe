from pathlib import Path


def test_the_examples_run(page, tiny_settings):
    made = page("docs/rendering.md").run(tiny_settings)
    assert made["path"] == Path("two.png").absolute()
    assert made["path"].stat().st_size > 0
    assert Path("runs/navigation/behaviour.png").stat().st_size > 0
