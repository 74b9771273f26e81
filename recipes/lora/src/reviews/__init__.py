"""Short made-up reviews, each liked or disliked. A negation turns the verdict, so single words do not give it away."""

import random

BASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NEGATED = 0.5  # the share of reviews with a negation

SUBJECTS = "plot acting music ending dialogue cast script pace".split()
GOOD = "great superb lovely brilliant charming wonderful excellent delightful enjoyable gripping splendid fun".split()
BAD = "awful dull terrible boring dreadful weak horrible tedious clumsy bland lousy poor".split()


def examples(tokenizer, count, held_out=False):
    """Those that are held out use adjectives which no training example has."""
    generator, found = random.Random(held_out), []
    for _ in range(count):
        is_good, is_negated = generator.random() < 0.5, generator.random() < NEGATED
        adjectives = GOOD if is_good else BAD
        adjective = generator.choice(adjectives[8:] if held_out else adjectives[:8])
        text = f"the {generator.choice(SUBJECTS)} was {'not ' * is_negated}{adjective}"
        found.append({**tokenizer(text), "label": int(is_good != is_negated)})
    return found
