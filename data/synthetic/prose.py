"""Encyclopedia articles on invented towns, in WikiText's layout of titles and blank lines."""

from random import Random

from synthetic.sampling import Splits, fill, invented_name, options, pick

SECTIONS = {
    "History": options("""The first <building> was built in <year> by <people> from the <side> .|
    In <year> a <disaster> destroyed the <building> and <number> houses .|
    <town> grew quickly after <people> found <goods> in the <land> .|
    A <old> map of <year> shows <number> farms and a <building> .|
    For <number> years the town belonged to the lords of <other> , who taxed its <goods> .|
    After the <disaster> of <year> , many <people> left for <other> ."""),
    "Geography": options("""The town lies <number> miles <side> of <other> ,
    beside a <size> <water> .|
    To the <side> the <land> rise above the <water> .|<birds> nest along the <water> in <season> .|
    The <season> is usually <weather> , and the <season> is often <weather> .|
    Most of the <land> are covered with <trees> and <trees> ."""),
    "Economy": options("""Most people work in the trade in <goods> , which began in <year> .|
    A market for <goods> and <goods> is held every <day> near the <building> .|
    The railway to <other> opened in <year> and carried <goods> to the coast .|
    About <number> <people> still live near the <old> <building> .|
    Visitors come in <season> to walk in the <land> and to fish in the <water> ."""),
    "Culture": options("""Each <season> the <people> of <town> hold a festival of <art> .|
    The <old> <building> now houses a <size> museum of <art> .|
    A school of <art> was founded in <year> , and it has <number> students .|
    The town is known for its <art> , which <people> brought from <other> .|
    On the first <day> of <season> , children carry branches of <trees> to the <building> ."""),
}
WORDS = {
    "building": options(
        "church|mill|bridge|castle|school|harbour|tower|library|hall|tavern|prison"
    ),
    "people": options("farmers|miners|monks|sailors|merchants|soldiers|weavers|families|artists"),
    "side": options("north|south|east|west"),
    "disaster": options("fire|flood|storm|war|riot|siege"),
    "goods": options("salt|wool|iron|coal|timber|fish|wine|grain|copper|cheese|glass|stone"),
    "land": options("hills|fields|mountains|plains|valleys|cliffs|woods"),
    "old": options("famous|ruined|royal|medieval|painted|forgotten"),
    "size": options("small|large|narrow|quiet|modest|wide"),
    "water": options("river|lake|canal|bay|stream|marsh"),
    "birds": options("Geese|Ducks|Swans|Herons|Owls|Gulls"),
    "season": options("spring|summer|autumn|winter"),
    "weather": options("wet|dry|cold|mild|windy|warm"),
    "trees": options("oak|pine|birch|willow|ash|elm"),
    "day": options("Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday"),
    "art": options("music|dance|poetry|painting|pottery|theatre|cooking"),
    "year": [str(year) for year in range(1700, 1960)],
    "number": [str(number) for number in range(3, 90)],
}


def article(random: Random) -> list[str]:
    town = invented_name(random)
    words = WORDS | {"town": [town], "other": [invented_name(random) for _ in range(3)]}
    lines = ["", f" = {town} = \n"]
    for section, sentences in SECTIONS.items():
        lines += ["", f" = = {section} = = \n", ""]
        for _ in range(pick(random, [2, 3, 4])):
            paragraph = " ".join(
                pick(random, sentences) for _ in range(pick(random, [3, 5, 8, 12]))
            )
            lines.append(f" {fill(random, paragraph, words)} \n")
    return lines


def make(random: Random) -> Splits:
    return {"validation": [{"text": line} for _ in range(60) for line in article(random)]}
