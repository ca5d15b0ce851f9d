import threading

import pytest

from knowngood.core import threads


def test_each_keeps_to_its_number_of_workers_and_misses_no_item():
    running, most, meeting = set(), [], threading.Barrier(3, timeout=30)

    def work(item):
        running.add(item)
        meeting.wait()
        most.append(len(running))
        meeting.wait()
        running.remove(item)
        return item * 2

    assert sorted(threads.each(work, range(9), 3)) == [item * 2 for item in range(9)]
    assert max(most) == 3


def test_an_error_does_not_wait_for_the_other_items():
    release = threading.Event()
    with pytest.raises(ZeroDivisionError):
        list(threads.each(lambda item: 1 / item and release.wait(), [1, 0], 2))
    release.set()


def test_an_interrupt_ends_a_pause_on_another_thread():
    sleeping = threads.start(threads.pause, 600)
    threads.STOPPED.set()
    assert isinstance(sleeping.exception(timeout=30), KeyboardInterrupt)
