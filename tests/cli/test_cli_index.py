"""ilk index, and searching what it saves."""

import subprocess
from pathlib import Path

import numpy as np
import pytest


def found(ilk, options="", column=2):
    lines = ilk(f"search items.ilk queries.csv {options}").stdout.splitlines()[1:]
    return [line.split("\t")[column] for line in lines]


def test_an_index_answers_as_its_items_do_by_its_own_metric(ilk):
    done = ilk("index items.csv queries.csv -o items.ilk --metric l2")
    assert done.stderr.startswith("indexed 4 x 2 float32 items for l2")
    assert (
        ilk("search items.ilk").stdout
        == ilk("search --metric l2 --items items.csv queries.csv").stdout
    )
    assert "is for l2, not ip" in ilk("search items.ilk --metric ip", status=1).stderr
    assert ilk("index info items.ilk").stdout == (
        "items: 4\ndimensions: 2\ntype: float32\nmetric: l2\nnames: no\nsparse: no\n"
    )


@pytest.mark.parametrize("file", ["ids.txt", "ids.npy"])
def test_own_ids_keep_all_64_bits(ilk, file):
    ids = [2**62 + 1, -5, 7]
    Path("ids.txt").write_text("".join(f"{id}\n" for id in ids))
    np.save("ids.npy", ids)
    ilk(f"index items.csv -o items.ilk --ids {file}")
    assert found(ilk) == ["7", str(2**62 + 1), "-5"]
    Path("seen").write_text("-5 7\n7 -5\n")
    lines = ilk("search items.ilk -k 1 --exclude seen").stdout.splitlines()[1:]
    assert [int(line.split("\t")[2]) for line in lines] == [ids[0], ids[0], 7]


def test_ids_and_names_outlive_changes(ilk):
    Path("words.txt").write_text("cat 1 0\ndog 0 2\nowl 3 4\n")
    ilk("index words.txt -o items.ilk")
    assert ilk("index add items.ilk -", input="9,9\n").stderr.startswith(
        "added 1 item with ids from 3"
    )
    assert found(ilk, column=4) == ["3", "owl", "cat", "dog"]
    ilk("index remove items.ilk --ids -", input="cat\n3\n")
    Path("dog").write_text("dog\n")
    ilk("index replace items.ilk - --ids dog", input="5,5\n")
    assert found(ilk) == ["1", "2"]
    assert found(ilk, "--exclude dog", column=4) == ["owl"]
    assert ilk("index verify items.ilk").stderr.startswith("verified 2 items")


def test_a_change_that_fails_leaves_the_index_as_it_was(ilk):
    ilk("index items.csv -o items.ilk")
    before = Path("items.ilk").read_bytes()
    done = ilk("index remove items.ilk --ids -", input="1\n9\n", status=1)
    assert done.stderr == "ilk: standard input:2: there is no item '9'\n"
    ilk("index add items.ilk -", input="1,5,3\n", status=1)
    assert Path("items.ilk").read_bytes() == before


def test_changes_at_the_same_time_are_all_kept(ilk, program):
    ilk("index items.csv -o items.ilk")
    adding = [
        subprocess.Popen([program, "index", "add", "items.ilk", "queries.csv"]) for _ in range(6)
    ]
    assert [process.wait(60) for process in adding] == [0] * 6
    assert len(found(ilk)) == 9


def test_damage_is_found(ilk):
    np.save("a.npy", np.random.default_rng(0).random((5000, 16), np.float32))
    ilk("index a.npy -o items.ilk")
    damaged = bytearray(Path("items.ilk").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    Path("items.ilk").write_bytes(damaged)
    assert "damaged" in ilk("index verify items.ilk", status=1).stderr
    Path("items.ilk").write_bytes(damaged[:-9])
    assert ilk("search items.ilk -o out.tsv", status=1).stderr.startswith("ilk: items.ilk: ")
    assert not Path("out.tsv").exists()


def test_an_index_is_no_file_of_vectors(ilk):
    ilk("index items.csv -o saved")
    assert "this is a saved index" in ilk("search items.csv saved", status=1).stderr
    Path("rows").write_text("5,7\n")
    assert "would overwrite the input" in ilk("index rows -o rows", status=1).stderr
