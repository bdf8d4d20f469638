import pytest

import public_api

RECORDED = public_api.SNAPSHOT.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("def available(device='cuda')", "def available(device='cuda', *, quickly=False)", None),
        ("def available(device='cuda')", "def available(device='cpu')", "ortkit.available: Parameter default"),
        ("def require(device='cuda'): ...\n", "", "ortkit.require: Public object was removed"),
        ("    findings: ...\n", "", "findings: Public object was removed"),
        ("class InputError(OrtkitError, ValueError)", "class InputError(OrtkitError)", "Base class was removed"),
        ("__allow_cpu=", "__permit_cpu=", "commands.run: Parameter was removed (__allow_cpu)"),
        ("no_driver = 'no-driver'\n", "", "findings.no_driver: Public object was removed"),
    ],
)
def test_the_check_tells_a_break_from_an_addition(old, new, breaks):
    assert old in RECORDED
    found = public_api.breakages(RECORDED, RECORDED.replace(old, new))
    assert breaks in "\n".join(found) if breaks else found == []
