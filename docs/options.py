"""The text of options.md, from the settings."""

import inspect
from itertools import groupby

from metarl.config.options import Option, options, spell
from metarl.methods.schema import Settings

HEAD = """# Options

Every setting of `metarl train`. Write it as `--batch.tasks 10`, as `tasks = 10` under `[batch]` in
a settings file, or as `batch={"tasks": 10}` in Python. [Presets](running.md#settings) replace many
of these defaults, and a run's `config.toml` holds what it used. `make docs` writes
this page.

`--method.NAME` is an option of [the method itself](extending.md): for a built-in one it is short
for its table below, such as `pearl.NAME`. `--encoder.NAME` is an argument of
[the encoder](networks.md).
"""


def page() -> str:
    lines = [HEAD]
    for section, entries in groupby(options(Settings).items(), lambda e: e[0].rpartition(".")[0]):
        if section:
            about = inspect.getdoc(Settings.model_fields[section].annotation)
            lines += [f"## `{section}`", "", f"{about}\n"]
        lines += ["| Option | Default | Takes | Meaning |", "|---|---|---|---|"]
        lines += [*(_row(name, option) for name, option in entries), ""]
    return "\n".join(lines)


def _row(name: str, option: Option) -> str:
    default = "" if option.default in (None, []) else spell(option.default)
    return f"| `{name}` | {default} | {option.allowed} | {option.help} |"
