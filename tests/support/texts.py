"""Texts that tokenizers find awkward."""

import random

WRITTEN = [
    *("", " ", "  ", " " * 7, " " * 41, "\t", "\n", "\n\n", "\n\n\n", "\r\n", "\r", "\t\n", " \n ", "\n" * 35),
    *("Hello world", " Hello, World!", "  Hello", "Hello  ", "a\n b\n  c\n   d", "one \n\n two \r\n\r\n three"),
    *("I'm sure it's what they've said; we'll see, she'd go, you're, don't", "I'M SURE IT'S, WE'LL", "'s", "''s 'era"),
    *("it’s “quoted” — and… «so» ‹on›", "rock'n'roll o'clock y'all'd've", "camelCaseName XMLHttpRequest snake_case"),
    *("1 12 123 1234 12345 123456 1234567", "3.14159 1,000,000 1e-5 0x7fFF 2024-02-29T12:00:00Z", "x86_64 3rd 007"),
    *("½ ² ① Ⅳ ٣٤٥ １２３４", "$5 €6 £7 ¥8 ₿9 50% 20°C ±1 ∑∫√∞ ≠≤", "!!!!!! ?!?! ... ---- ==== //// ((())) ~~~^^^"),
    *("def f(x):\n    return x ** 2  # square\n\n\n", 'if (a[i] != b->c) {\n\tprintf("%d\\n", i++);\n}\n'),
    *('<div class="a">&amp;</div>', '{"a": [1, null], "b": {"c": "\\u00e9"}}', "https://example.com/a/b?c=d&e#f\n/g"),
    *("C:\\Users\\me\\file.txt", "user@example.com @name #tag", "| a | b |\n|---|---|\n", "```python\npass\n```"),
    *("naïve café über straße ÆØÅ İstanbul", "Tiếng Việt có dấu", "Привет, мир! ЁЖ", "Γειά σου Κόσμε", "שלום עולם"),
    *(
        "مرحبا بالعالم",
        "你好，世界。今天天气很好",
        "中文English混排123数字",
        "こんにちは、カタカナー",
        "안녕하세요 세계",
        "𠀀𠮷",
    ),
    *("🙂", "👍🏽 🇩🇪 👨‍👩‍👧", "rocket🚀ship", "𝓗𝓮𝓵𝓵𝓸 ﬁﬂ ＡＢＣ", "a\u00a0b\u2003c\u3000d", "a\u200bb\u00adc\ufeffd"),
    *("\x01\x02\x1b[0m\x7f", "a\x0bb\x0cc\u2028d\x85e", "\ufffd\ue000", "Ġ Ċ <0x41> [PAD7]", "<|not_a_token|> <|"),
    *("a" * 100, "ab" * 40, "=" * 90, "9" * 31, "The quick brown fox jumps over the lazy dog. " * 3),
]
# Words with combining marks.
MARKED = ["नमस्ते दुनिया", "สวัสดีชาวโลก", "សួស្តី​ពិភពលោក", "வணக்கம்", "cafe\u0301 nai\u0308ve", "مَرْحَبًا", "1️⃣ ❤️"]


def _spliced(count):
    """Slices of the others, end to end: boundaries that nobody would think of."""
    rng = random.Random(0)

    def piece():
        text = rng.choice(WRITTEN)
        start = rng.randrange(len(text) + 1)
        return text[start : start + rng.randint(1, 12)]

    return ["".join(piece() for _ in range(rng.randint(2, 6))) for _ in range(count)]


AWKWARD = [*WRITTEN, *MARKED, *_spliced(300)]
