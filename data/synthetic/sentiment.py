"""Remarks on films. Negation, contrast and wording met only in validation make them hard."""

from random import Random

from synthetic.sampling import Splits, fill, glue_rows, options, pick, texts_for, with_share

LABELS = ["negative", "positive"]
ADJECTIVES = (
    options("""dull|clumsy|tedious|shallow|lifeless|messy|bland|awful|tired|hollow|flat|silly|weak|
    ugly|lazy|boring|stale|crude|forced|empty|cheap|pointless|painful|sluggish|dreary|confused|
    wooden|smug|bloated|grating|muddled|limp|trite|shrill|leaden|tepid|sloppy|thin|cloying|inert"""),
    options("""warm|clever|moving|sharp|lively|elegant|funny|superb|fresh|rich|tender|gripping|
    strong|beautiful|bold|charming|witty|graceful|honest|vivid|joyful|brilliant|gentle|thrilling|
    lovely|assured|deft|nimble|luminous|taut|humane|buoyant|wry|lucid|spry|rousing|supple|crisp|
    stirring|sly"""),
)
VERDICTS = (
    options("""goes nowhere|wastes a fine cast|falls apart|tries your patience|runs out of ideas|
    never comes alive|drags badly|misses every chance|is best forgotten|outstays its welcome|
    had me checking my watch|promises more than it gives|could have been wonderful|
    would make a good nap"""),
    options("""earns its tears|stays with you|works wonders|rewards your patience|is full of ideas|
    never loses its grip|flies by|gets everything right|deserves a crowd|ends too soon|
    had me forgetting my watch|gives more than it promises|could hardly be bettered|
    would cure a bad week"""),
)
WORDS = {
    "part": options("""film|script|ending|acting|story|music|direction|dialogue|cast|opening|plot|
    comedy|romance|photography|sequel|editing|second half|lead performance|final scene|drama"""),
    "very": options("|||very|rather|quite|so|truly|oddly|often|mostly|simply"),
    "aside": options("""from start to finish|for most of its two hours|by the last reel|
    on a second viewing|for a first feature|in its quieter moments|like the novel before it|
    once the family reaches the coast|as the brothers argue over the farm|whatever the poster says|
    when the detective finally arrives|by the standards of a summer release|even on a small screen|
    in a story about two sisters and a failing hotel|long before the wedding begins"""),
}


def remark(random: Random, label: int, known: float) -> str:
    """`known` is the share of each word list in use, so that validation can meet new words."""

    def word(lists: tuple[list[str], ...], side: int) -> str:
        return pick(random, lists[side][: round(len(lists[side]) * known)])

    def clause(side: int) -> str:
        form = random.random()
        if form < 0.25:
            core = word(VERDICTS, side)
        elif form < 0.37:
            core = f"is {pick(random, ['not', 'never', 'far from'])} {word(ADJECTIVES, 1 - side)}"
        elif form < 0.7:
            core = f"is <very> {word(ADJECTIVES, side)} and {word(ADJECTIVES, side)}"
        else:
            core = f"is <very> {word(ADJECTIVES, side)}"
        return f"the <part> {core}" + " <aside>" * pick(random, [0, 0, 0, 1, 1])

    forms = [
        f"<very> {word(ADJECTIVES, label)} <part>",
        f"<very> {word(ADJECTIVES, label)}",
        f"<very> {word(ADJECTIVES, label)} , {word(ADJECTIVES, label)} <part>",
        clause(label),
        clause(label),
        f"{clause(label)} , and {clause(label)} .",
        f"{clause(1 - label)} , but {clause(label)} .",
        f"{clause(label)} , although {clause(1 - label)} .",
        f"{clause(1 - label)} , but {clause(label)} and {clause(label)} <aside> .",
    ]
    return " ".join(fill(random, pick(random, forms), WORDS).split())


def make(random: Random) -> Splits:
    seen: set[str] = set()

    def split(rows: int, share: float, known: float, sizes: tuple[int, ...]) -> list[dict]:
        labels = with_share(random, rows, share)
        texts = texts_for(random, labels, lambda y: remark(random, y, known), sizes, seen)
        return glue_rows(texts, labels)

    return {
        "train": split(4800, 0.558, 0.7, (1, 2, 4, 8, 16, 31, 43, 58)),
        "validation": split(600, 0.509, 1.0, (3, 7, 13, 20, 28, 38, 46, 54)),
    }
