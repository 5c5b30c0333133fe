"""The commands on the page about workers run."""

import pytest

import metarl


@pytest.mark.exhaustive
def test_the_examples_run(page, tiny_settings):
    page("docs/scaling.md").run(tiny_settings)
    assert metarl.load("runs/two").settings.workers == 0
