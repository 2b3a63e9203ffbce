"""Questions through the built-in parser and the rules."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqa_prep.core.errors import BadRecord, UsageError
from vqa_prep.core.query import parse_layout, parse_query, to_layout
from vqa_prep.layouts.lay_out import count_modules, identify, lay_out, modules_json
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.words import MAX_WORDS

PUBLISHED = {
    "what color is the truck": "color(truck)",
    "what color is the cat": "color(cat)",
    "what color is his tie": "color(tie)",
    "where is the truck": "where(truck)",
    "where is the dog": "where(dog)",
    "what is standing in the field": "what(stand)",
    "what is flying": "what(fly)",
    "what are flying": "what(fly)",
    "what type of cakes were they": "type(cake)",
    "what type of cake is it": "type(cake)",
    "is there a circle next to a square": "is(circle, next-to(square))",
    "is there a red shape above a circle": "is(red, above(circle))",
}

CONSTRUCTIONS = {
    # Attributes
    "What is the colour of the canoe?": "color(canoe)",
    "What is the kite's color?": "color(kite)",
    "What color shirt is the juggler wearing?": "color(shirt)",
    "What material are the drums made of?": "material(drum)",
    "What is the harp made out of?": "material(harp)",
    "Which brand of laptop is on the desk?": "brand(laptop)",
    "What make and model is the van?": "make-and-model(van)",
    # Counting and existence
    "How many bears are there?": "count(bear)",
    "How many slices of melon are on the tray?": "count(slice, of(melon), on(tray))",
    "How many wheels does the pram have?": "count(wheel, pram)",
    "What is the number of doors?": "count(door)",
    "Are there any beds in this picture?": "is(bed)",
    "Is there a picture on the piano?": "is(picture, on(piano))",
    "Is there more than one goat?": "is(more-than-one, goat)",
    "Can you see a beach?": "is(beach)",
    # Yes/no
    "Is this a clock?": "is(clock)",
    "Is the bus full of passengers?": "is(bus, full)",
    "Does the woman have an umbrella?": "is(woman, have(umbrella))",
    "Could this bird swim?": "is(bird, swim)",
    "Was the cake eaten by the dog?": "is(cake, eat(by(dog)))",
    "Has the lawn been mowed?": "is(lawn, mow)",
    "Is the chair made of wood?": "is(chair, make(of(wood)))",
    "Is the boy trying to catch a ball?": "is(boy, catch(ball))",
    "The dog is brown, isn't it?": "is(dog, brown)",
    # Other wh-words
    "Who is holding the bat?": "who(hold(bat))",
    "Whose bag is this?": "whose(bag)",
    "Why is the road wet?": "why(road, wet)",
    "When was the bridge built?": "when(bridge, build)",
    "Which horse is taller?": "which(horse, taller)",
    "In which room is the piano?": "which(room, piano)",
    "How old is the goat?": "how(old, goat)",
    "What is stuffed with toothbrushes wrapped in plastic?": "what(stuff)",
    "The woman is holding what?": "what(woman, hold)",
    # Choices
    "Is the door open or closed?": "which(door, or(open, closed))",
    "Is this a big pool or a small pool?": "which(or(big, small))",
    "Is the door open or not?": "is(door, open)",
    "Are there any cats or dogs?": "is(or(cat, dog))",
    # Prepositions and compounds
    "What is in front of the tent?": "what(in-front-of(tent))",
    "Is the cup to the left of the fork?": "is(cup, left-of(fork))",
    "What is on the hot dog?": "what(on(and(hot, dog)))",
    "What color is the t-shirt?": "color(t-shirt)",
    "What is in this can?": "what(in(can))",
    # Negation
    "Isn't the cat on the bed?": "not(is(cat, on(bed)))",
    "Does the man have no shoes?": "not(is(man, have(shoe)))",
    "How many sailors are not wearing caps?": "count(sailor, not(wear(cap)))",
    "What color is the car that is not moving?": "color(car, not(move))",
    "Is there nothing on the table?": "not(is(on(table)))",
    "Is anyone not smiling?": "is(anyone, not(smile))",
    "Is there a cat and no dog?": "and(is(cat), not(is(dog)))",
    # Several things, and one thing that is several
    "Is there a dog and a person?": "and(is(dog), is(person))",
    "Is there not a dog and a cat?": "not(and(is(dog), is(cat)))",
    "Is there a red car and a blue bus?": "and(is(red, car), is(blue, bus))",
    "Is there a fork and knife on the plate?": "and(is(fork, on(plate)), is(knife, on(plate)))",
    "Does the picture contain a fork, a cup and a spoon?": "and(is(fork), is(cup), is(spoon))",
    "Are a dog and a cat visible?": "and(is(dog), is(cat))",
    "Is the dog black and white?": "is(dog, and(black, white))",
    "Is there a black and white dog?": "is(and(black, white), dog)",
    "Is this a bed and breakfast?": "is(and(bed, breakfast))",
    # Placeholders, and brackets that make no query
    "<image1> How many cubes are there?": "count(cube)",
    "How many cubes are in <image 2>?": "count(cube)",
    "What color is the cat? <|image_1|>": "color(cat)",
    "(Is there a dog)": "is(dog)",
    # Fragments, requests and statements
    "Color of the cats eyes?": "color(eye)",
    "Any zebras?": "is(zebra)",
    "Can you tell me what color this sock is? Thank you.": "color(sock)",
    "Please tell me the name of this cereal.": "name(cereal)",
    "The sky is cloudy. Is the man holding an umbrella?": "is(man, hold(umbrella))",
    "If it starts to rain, where will the cows go?": "where(cow, go)",
    "The man is holding a racket, what color is it?": "color(racket)",
    "This is my new sweater. What color is it?": "color(sweater)",
}

FULL = {
    "What color is the truck to the left of the red bus?": (
        "color(and(truck, left-of(and(red, bus))))"
    ),
    "What is standing in the field?": "what(stand, in(field))",
    "Is the old man's dog not wearing a red collar?": (
        "not(is(and(dog, of(and(old, man))), wear(and(red, collar))))"
    ),
    "What color is the bat that the boy is holding?": "color(and(bat, hold(boy)))",
    "How many fire buckets are in this photo?": "count(and(fire, bucket))",
}


def query(question, **options):
    return lay_out([question], LayoutSettings(**options))[0].query


@pytest.mark.parametrize(("question", "wanted"), (PUBLISHED | CONSTRUCTIONS).items())
def test_paper_detail(question, wanted):
    assert query(question) == wanted


@pytest.mark.parametrize(("question", "wanted"), FULL.items())
def test_full_detail(question, wanted):
    assert query(question, detail="full") == wanted


def test_templated_questions_of_one_meaning_share_a_query():
    wanted = {"what color is the shape?": "color(shape)"}
    for form in ("is in the image", "is present", "does the image contain"):
        wanted[f"what shape {form}?"] = "what(shape)"
    colors = ["red", "green", "blue", "black", "gray", "teal", "brown", "yellow"]
    things = {name: name for name in ("circle", "rectangle", "triangle")}
    for name in things:
        wanted[f"what color is the {name}?"] = f"color({name})"
        wanted[f"what is the color of the {name}?"] = f"color({name})"
    wanted |= {f"what is the {name} shape?": f"what({name})" for name in colors}
    for text, name in (things | {f"{name} shape": name for name in colors}).items():
        for form, denial in (
            ("is there a {}?", "is there not a {}?"),
            ("is there a {} in the image?", "is there not a {} in the image?"),
            ("does the image contain a {}?", "does the image not contain a {}?"),
            ("is a {} present?", "is no {} present?"),
        ):
            wanted |= {form.format(text): f"is({name})", denial.format(text): f"not(is({name}))"}
    results = lay_out(list(wanted), LayoutSettings())
    assert dict(zip(wanted, (result.query for result in results), strict=True)) == wanted


@pytest.mark.parametrize("question", ["What is this?", "Who is in the picture?", "???", ""])
def test_no_content_word_is_marked(question):
    (result,) = lay_out([question], LayoutSettings())
    assert not result.has_content
    assert result.layout.endswith("(attend[thing])")


@given(st.sampled_from([*CONSTRUCTIONS, *FULL]), st.randoms(use_true_random=False))
def test_case_spaces_apostrophes_and_question_marks_change_nothing(question, random):
    spellings = {" ": [" ", "   ", "\t", "\xa0"], "'": ["'", "’"]}
    retyped = "".join(
        random.choice(spellings.get(c, [c.upper(), c.lower()])) for c in question.rstrip("?")
    )
    retyped += random.choice(["", " ", " ?", "??"])
    assert query(retyped, detail="full") == query(question, detail="full")


@given(st.text(max_size=30) | st.text("adins't -,.?()%=ßİ1", max_size=30))
def test_any_text_gives_a_layout_that_reads_back(text):
    (result,) = lay_out([f"is {text}"], LayoutSettings(detail="full"))
    assert parse_layout(result.layout) == to_layout(parse_query(result.query))


def test_a_question_past_the_limit_is_refused_alone():
    longest = "Is there a dog" + " on a mat" * ((MAX_WORDS - 4) // 3)
    fits, too_long = lay_out([longest, longest + " here"], LayoutSettings(detail="full"))
    assert fits.query.count("mat") == 32
    assert too_long.refused == "it has 101 words and marks, and the parser's limit is 100"


@pytest.mark.parametrize("detail", ["paper", "full"])
def test_a_query_is_taken_as_written(detail):
    assert query("IS(dog) AND NOT(IS(person))", detail=detail) == "and(is(dog), not(is(person)))"
    assert query("(is red (above circle))", detail=detail) == "is(red, above(circle))"
    assert query("<image> color(the-end)", detail=detail) == "color(the-end)"
    assert query("Are there both dogs and cats?", detail=detail) == "and(is(dog), is(cat))"
    broken, dated = lay_out(["IS(dog) AND NOT(IS(cat)", "date > 2014-11-5"], LayoutSettings())
    assert "but found the end" in broken.refused
    assert "vqa-prep search" in dated.refused


def test_shapes_grammar():
    assert query("is a red shape blue", parser="shapes") == "is(red, blue)"
    chain = "is a square right of above a red shape"
    assert query(chain, parser="shapes") == "is(square, right-of(above(red)))"
    with pytest.raises(BadRecord, match="not a SHAPES question"):
        query("is a dog blue", parser="shapes")


def test_every_shapes_question_gives_its_gold_query(shared):
    questions, gold = [], []
    for path in (shared / "shapes").glob("*.query"):
        questions += path.with_suffix(".query_str.txt").read_text().splitlines()
        gold += path.read_text().replace("_", "-").splitlines()
    wanted = dict(zip(questions, gold, strict=True))
    results = lay_out(list(wanted), LayoutSettings("shapes"))
    assert len(results) == 244
    assert [parse_query(r.query).s_expression() for r in results] == list(wanted.values())


def test_module_counts_leave_out_answer_logic():
    layouts = ["logic[not](measure[is](attend[cat]))", *["classify[color](attend[cat])"] * 2]
    counts = modules_json(count_modules(layouts))
    assert list(counts.items()) == [("attend[cat]", 3), ("classify[color]", 2), ("measure[is]", 1)]


def test_settings_decide_the_identity():
    options = [{}, {"detail": "full"}, {"roots": "classify"}, {"parser": "shapes"}]
    assert len({str(identify(LayoutSettings(**each))) for each in options}) == 4
    with pytest.raises(UsageError, match="spacy:MODEL"):
        LayoutSettings(parser="spacy")
