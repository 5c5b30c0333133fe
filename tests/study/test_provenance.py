"""A run keeps the user's code, and says when it has changed."""

import hashlib
import subprocess
from pathlib import Path

import pytest

import metarl
from metarl.run.user_files import meaning
from metarl.tools.grouping import group


def edit(old="BONUS = 0.0", new="BONUS = 1.0", file="pays.py"):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


def files(run, stage=-1):
    return {Path(p).name: x for p, x in run.provenance["stages"][stage]["files"].items()}


def sizes(**options):
    return {g.label: len(g.records) for g in group(["runs"], **options)}


def test_it_keeps_what_it_names_what_that_imports_and_the_commit(pays, train):
    Path("mine.py").write_text("from pays import Pays\ndef make(): return Pays()")
    Path("method.py").write_text("from metarl.extend import MamlVpg\nclass Mine(MamlVpg): pass")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Start"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    run = train("mine.py:make", None, "method.py:Mine")
    assert files(run).keys() == {"mine.py", "pays.py", "method.py"}
    for name, entry in files(run).items():
        assert (run.path / entry["copy"]).read_bytes() == Path(name).read_bytes()
        assert entry["sha256"] == hashlib.sha256(Path(name).read_bytes()).hexdigest()
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert run.provenance["stages"][0]["git"] == {"commit": commit, "dirty": False}
    edit("\n\n\n", "\n\n")
    assert train(pays).provenance["stages"][0]["git"]["dirty"]
    stages = metarl.resume(run, len(run.metrics) + 1, progress=False).provenance["stages"]
    assert [stage["git"]["dirty"] for stage in stages] == [False, True]


def test_runs_from_before_and_after_a_fix_are_not_averaged(pays, train, restart, caplog):
    train(pays), train(pays, seed=1)
    edit('"""Each step', '# A comment.\n    """Every step')
    restart()
    train(pays, seed=2)
    assert sizes() == {"maml-vpg": 3}
    assert "changed" not in caplog.text
    edit()
    restart()
    train(pays, seed=3), train(pays)
    assert sizes() == {"maml-vpg, code=1": 3, "maml-vpg, code=2": 2}
    assert "pays.py has changed since 3 runs were trained" in caplog.text
    assert "trained with different code" in caplog.text
    assert sizes(ignore_code=True) == {"maml-vpg": 4}


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("command", ["resume", "evaluate", "sweep"])
def test_going_on_with_changed_code_is_said(command, pays, small, restart, caplog):
    shared = small | {"algorithm": "maml-vpg", "tasks": pays}

    def sweep():
        return metarl.sweep({"settings": shared}, out="runs", jobs=0, progress=False)

    (run,) = sweep().runs.values()
    calls = {"resume": lambda: metarl.resume(run, 2), "evaluate": lambda: metarl.evaluate(run)}
    call = calls.get(command, sweep)
    call()
    assert "changed" not in caplog.text
    edit()
    restart()
    call()
    assert "pays.py has changed since" in caplog.text
    if command == "resume":
        assert [stage["iteration"] for stage in run.provenance["stages"]] == [0, 2]
        assert "BONUS = 0.0" in (run.path / files(run, 0)["pays.py"]["copy"]).read_text()


def test_a_file_that_was_edited_but_not_imported_again_is_its_own_version(
    pays, train, restart, caplog
):
    train(pays)
    edit()
    train(pays, seed=1)
    assert "the earlier code still runs" in caplog.text
    restart()
    train(pays, seed=2)
    assert len(sizes()) == 3


def test_only_what_importing_runs_counts_as_code():
    code = b"X = 1\nif __name__ == '__main__':\n    train(seed=0)\n"
    alike = [code.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + code, code.replace(b"=0", b"=1")]
    assert {meaning(x) for x in alike} == {meaning(code)}
    assert meaning(code.replace(b"1", b"2")) != meaning(code)
