import pytest

from collectors.compile.scheduler import CooperativeScheduler


def test_tasks_wait_for_each_other_even_when_nested_and_results_keep_their_order():
    turns, arrived = CooperativeScheduler(), []

    def meet(number):
        arrived.append(number)
        while len(arrived) < 6:
            turns.pause()
        return number

    assert turns.map(lambda tens: turns.map(meet, [tens, tens + 1]), [30, 10, 20]) == [
        [30, 31],
        [10, 11],
        [20, 21],
    ]
    assert not turns.shared


def test_a_failure_ends_the_other_tasks_and_is_the_one_raised():
    turns = CooperativeScheduler()

    def task(fails):
        if fails:
            raise KeyError("the cause")
        while True:
            turns.pause()

    with pytest.raises(KeyError, match="the cause"):
        turns.map(lambda group: turns.map(task, group), [[False], [False, True]])
    assert turns.map(abs, [-1]) == [1]
