"""Sentences whose verb agrees with its subject, or does not. No word alone gives the label away."""

from random import Random

from synthetic.sampling import Splits, fill, glue_rows, options, pick, texts_for, with_share

LABELS = ["unacceptable", "acceptable"]
NOUNS = options("""baker|pilot|teacher|farmer|doctor|singer|lawyer|painter|sailor|student|driver|
writer|guard|dancer|judge|nurse|poet|clerk|cook|king|soldier|captain|actor|miner""")
VERBS = options("""walk|sing|wait|work|sleep|laugh|listen|travel|return|complain|speak|read|swim|
rest|arrive|smile|write|eat|win|shout""")
WORDS = {
    "noun": [noun + ending for noun in NOUNS for ending in ("", "s")],
    "which": options("||||old|young|tall|new|tired|famous"),
    "near": options("""near the <noun>|behind the <noun>|with the <noun>|that the <noun> met|
    who thanked the <noun>|beside the <which> <noun>"""),
    "how": options("""||often|slowly|at night|every day|in the garden|before breakfast|
    when the <noun> cannot|because the <noun> said so"""),
}


def sentence(random: Random, label: int) -> str:
    plural = random.random() < 0.5
    subject = pick(random, NOUNS) + "s" * plural
    verb = pick(random, VERBS) + "s" * (plural != bool(label))
    between = " <near>" * pick(random, [0, 0, 1, 1, 1, 2, 3, 5])
    text = fill(random, f"The <which> {subject}{between} {verb} <how>", WORDS)
    return " ".join(text.split()) + "."


def make(random: Random) -> Splits:
    seen: set[str] = set()

    def split(rows: int, share: float) -> list[dict]:
        labels = with_share(random, rows, share)
        sizes = (4, 5, 6, 8, 11, 17, 22, 36)
        texts = texts_for(random, labels, lambda y: sentence(random, y), sizes, seen)
        return glue_rows(texts, labels)

    return {"train": split(2400, 0.704), "validation": split(450, 0.691)}
