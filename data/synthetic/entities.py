"""Short posts with invented names. Many settings suit several kinds of name, so tagging is hard."""

import re
from random import Random

from synthetic.sampling import Splits, draw_size, fill, invented_name, options, pick

ENDINGS = {
    "corporation": options("||Bank|Airlines|Motors|Foods"),
    "creative-work": options("|Rising|at Dawn|Nights|and the Sea"),
    "group": options("|United|Brothers|Rovers|Choir"),
    "location": options("|||Park|Bay|Street"),
    "person": options("|@|@|@"),
    "product": options("|Pro|Mini|7|Max"),
}
LABELS = ["O", *(f"{edge}-{kind}" for kind in ENDINGS for edge in "BI")]
SETTINGS = {
    "corporation": options("just got a job at *|* raised prices again|on hold with * all morning"),
    "creative-work": options("watching * tonight|finally finished reading *|* has the best ending"),
    "group": options("* won again|got tickets to see *|* are playing on friday"),
    "location": options("just landed in *|it is raining in *|driving to * tomorrow|back home in *"),
    "person": options("happy birthday *|had lunch with *|* said it first|so proud of *"),
    "product": options("my * will not charge|bought the new *|dropped my * in the sink"),
}
ANY_KIND = options("thinking about *|have you heard of *|i miss *|* is everywhere|big news on *")
KINDS = [*ENDINGS, "person", "person", "location", "location"]
WORDS = {
    "when": options("today|tonight|this week|again|right now|on monday|all day|so far"),
    "thing": options("the bus|my sister|coffee|the exam|work|the weather|dinner|the game|sleep"),
    "chat": options("""cannot wait for <thing>|so tired of <thing> <when>|lol|who else is awake ?|
    thinking about <thing>|i miss <thing>|what a day !|not ready for <thing> <when>|haha yes|
    wish me luck|why is it so cold <when> ?|need <thing> <when>|ok ... fine|tell me why|:)|
    RT @~ :|@~|#~|#~ #~|@~ @~|that was the best|no plans <when>"""),
}


def mention(random: Random, names: list[str]) -> list[tuple[str, str]]:
    kind = pick(random, KINDS)
    name = f"{pick(random, names)} {pick(random, ENDINGS[kind])}".replace("@", pick(random, names))
    words = (name.lower() if random.random() < 0.2 else name).split()
    setting = pick(random, ANY_KIND if random.random() < 0.35 else SETTINGS[kind])
    before, after = ([(word, "O") for word in part.split()] for part in setting.split("*"))
    return before + [(w, f"{'I' if i else 'B'}-{kind}") for i, w in enumerate(words)] + after


def post(random: Random, names: list[str]) -> list[tuple[str, str]]:
    parts = [mention(random, names) for _ in range(pick(random, [0, 0, 1, 1, 1, 1, 2, 2]))]
    wanted = draw_size(random, (3, 6, 13, 19, 25, 33, 38, 46))
    while sum(map(len, parts)) < wanted:
        chat = re.sub("~", lambda _: invented_name(random).lower(), fill(random, "<chat>", WORDS))
        parts.insert(int(random.random() * (len(parts) + 1)), [(w, "O") for w in chat.split()])
    return [pair for part in parts for pair in part]


def make(random: Random) -> Splits:
    names = list(dict.fromkeys(invented_name(random) for _ in range(1200)))
    seen: set[tuple[str, ...]] = set()

    def split(count: int, pool: list[str]) -> list[dict]:
        rows: list[dict] = []
        while len(rows) < count:
            words, tags = zip(*post(random, pool), strict=True)
            if words not in seen:
                seen.add(words)
                numbers = [LABELS.index(tag) for tag in tags]
                rows.append({"id": str(len(rows)), "tokens": words, "ner_tags": numbers})
        return rows

    return {"train": split(1500, names[:600]), "validation": split(400, names[600:])}
