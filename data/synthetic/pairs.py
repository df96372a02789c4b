"""Two reports of a piece of local news, which agree or differ in a fact."""

from random import Random

from synthetic.sampling import Splits, options, pick, shuffled, texts_for, with_share

LABELS = ["not_equivalent", "equivalent"]
# Each fact has two wordings, with a slash between them.
FACTS = [
    options("""the city council/the town hall|the water company/the water supplier|
    the port authority/the harbour office|the university/the college|
    the railway/the train operator|the hospital board/the hospital's management|
    the museum/the museum's board|the steel maker/the steel company"""),
    options("""will close/plans to shut|has bought/has purchased|will rebuild/is to reconstruct|
    has sold/has found a buyer for|will enlarge/intends to expand|has inspected/has examined"""),
    options("""its oldest building/its original premises|two warehouses/a pair of storage sites|
    the northern depot/its depot in the north|a research centre/a laboratory|
    the riverside offices/its offices by the river|a training school/a school for trainees"""),
]
DETAILS = [
    options("""before the winter/by the end of autumn|within two years/in the next 24 months|
    early next spring/soon after the winter|this week/in the current week"""),
    options("""at a cost of $ 4 million/for a sum of $ 4 million|for an unknown sum/at a price that
    was not disclosed|with help from a state loan/using money lent by the state"""),
    options("""after months of talks with the unions/following long talks with union leaders|
    despite protests from residents/although local people objected|
    because demand has fallen by 12 percent/owing to a 12 percent drop in demand"""),
    options(""", a move that affects 300 workers/, which touches some 300 jobs|
    , a step that surprised analysts/, which few analysts had expected|
    , the third such decision this year/, its third decision of the kind since January"""),
    options(""", according to a statement on Monday/, a statement said on Monday|
    , a spokeswoman told reporters/, reporters heard from a spokeswoman|
    , court papers show/, according to documents filed in court"""),
    options(""", and a public hearing is set for the first week of June/, with a public hearing to
    follow early in June|, but the plan still needs the approval of the regional government/,
    though the regional government has yet to approve it"""),
]


def report_pair(random: Random, label: int) -> str:
    chosen = sorted(shuffled(random, range(len(DETAILS)))[: int(random.random() * 7)])
    kinds = FACTS + [DETAILS[number] for number in chosen]
    first = [pick(random, kind) for kind in kinds]
    second = list(first)
    if label == 0:
        for place in shuffled(random, range(len(kinds)))[: pick(random, [1, 2, 3])]:
            second[place] = pick(random, [fact for fact in kinds[place] if fact != first[place]])

    def sentence(facts: list[str]) -> str:
        text = " ".join(pick(random, fact.split("/")).strip() for fact in facts)
        return f"{text[0].upper()}{text[1:]} ."

    one, other = sentence(first), sentence(second)
    return f"{one}\t{other}" if one != other else report_pair(random, label)


def make(random: Random) -> Splits:
    seen: set[str] = set()

    def split(rows: int, share: float) -> list[dict]:
        labels = with_share(random, rows, share)
        sizes = (16, 30, 41, 50, 59, 70, 78, 100)
        texts = texts_for(random, labels, lambda y: report_pair(random, y), sizes, seen)
        halves = [text.split("\t") for text in texts]
        return [
            {"sentence1": one, "sentence2": other, "label": labels[idx], "idx": idx}
            for idx, (one, other) in enumerate(halves)
        ]

    return {"train": split(1500, 0.674), "validation": split(250, 0.684)}
