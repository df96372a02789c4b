"""Exercises on checking and splitting a file of chats: lesson 20."""

from typing import Any

from batchlab.course.exercises.checking import Exercise, Random, numbers

ROLES = ["system", "user", "assistant"]


def first_bad_turn(roles: list[str]) -> int:
    start = 1 if roles[0] == "system" else 0
    for position in range(start, len(roles)):
        if roles[position] != ["user", "assistant"][(position - start) % 2]:
            return position
    return -1


def _roles_case(random: Random, size: int) -> tuple[list[str]]:
    roles = ["system"] * random.randint(2) + (["user", "assistant"] * size)[: size + 1]
    for position in random.randint(len(roles), size=random.randint(3)):
        roles[position] = ROLES[random.randint(3)]
    return (roles,)


def _first_repeat(roles: list[str]) -> int:
    return next((n for n in range(1, len(roles)) if roles[n] == roles[n - 1]), -1)


def held_out_rows(groups: list[str], every: int) -> list[int]:
    distinct = list(dict.fromkeys(groups))
    held = set(distinct[every - 1 :: every])
    return [row for row, group in enumerate(groups) if group in held]


def _groups_case(random: Random, size: int) -> tuple[list[str], int]:
    groups = ["abcdefghij"[n] for n in random.randint(size + 2, size=2 * size + 2)]
    return groups, int(random.randint(2, 4))


def _judge_rows(got: Any, want: list[int], *_: Any) -> str | None:
    rows = [int(row) for row in got]
    return None if rows == want else f"it gave the rows {rows}, and should give {want}"


EXERCISES = [
    Exercise(
        first_bad_turn,
        "Skip the first role if it is the system's. From there on, count the turns: the even ones "
        "are the user's, and the odd ones the assistant's.",
        _roles_case,
        numbers("the position"),
        {"that finds only a role that comes twice in a row; say whose turn it is": _first_repeat},
    ),
    Exercise(
        held_out_rows,
        "dict.fromkeys(groups) keeps each group once, in order. Choose among those, and then "
        "collect every row of the chosen groups.",
        _groups_case,
        _judge_rows,
        {
            "that selects rows by their index, which splits a group": lambda groups, every: list(
                range(every - 1, len(groups), every)
            )
        },
    ),
]
