"""Messages to a railway's help desk: 11 things times 7 wishes, stored in runs of one label."""

from random import Random

from synthetic.sampling import Splits, fill, options, pick, texts_for

THINGS = {
    "ticket": options("ticket|train ticket|return ticket|fare"),
    "railcard": options("railcard|discount card|student card|senior card"),
    "seat": options("seat|seat reservation|window seat|reserved place"),
    "bicycle": options("bicycle space|bike booking|bike space|cycle permit"),
    "parking": options("parking space|parking permit|car park booking|parking"),
    "meal": options("meal|lunch order|dinner order|breakfast"),
    "sleeper": options("sleeper cabin|bed|night berth|cabin"),
    "locker": options("locker|luggage locker|bag storage|left luggage"),
    "pet": options("pet pass|dog pass|dog ticket|animal permit"),
    "voucher": options("voucher|gift voucher|gift card|coupon"),
    "season": options("season pass|monthly pass|annual pass|season ticket"),
}
WISHES = {
    "buy": options("""How do I buy a @?|I would like to get a @.|Where can I order a @?|
    Can I still book a @?|I need a new @.|Do you sell a @ online?"""),
    "cancel": options("""Please cancel my @.|I no longer need the @.|How do I cancel a @?|
    Can I give up my @?|I booked a @ by mistake.|I want to drop the @."""),
    "change": options("""Can I change my @?|My @ has the wrong date.|How do I move a @ to Friday?|
    I need a different @.|Please change the name on my @.|Can I swap my @?"""),
    "refund": options("""I want a refund for my @.|Can I get my money back for the @?|
    You charged me twice for a @.|When will the @ be refunded?|I paid for a @ I never used."""),
    "price": options("""How much is a @?|What does a @ cost?|Is there a fee for a @?|
    Has the price of a @ gone up?|Is a @ cheaper on Sundays?|What would I pay for a @?"""),
    "missing": options("""I can't find my @.|My @ has not arrived.|Where is my @?|
    The @ vanished from the app.|I lost the email with my @.|I am still waiting for the @."""),
    "rules": options("""What are the rules for a @?|Who is allowed a @?|How long is a @ valid?|
    Can a child have a @?|Are there limits on a @?|May a friend use my @?"""),
}
LABELS = [f"{thing}_{wish}" for thing in THINGS for wish in WISHES]
WORDS = {
    "hello": options("||||||Hello.|Hi,|Good morning.|Quick question:|Sorry,|Help!"),
    "thanks": options("|||||||Thanks.|Thank you.|Please help.|It is urgent.|Any advice?"),
    "day": options("Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday"),
    "who": options("my mother|my son|two friends|a colleague|my partner|the children"),
    "other": [name for names in THINGS.values() for name in names],
    "story": options("""I travel on <day>.|I am going with <who>.|The <other> is fine.|
    I rang on <day> and nobody answered.|I have already sorted out the <other>.|
    The staff at the station told me to write to you.|Your website keeps logging me out.|
    We leave early on <day> and come back a week later.|This is my first trip on your trains.|
    I asked about a <other> last month, and that went well.|I am writing for <who>."""),
}


def message(random: Random, label: int) -> str:
    thing, wish = LABELS[label].split("_")
    request = pick(random, WISHES[wish]).replace("@", pick(random, THINGS[thing]))
    parts = ["<story>"] * pick(random, [0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 4, 5, 8])
    parts.insert(int(random.random() * (len(parts) + 1)), request)
    text = fill(random, " ".join(["<hello>", *parts, "<thanks>"]), WORDS)
    return " ".join(text.split()).replace(" a a", " an a")


def make(random: Random) -> Splits:
    seen: set[str] = set()

    def split(counts: list[int]) -> list[dict]:
        labels = [label for label, count in enumerate(counts) for _ in range(count)]
        sizes = (4, 6, 9, 11, 14, 33, 50, 85)
        texts = texts_for(random, labels, lambda y: message(random, y), sizes, seen)
        return [{"text": text, "label": y} for text, y in zip(texts, labels, strict=True)]

    return {
        "train": split([40 + int(random.random() ** 0.7 * 80) for _ in LABELS]),
        "test": split([12] * len(LABELS)),
    }
