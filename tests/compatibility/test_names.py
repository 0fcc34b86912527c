from pathlib import Path

from compatibility.names import public_names


def test_no_public_name_goes_and_each_new_one_is_recorded():
    recorded, present = (
        set((Path(__file__).parent / "names.txt").read_text().splitlines()),
        set(public_names()),
    )
    assert not recorded - present, (
        "programs that use these would break; a changed default needs its upgrade step in CHANGELOG.md"
    )
    assert not present - recorded, "these will be kept for good; if they are right, see names.py"
