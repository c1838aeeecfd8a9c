"""Errors name the rank at fault, even when the first thing to go wrong points elsewhere.

Pauses steer the ranks into each state. If they miss it, the same rank is still to be named.
"""

import itertools
import os
import signal
import subprocess
import time
from unittest import mock

import pytest
import torch.distributed as dist

import seqweave
from processes import run_ranks
from seqweave._gloo import GlooMessenger
from support import check, qkv
from test_faults import message_of, process_ids, working_group
from test_router import own_routers

ONE_PAIR = ("cpu", "shm", [0, 0])
TWO_PAIRS = ("cpu", "shm", [0, 0, 1, 1])


def message_of_growing(group):
    def attend():
        while True:
            group.attention(*qkv(512))

    return message_of(attend)


def conduct(*steps):
    """Runs a shell command every half second, from a process that none of them stops."""
    subprocess.Popen(["sh", "-c", "; ".join(f"sleep 0.5; {step}" for step in steps)])


def die_before_a_peer_opens_the_workspace():
    group, _ = working_group(ONE_PAIR)
    survivor, victim = process_ids()
    if group.rank == 0:
        # They take turns at the exchanges before the opening, and the victim has the last turn.
        conduct(
            f"kill -STOP {victim}",
            "true",
            f"kill -STOP {survivor}; kill -CONT {victim}",
            f"kill -KILL {victim}",
            f"kill -CONT {survivor}",
        )
        time.sleep(1)
    return message_of_growing(group)


def die_before_a_router_opens_the_workspace():
    group, _ = working_group(ONE_PAIR)
    group.release_memory()
    _, victim = process_ids()
    if group.rank == 0:
        (router,) = own_routers()
        os.kill(router, signal.SIGSTOP)
        conduct(f"kill -KILL {victim}", f"kill -CONT {router}")
    return message_of_growing(group)


@pytest.mark.parametrize(
    ("scenario", "router"),
    [
        (die_before_a_peer_opens_the_workspace, "0"),
        (die_before_a_router_opens_the_workspace, "always"),
    ],
)
def test_a_rank_killed_while_the_workspace_grows_is_named(scenario, router):
    message, _ = run_ranks(2, scenario, lost=[1], environment={"SEQWEAVE_ROUTER": router})
    assert "rank 1 died" in message


def lose_the_rank_that_relays(fate, delays, timeout):
    """Rank 0 no longer passes on to its node what rank 2 says, even if it has made the call."""
    group, _ = working_group(TWO_PAIRS, timeout)
    if group.rank == 0:
        conduct(f"kill -{fate} {os.getpid()}")
    time.sleep(delays[group.rank])
    return message_of_growing(group)


@pytest.mark.parametrize("ranks", [3, 4])
def test_a_killed_rank_is_named_by_one_that_waits_for_another_node(ranks):
    """Without rank 3, no word at all comes from the other node."""
    messages = run_ranks(ranks, lose_the_rank_that_relays, "KILL", (0, 1, 1, 1), 60, lost=[0])
    assert all("rank 0 died" in message for message in messages[1:]), messages


def raise_and_tell(group, folder):
    message = message_of_growing(group)
    (folder / "raised").touch()
    return message


def stay_until_raised(folder):
    while not (folder / "raised").exists():
        time.sleep(0.05)


def die_while_a_neighbour_waits_for_the_network(folder):
    group, _ = working_group(TWO_PAIRS)
    if group.rank == 1:
        return raise_and_tell(group, folder)

    def start(*_):
        if group.rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        stay_until_raised(folder)
        raise seqweave.GroupError("too late")

    with mock.patch.object(GlooMessenger, "start", start):
        return message_of_growing(group)


def test_a_killed_rank_is_named_by_one_that_waits_for_the_network(tmp_path):
    message = run_ranks(4, die_while_a_neighbour_waits_for_the_network, tmp_path, lost=[0])[1]
    assert "rank 0 died" in message


def die_after_the_last_call():
    """Rank 0 has gone while rank 1 still passes rows on to rank 2."""
    group, _ = working_group(TWO_PAIRS)
    whole, wait = qkv(96, 6), GlooMessenger.wait
    own = [x.chunk(4, 1)[group.rank] for x in whole]
    polls = itertools.count(1)

    def wait_long(self, seconds):
        """Admits the end of each exchange ten polls late."""
        time.sleep(seconds)
        return wait(self, seconds) and next(polls) % 10 == 0

    with mock.patch.object(GlooMessenger, "wait", wait_long if group.rank == 1 else wait):
        out = group.attention(*own, strategy="ring")
    if group.rank == 0:
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
    check(out, own[0], *whole[1:])
    return True


def test_a_neighbour_that_dies_after_its_call_does_not_fail_a_wait_for_the_network():
    assert run_ranks(4, die_after_the_last_call, lost=[0]) == [None, True, True, True]


def leave_while_another_rank_is_late(nodes, fate, folder):
    """Rank 1 stays away until rank 0 has raised, as if it too waited for rank 2 elsewhere."""
    group, _ = working_group(("cpu", "shm", nodes))
    if group.rank == 0:
        return raise_and_tell(group, folder)
    if group.rank == 2:
        if fate == "died":
            os.kill(os.getpid(), signal.SIGKILL)
        group.close()
    return stay_until_raised(folder)


@pytest.mark.parametrize("nodes", [[0, 0, 0], [0, 1, 2]], ids=["near", "far"])
@pytest.mark.parametrize("fate", ["died", "closed"])
def test_a_late_rank_does_not_hide_one_that_has_left(nodes, fate, tmp_path):
    arguments = nodes, fate, tmp_path
    message = run_ranks(3, leave_while_another_rank_is_late, *arguments, lost=[2])[0]
    assert f"rank 2 {fate}" in message


@pytest.mark.parametrize("delays", [(0, 1, 2, 2), (1, 2, 0, 0)], ids=["near", "far"])
def test_a_stopped_rank_is_named_on_its_node_whichever_node_times_out_first(delays):
    message = run_ranks(4, lose_the_rank_that_relays, "STOP", delays, 3, lost=[0])[1]
    assert message.count("the process of rank 0 is stopped") == 1, message


def fail_to_receive(error):
    group, _ = working_group(("cpu", "shm", [0, 1]))
    with mock.patch.object(dist.ProcessGroupGloo, "recv", side_effect=error):
        return message_of(lambda: group.attention(*qkv(512), strategy="ulysses"))


@pytest.mark.parametrize(
    ("error", "words"), [(RuntimeError("no route"), "no route"), (MemoryError(), "MemoryError")]
)
def test_a_network_that_fails_while_every_rank_lives_is_named(error, words):
    for message in run_ranks(2, fail_to_receive, error):
        assert f"over gloo: {words}" in message
