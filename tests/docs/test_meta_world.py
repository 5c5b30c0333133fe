import pytest

import metarl

pytest.importorskip("metaworld")


def test_the_examples_run(page, tiny_settings):
    page("docs/meta-world.md").run(tiny_settings)
    assert "success/step_1" in metarl.load("runs/reach").metrics[-1]
