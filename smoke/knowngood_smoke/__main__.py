"""``python -m knowngood_smoke``."""

import platform
import signal
import sys

from knowngood_smoke.output import log


def main() -> int:
    if platform.system() != "Linux":
        log("The smoke suite runs on Linux only. `knowngood check --image REF` runs it in a container.")
        return 3
    from knowngood_smoke import options, summary, supervisor, transfer

    runs, as_json = options.parse()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # As an exception, so that the ranks are killed on the way out.
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    reports = [supervisor.run_level(settings) for settings in runs]
    for report in reports:
        text = transfer.pack(report) if as_json else summary.summarize(report).encode(errors="replace")
        sys.stdout.buffer.write(text + b"\n")
    return 0 if all(map(supervisor.passed, reports)) else 1


if __name__ == "__main__":
    sys.exit(main())
