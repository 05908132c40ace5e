import pytest

from tests import no_skips

SKIPS = {
    "call": "def test(): pytest.skip('for want of it')",
    "mark": "@pytest.mark.skipif(True, reason='for want of it')\ndef test(): pass",
    "fixture": "@pytest.fixture\ndef it(): pytest.skip('for want of it')\ndef test(it): pass",
    "module": "pytest.importorskip('no_such_package', reason='for want of it')",
    "xfail": "@pytest.mark.xfail(run=False, reason='for want of it')\ndef test(): pass",
}


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs a passing test and this source in a second session, which has no other plug-in."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *options):
        pytester.makepyfile(test_a="def test(): pass", test_b=f"import pytest\n{source}")
        return pytester.runpytest_inprocess(*options, plugins=[no_skips])

    return run


@pytest.mark.parametrize("source", SKIPS.values(), ids=SKIPS)
def test_every_kind_of_skip_fails_the_run_with_its_reason(run, source):
    assert run(source).ret == pytest.ExitCode.OK
    refused = run(source, "--no-skips")
    assert refused.ret in (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERRUPTED)
    refused.stdout.fnmatch_lines(["*for want of it (--no-skips makes this a failure)"])


def test_a_run_without_skips_passes(run):
    run("def test(): pass", "--no-skips").assert_outcomes(passed=2)
