"""Real CASA tasks. CASA is 1.8 GB, so this runs only when it is named: see docs/flavours.md."""

from published import cult_cargo, small_ms


def test_flags_set_by_one_task_are_counted_in_all_three_flavours():
    ms = small_ms()
    cabs = cult_cargo("casa/flag.yml")
    names = ("casa.flagdata", "casa.flagsummary", "casa5.flagsummary")
    flag, by_code, by_task = (cabs[name] for name in names)
    assert [cabs[name].flavour for name in names] == ["python", "python-code", "casa-task"]
    assert flag(ms=ms, antenna=0).success
    # One of 16 antennas is on 15 of 120 baselines.
    assert by_code(ms=ms).percentage == 0.125
    assert by_task(ms=ms).percentage == 12.5
    assert not by_task(ms=ms, field="nowhere").success
