"""Short texts that a rule labels: ratings and emoji, which an uncased BERT reads badly or not at all."""

import random

EMOJI = {
    "positive": [
        *"😀😃😄😁😊🙂😍🥰😘🤩🥳😋😎🤗😻☺❤💕💖💗💙💚💜💛🧡♥👍👌👏🙌💯🎉🔥✨🏆",
        ":)",
        ":-)",
        ":D",
        "<3",
        "=)",
    ],
    "negative": [
        *"😞😔😟😕🙁☹😣😖😫😩😢😭😤😠😡🤬🤢🤮😒🙄😬😓😥😨👿💔👎💩🖕🚮🤦❌",
        ":(",
        ":-(",
        ":'(",
        ">:(",
        "=(",
    ],
    "neutral": [*"😐😶🤔🤷👀📦📅📍📷📱💻🚗🚌🏠🕒☕🍴📖🎬➡👉🔔🛒"],
}
CARRIERS = (
    *("well", "today", "this", "@user", "so", "that was", "the food", "my order", "this app", "the hotel"),
    *("just got it", "the ending", "this place", "mood", "update:", "the service", "me right now", "omg"),
)
RATINGS = (
    *(
        "I give it {}",
        "Rating: {}",
        "{} from me",
        "{}, and that is my verdict",
        "My score is {}",
        "Overall {}",
    ),
    *("It gets {}", "{} for this one", "Giving this {}", "{} overall", "I'd rate the place {}", "It's {}"),
    *("{} all round", "That makes {}", "{} in my book", "So, {}", "{} it is", "Has to be {}"),
)
NUMBERS = ("zero", "one", "two", "three", "four", "five")
SIDE_OF_STARS = ("negative", "negative", "negative", "neutral", "positive", "positive")


def with_emoji(neutral_texts: list[str], rng: random.Random) -> tuple[str, str]:
    """A text that takes no side, with emoji that do."""
    (label,) = rng.choices(list(EMOJI), weights=(3, 3, 1))
    signs = rng.choices(EMOJI[label], k=rng.randint(1, 4))
    if rng.random() < 0.6:
        signs = [signs[0]] * len(signs)
    signs = [sign + "\ufe0f" if sign in "☺❤♥☹➡" and rng.random() < 0.7 else sign for sign in signs]
    parts = [
        rng.choice(rng.choice([CARRIERS, CARRIERS, neutral_texts])),
        rng.choice(["", "", " "]).join(signs),
    ]
    if rng.random() < 0.3:
        parts.reverse()
    return " ".join(parts), label


def with_rating(rng: random.Random) -> tuple[str, str]:
    """Of five stars, three are neutral. Of ten points, five and six are."""
    stars = rng.choice([0, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 5])
    points = rng.choice([max(0, 2 * stars - 1), 2 * stars])
    number, noun = rng.choice([str(stars), NUMBERS[stars]]), "star" if stars == 1 else "stars"
    ratings = [f"{number} {noun}"] * 4 + [f"{number} out of five", f"{stars} out of 5 stars", f"{stars}/5"]
    ratings += [f"{points}/10", f"{points}/10", f"{points} out of 10", "★" * stars + "☆" * (5 - stars)]
    if stars:
        ratings.append("⭐" * stars)
    text = rng.choice(RATINGS).format(rng.choice(ratings)) + rng.choice(["", ".", ".", "!"])
    return text[0].upper() + text[1:], SIDE_OF_STARS[stars]
