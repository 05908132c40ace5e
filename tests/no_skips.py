"""A pytest plug-in whose option `--no-skips` makes every skipped test a failure.

CI uses it, because a skip there means that something which it should have installed is missing.
"""

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail every test that is skipped")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


def fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        if hasattr(report, "wasxfail"):
            # Pytest reports an expected failure as skipped, and never counts one with this mark.
            reason = f"Expected to fail: {report.wasxfail}"
            del report.wasxfail
        else:
            _file, _line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"{reason} (--no-skips makes this a failure)"
    return report
