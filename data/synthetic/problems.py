"""Word problems on a count that rises and falls, each worked out a line a step as in GSM8K."""

from random import Random

from synthetic.sampling import Splits, fill, invented_name, options, pick, texts_for

# For each sign: how the question tells of the step, and how the answer introduces its sum.
STEPS = {
    "+": (
        options("""<who> buys <n> more.|A <friend> brings <n> more <things>.|
        On <day> another <n> arrive.|Then <who> finds <n> in the <place>."""),
        options("""With the new ones there are|Adding the <n> gives|
        The <n> new <things> bring the number in the <place> to|After that <who> has"""),
    ),
    "-": (
        options("""<who> sells <n> of them.|A <friend> takes <n> away.|
        On <day> <n> get lost.|Then <who> gives <n> to a <friend>."""),
        options("""That leaves|Taking away the <n> leaves <who> with|
        Once those <n> are gone, the <place> still holds|What remains is"""),
    ),
    "*": (
        options("""By <day> there are <n> times as many.|
        <who> trades each for <n> new ones."""),
        options("""Multiplying by <n> gives|Each one has become <n>, so <who> now has"""),
    ),
    "/": (
        options("""<who> makes <n> equal piles and keeps one.|
        Only one in <n> is worth keeping."""),
        options("""One share of <n> is|<who> keeps one part in <n>, which comes to"""),
    ),
}
WORDS = {
    "friend": options("neighbour|cousin|teacher|customer|friend|visitor"),
    "day": options("Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday"),
    "aside": options("""The <place> is <small> metres long.|It has rained for <small> days.|
    <who> has been collecting them for <small> years, with help from a <friend>.|
    The market is <small> miles away, and opens only on <day>."""),
    "question": options("""How many <things> does <who> have now?|How many are there in the end?|
    If nothing else changes, how many <things> are in the <place>?"""),
    "small": [str(number) for number in range(2, 13)],
}
THINGS = options("marbles|stamps|candles|plums|buttons|postcards|seedlings|bricks|shells|jars")
PLACES = options("shed|shop|attic|van|cellar|workshop")
SIZES = (52, 76, 99, 127, 162, 226, 280, 390)


def draw_step(random: Random, count: int) -> tuple[str, int, int]:
    """A sign, an operand and the count after them, which is always a whole number above 0."""
    small, large = pick(random, [2, 3, 4, 5]), 2 + int(random.random() * 90)
    steps = [("+", large, count + large)]
    if large < count:
        steps.append(("-", large, count - large))
    if count < 200:
        steps.append(("*", small, count * small))
    if count % small == 0 and count > small:
        steps.append(("/", small, count // small))
    return pick(random, steps)


def problem(random: Random) -> str:
    """The question on the first line, and the answer on the rest."""
    count = 6 + int(random.random() * 140)
    story = {"who": invented_name(random), "things": pick(random, THINGS)}
    words = WORDS | {slot: [word] for slot, word in story.items()}
    words["place"] = [pick(random, PLACES)]
    told = [fill(random, f"<who> has {count} <things> in the <place>.", words)]
    worked = []
    for _ in range(pick(random, [1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9, 11])):
        sign, operand, result = draw_step(random, count)
        words["n"] = [str(operand)]
        event, reason = (fill(random, pick(random, part), words) for part in STEPS[sign])
        told.append(event)
        note = f"<<{count}{sign}{operand}={result}>>"
        worked.append(f"{reason} {count} {sign} {operand} = {note}{result} {story['things']}.")
        count = result
    asides = {pick(random, WORDS["aside"]) for _ in range(pick(random, [0, 0, 0, 1, 1, 2]))}
    told += [fill(random, template, words) for template in (*sorted(asides), "<question>")]
    return "\n".join([" ".join(told), *worked, f"#### {count}"])


def make(random: Random) -> Splits:
    seen: set[str] = set()

    def split(rows: int) -> list[dict]:
        texts = texts_for(random, [0] * rows, lambda _: problem(random), SIZES, seen)
        return [dict(zip(("question", "answer"), t.split("\n", 1), strict=True)) for t in texts]

    return {"train": split(800), "test": split(160)}
