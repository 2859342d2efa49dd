"""Whether texts are in another language than English, by their letters and their commonest words."""

import re
from collections.abc import Sequence

MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_FOREIGN_SHARE = 0.2  # of the texts; an English embedder loses far more on these than the other does on the rest
_MOST_TEXTS, _MOST_CHARACTERS = 2000, 1000
_ENGLISH = """the and of to for with that this it are be have has not you your my i from at on what how can why when
where please would will is was do does in a an"""
# Languages in Latin letters: German, Spanish, French, Italian, Portuguese, Dutch, Nordic, Polish, Turkish, Indonesian.
_OTHERS = """der die das den dem ein eine einen und ist sind nicht ich mein meine mir mich wie es wird mit von zu auf im
bitte habe haben kann wurde wann warum wo wir sie kein keine noch nach bei aus oder auch heute meinen einem zum zur
el la los las un una de del que y en por para con mi como se al su le les des du et est je une pas pour dans mon
ce vous il di che non della sono ho mio um uma da os em meu minha eu het een van ik niet voor mijn op och og att det
jag jeg ikke inte er ja ei nie jest na jak czy bir ve bu ile yang dan saya tidak untuk ini"""
_ENGLISH_WORDS, _OTHER_WORDS = frozenset(_ENGLISH.split()), frozenset(_OTHERS.split())


def is_foreign(texts: Sequence[str]) -> bool:
    """Texts that show no language, such as codes and product names, count as English."""
    sample = texts[:: max(1, len(texts) // _MOST_TEXTS)]
    return sum(map(_is_foreign, sample)) > _FOREIGN_SHARE * len(sample)


def is_plainly_foreign(text: str) -> bool:
    """For a text by itself, where one name or borrowed word must not count."""
    return _is_foreign(text, least=2)


def _is_foreign(text: str, least: int = 1) -> bool:
    words = re.findall(r"[^\W\d_]+", text[:_MOST_CHARACTERS].lower())
    signs = [word for word in words if word in _OTHER_WORDS or not word.isascii()]
    # A script with no spaces has a word in every other character.
    weights = {word: max(1, sum(map(_is_unspaced, word)) // 2) for word in signs}
    against = max(sum(word in _ENGLISH_WORDS for word in words), len(words) / 10)
    return sum(weights.values()) >= least and sum(weights[word] for word in signs) > against


def _is_unspaced(character: str) -> bool:
    return "\u0e00" <= character <= "\u0eff" or "\u3040" <= character <= "\u9fff"
