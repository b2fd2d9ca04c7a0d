"""Each kind of fault once, on the whole platform under edits and traffic."""

from hack.faults.injections import FAULTS
from hack.faults.run import draw, run


def test_no_fault_breaks_an_invariant(tmp_path):
    faults = draw(seed=0, count=len(FAULTS))
    assert set(faults) == set(FAULTS)
    verdicts = run(tmp_path, 0, faults)
    assert [verdict for verdict in verdicts if not verdict.holds] == []
