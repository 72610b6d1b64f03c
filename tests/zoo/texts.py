"""What the tiny tokenizers are trained on."""

PROSE = (
    "The harbour master kept two ledgers, one for the ships that came in and one for the ships that never did. "
    "Every morning she walked to the end of the pier, counted the masts, and wrote the number down before breakfast. "
    "When the fog was thick she listened for the bells instead, and the count was seldom wrong by more than one. "
    "Her brother thought that the second ledger was a waste of good paper, and he said so whenever it rained."
)
TEXTS = [
    "Hello world",
    " Hello, world!",
    "The harbour master counted the ships.",
    "I'm sure it's fine, we'll see; they've said she'd go, don't worry.",
    "I'M SURE IT'S FINE, WE'LL SEE",
    "1 12 123 1234 12345 123456",
    "In 2024 it cost $1,234.50 (up 12%).",
    "abc123def 3rd x86_64",
    "one  two   three    four",
    "    indented and trailing   ",
    "tab\tseparated\t\tvalues",
    "line one\nline two\n\n\nline three\n",
    "windows\r\nline ends \r\n\r\n",
    "你好，世界。今天天气很好",
    "こんにちは 안녕하세요",
    "Привет, мир! naïve café über",
    "🙂 👍🏽 rocket🚀ship",
    "def count(ships):\n    return len(ships) + 1  # masts\n",
    'if (a[i] != b->c) { printf("%d\\n", i++); }',
    "camelCaseName snake_case_name path/to/file.txt",
    "wait... what?! --- ***",
]
CORPUS = [PROSE, *TEXTS]
