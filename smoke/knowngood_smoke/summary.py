"""A level's report, for people."""

from knowngood_smoke.supervisor import Report, passed

_WORST_FIRST = ("failed", "victim", "skipped", "passed")


def summarize(report: Report) -> str:
    problem = report["problem"]
    verdict = "passed" if passed(report) else "failed"
    if problem:
        verdict = f"{problem['status']}: {problem['reason']}"
    devices = sorted({"{name} (compute capability {sm})".format(**each) for each in report["devices"]})
    lines = [f"{report['level']}{' on ' + ', '.join(devices) if devices else ''}: {verdict}"]
    for check in report["checks"]:
        worst = min(check["ranks"], key=lambda rank: _WORST_FIRST.index(rank["status"]))
        line = f"  {worst['status']:<8} {check['name']}{'' if check['core'] else ' (not core)'}"
        if worst["detail"]:
            where = f"rank {worst['rank']}: " if report["world_size"] > 1 else ""
            line += f": {where}{worst['detail'].splitlines()[0]}"
        lines.append(line)
    if report["static"]["unresolved"]:
        lines.append(f"  missing shared libraries: {', '.join(report['static']['unresolved'])}")
    return "\n".join(lines)
