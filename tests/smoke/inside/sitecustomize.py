"""Breaks the environment under the suite's feet. BREAK names the table of faults to use.

Each fault is in force only while its check runs, so that one launch can try many of them.
"""

import os


def _under(fault, body):
    def run_under_fault(run):
        with fault(run):
            body(run)

    return run_under_fault


def _apply(faults, everywhere=False):
    from knowngood_smoke import catalogue, levels

    def changed(check):
        if check.name not in faults:
            return check
        check = check._replace(body=_under(faults[check.name], check.body))
        return check._replace(levels=levels.ALL, needs=(), cpu_needs=(), when=None) if everywhere else check

    catalogue.CHECKS = tuple(map(changed, catalogue.CHECKS))


for _table in os.environ.get("BREAK", "").split():
    _apply(__import__(_table).FAULTS, everywhere=_table.endswith("stand_ins"))
