"""The lists of words that the rules treat specially. Every other word gives a module."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


WH_WORDS = _words("what which who whom whose where when why how")
BE = _words("be is are was were am been being 's 're 'm")
AUXILIARIES = _words(
    "is are was were am do does did has have had can ca could will wo would shall should may "
    "might must"
)
NEGATIONS = _words("not n't nt never no neither")
NEGATIVE_PRONOUNS = {"nobody": "anybody", "nothing": "anything", "none": "any"}
# Parsers tag these as pronouns or as nouns. "Is anyone swimming" looks for a person.
INDEFINITE_PRONOUNS = _words(
    "anyone anybody anything someone somebody something everyone everybody everything"
)
INDEFINITE = INDEFINITE_PRONOUNS | _words("a an any some")

FUNCTION_TAGS = _words("DT PDT PRP PRP$ WP WP$ WDT WRB EX MD TO POS CC UH")
FUNCTION_WORDS = (
    WH_WORDS
    | BE
    | NEGATIONS
    | _words(
        "the an this that these those there it its he she they them his her their him you your me "
        "my we our itself himself herself themselves each any some all both either and or nor but "
        "if whether than whatever"
    )
)

# Words that change nothing about where to look.
FILLER = _words(
    "here please likely probably possibly maybe perhaps really very quite actually currently now "
    "exactly approximately roughly also so just else visible such ever yet then clearly"
)
# Nouns that give no module in "in the picture" or "does this image show", but do give one in "a
# picture on the wall".
PICTURES = _words("picture photo photograph image pic scene shot snapshot")
# One of these beside "picture" shows that it means a picture within the image.
OF_A_HUNG_PICTURE = _words(
    "a an any which what on above behind near beside next-to left-of right-of framed"
)
# As participles ("is shown"), these verbs only say that something is in the picture.
SHOWING = _words("show picture see depict display feature locate represent situate call portray")
# With the picture as their subject ("does the photo contain"), these verbs also only say that
# something is in the picture.
CONTAINING = _words("show depict contain have include feature display take portray capture")
# With "you" as their subject ("do you see"), these verbs only introduce the question.
FRAMING = _words("see think say believe suppose guess know tell call consider spot find")
SEEMING = _words("seem appear look")

# Nouns that name the kind of answer, and so become the query's outermost word: color(truck).
ATTRIBUTES = _words(
    "color type kind sort material brand shape size breed species pattern style flavor gender "
    "make model name texture shade age height sex"
)
# Nouns that name the kind of answer only if they belong to something: "the man's job", "the same
# length". "What time is it" and "what number is on the bus" look for the noun itself.
PROPERTIES = ATTRIBUTES | _words(
    "price cost value number amount quantity length width depth weight thickness diameter volume "
    "capacity speed temperature distance direction orientation position location pose posture "
    "hue tone finish design fabric variety genre theme title purpose function use job occupation "
    "profession role race ethnicity nationality religion language origin destination address "
    "condition state status mood emotion expression score rank time date year manufacturer "
    "hairstyle"
)
# Nouns without a plural form. "The number of sheep" is a count, though the noun looks singular.
NO_PLURAL = _words(
    "sheep fish deer cattle bison buffalo moose elk shrimp aircraft livestock fruit food luggage "
    "baggage furniture equipment silverware broccoli"
)
COLOURS = _words(
    "red orange yellow green blue purple pink brown black white gray grey silver gold beige tan"
)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
NUMBERS = {word: value for value, word in enumerate(_NUMBER_WORDS.split())}
SPELLINGS = {
    "colour": "color",
    "flavour": "flavor",
    "grey": "gray",
    "centre": "center",
    "specie": "species",
}

# Nouns that `--detail paper` replaces by what describes them: "a red shape" is `red`.
VAGUE_NOUNS = _words("thing object item shape one stuff something anything side")
# Nouns that `--detail paper` replaces by the noun after "of": "a slice of pizza" is `pizza`.
PARTS = PICTURES | _words(
    "type kind sort piece slice pair group bunch lot set part side bit couple number amount most "
    "many few several majority rest half pile stack row herd flock portion front top bottom "
    "description"
)
# Words that `--detail paper` replaces by the verb after them: "trying to catch" is `catch`.
INTRODUCING = _words("try want attempt begin start get have need able prepare")
# Words that `--detail paper` leaves out where it can.
WEAK_WORDS = _words(
    "different various other total own many much more most only still today usually typically "
    "normally generally commonly often mostly already always even"
)
# Verbs whose object comes after a preposition: "made of wood", "looking at the camera".
GOVERNED = {
    "make": _words("of from out-of with"),
    "use": _words("for as"),
    "look": _words("at for"),
    "point": _words("at to"),
    "wait": _words("for"),
    "listen": _words("to"),
    "belong": _words("to"),
    "dress": _words("for as in like"),
    "cover": _words("in with"),
    "fill": _words("with"),
    "come": _words("from"),
    "go": _words("to"),
    "associate": _words("with"),
    "relate": _words("to"),
    "attach": _words("to"),
    "connect": _words("to with"),
}
# Compounds that mean something else without their first word.
IDIOMS = frozenset(
    [
        ("hot", "dog"),
        ("teddy", "bear"),
        ("ice", "cream"),
        ("living", "room"),
        ("dining", "room"),
        ("parking", "lot"),
        ("stuffed", "animal"),
        ("home", "plate"),
        ("home", "run"),
        ("toilet", "paper"),
        ("remote", "control"),
        ("fire", "engine"),
    ]
)

# Prepositions that say nothing once their object has gone, as in "in the picture".
WEAK_PREPOSITIONS = _words(
    "in on at of to for with from by about as into onto like within during throughout per "
    "according-to"
)
# Prepositions of two words. For each second word, the words that can come before it.
PAIRED_PREPOSITIONS = {
    "to": _words("next close closest closer near nearest adjacent according due prior"),
    "of": _words("out inside outside off ahead because instead behind"),
    "from": _words("away across far apart aside"),
    "than": _words("other rather"),
    "with": _words("along"),
    "between": _words("in"),
}
PLACES = _words("front back top bottom middle center centre side edge corner end")
