"""For each exercise of lesson 20: one more right answer, then wrong ones."""

from itertools import cycle


def against_expected(roles, *, system=True, last=False, offset=0):
    opening = roles[:1] if system and roles[0] == "system" else []
    expected = [
        *opening,
        *(role for role, _ in zip(cycle(["user", "assistant"]), roles, strict=False)),
    ]
    bad = [n + offset for n, role in enumerate(roles) if role != expected[n]]
    return bad[-last] if bad else -1


def by_count(groups, every, *, first=1, order=list):
    counts = {}
    for group in order(groups):
        counts.setdefault(group, len(counts) + first)
    return [row for row, group in enumerate(groups) if counts[group] % every == 0]


ANSWERS = {
    "first_bad_turn": [
        against_expected,
        lambda roles: against_expected(roles, system=False),
        lambda roles: against_expected(roles, last=True),
        lambda roles: against_expected(roles, offset=1),
        lambda roles: next((n for n in range(1, len(roles)) if roles[n] == roles[n - 1]), -1),
    ],
    "held_out_rows": [
        by_count,
        lambda groups, every: by_count(groups, every, first=0),
        lambda groups, every: by_count(groups, every, order=sorted),
        lambda groups, every: list(range(every - 1, len(groups), every)),
        lambda groups, every: sorted({groups.index(groups[n]) for n in by_count(groups, every)}),
    ],
}
