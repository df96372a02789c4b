"""For each exercise of lessons 17 and 19: one more right answer, then wrong ones."""

from itertools import count

import numpy as np


def by_search(ids, header, end_id, *, end=1, lead=0, turns=slice(None)):
    labels = np.full(len(ids), -100)
    starts = [n + len(header) for n in range(len(ids)) if ids[n : n + len(header)] == header]
    for start in starts[turns]:
        span = slice(start - lead, ids.index(end_id, start) + end)
        labels[span] = ids[span]
    return labels


def newest_first(sizes, limit, *, step=2, system=True, skip=False):
    kept, room = [], limit - sizes[0] * system
    for last in range(len(sizes), 1, -step):
        turns = range(last - step, last)
        if (need := sum(sizes[n] for n in turns)) <= room:
            kept, room = [*turns, *kept], room - need
        elif not skip:
            break
    return [0, *kept]


def with_start(labels, start):
    return np.insert(labels[:, :-1], 0, start, axis=1)


def waste(groups, lengths):
    return sum(max(lengths[n] for n in group) - lengths[row] for group in groups for row in group)


ANSWERS = {
    "assistant_labels": [
        by_search,
        lambda i, h, e: by_search(i, h, e, end=0),
        lambda i, h, e: by_search(i, h, e, end=2),
        lambda i, h, e: by_search(i, h, e, lead=len(h)),
        lambda i, h, e: by_search(i, h, e, turns=slice(1)),
        lambda i, h, e: by_search(i, h, e, turns=slice(-1, None)),
        lambda i, h, e: by_search(i, h[1:], e),
    ],
    "latest_turns": [
        newest_first,
        lambda s, n: newest_first(s, n, step=1),
        lambda s, n: newest_first(s, n, system=False),
        lambda s, n: newest_first(s, n, skip=True),
        lambda s, n: newest_first(s, n - 1),
        lambda s, n: newest_first(s, n)[1:],
    ],
    "limit_for_pair": [
        lambda a, b: next(n for n in count() if a[:n] != b[:n]),
        lambda a, b: next(n for n in count() if a[:n] != b[:n]) - 1,
        lambda a, b: next(n + 1 for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y),
        lambda a, b: sum(x == y for x, y in zip(a, b, strict=False)) + 1,
        lambda a, b: max(len(a), len(b)),
    ],
    "shift_right": [
        lambda y, s, p: with_start(np.where(y < 0, p, y), s),
        lambda y, s, p: with_start(y, s),
        lambda y, s, p: with_start(np.where(y < 0, p, y), p),
        lambda y, s, p: with_start(y.clip(0), s),
        lambda y, s, p: np.insert(np.where(y < 0, p, y), 0, s, axis=1),
        lambda y, s, p: np.where(y < 0, p, with_start(y, s)),
    ],
    "ids_to_score": [
        lambda r, p, e: [t for n, t in enumerate(r) if e not in r[: n + 1] and t >= 0 and t != p],
        lambda r, p, e: [t for t in r if t not in (p, e, -100)],
        lambda r, p, e: [t for t in r[: r.index(e)] if t not in (p, -100)],
        lambda r, p, e: [t for t in r[: [*r, e].index(e)] if t != p],
        lambda r, p, e: [t for t in r[: [*r, e].index(e)] if t > 0],
    ],
    "two_sided_padding": [
        lambda g, s, t: waste(g, s) + waste(g, t),
        lambda g, s, t: waste(g, s),
        lambda g, s, t: waste(g, np.add(s, t)),
        lambda g, s, t: waste(g, s) + waste(g, t) + sum(s) + sum(t),
        lambda g, s, t: waste([range(len(s))], s) + waste([range(len(s))], t),
    ],
}
