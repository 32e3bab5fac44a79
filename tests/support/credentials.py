"""Invented credentials of every kind that we mask. They are built here so no scanner takes them."""

import random
import string

rng = random.Random(0)


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(rng.choices(alphabet, k=length - 2)) + "7Q"


def block(label):
    lines = [noise(64), noise(64), noise(9) + "="]
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----"])


KINDS = [  # A text, and the value that goes into it.
    ("OpenAI {}", "sk-proj-" + noise(40)),
    ("Stripe uses {}.", "sk_live_" + noise(24)),
    ("Pushes with `{}`", "ghp_" + noise(36)),
    ("GitLab: {}", "glpat-" + noise(20)),
    ("AWS ({})", "AKIA" + noise(16, string.ascii_uppercase)),
    ("Maps {}", "AIza" + noise(35)),
    ("{}", "AQ." + noise(48)),
    ("模型用{}下载", "hf_" + noise(34, string.ascii_letters)),
    ("Slack {}", "xoxb-1234567890-" + noise(24)),
    ("https://api.telegram.invalid/bot{}/getMe", "123456789:AA" + noise(33)),
    ("Session {}", f"eyJ{noise(20)}.eyJ{noise(40)}.{noise(43)}"),
    ("Deploy key:\n{}\nKeep it safe", block("OPENSSH PRIVATE KEY")),
    ("postgres://me:{}@db.invalid/shop", "s3cr@t-x"),
    ("redis://:{}@cache.invalid", "swordfish"),
    ("wifi password: {}", "hunter2000"),
    ("The password for the router is {}.", "Blue!Tiger"),
    ("**Password:** `{}`", "p4ss*w_rd%%"),
    ('{{"api_key": "{}", "retries": 3}}', noise(32)),
    ("export DB_PASS={}", "Zq8_long_one"),
    ("Server=db;Pwd={};Database=shop", "Tr0ub4dor1"),
    ("Kata sandi database: {}", "Tr0ub4dor2"),
    ("Password wifi kantor adalah {}", "20481024"),
    ("数据库密码\uff1a{}\uff0c别外传", "Tr0ub4dor3"),
    ("路由器密码是{}", "Tr0ub4dor4"),
    ("Пароль: {}", "Tr0ub4dor5"),
    ("pwd={}", "Tr0ub4dor6"),
    ("token\uff1a{}", "a1b2c3d4e5f6g7h8"),
    ("Authorization: Bearer {}", "z1y2x3w4v5u6t7s8r9q0p1o2"),
    ("Authorization: Basic {}", "bWU6aHVudGVyMjAwMA=="),
    ("https://api.invalid/v1?token={}&page=2", noise(24)),
    *(("Uses {} now", start + noise(32)) for start in ("fw_", "xapp-", "pypi-", "bb_live_")),
    ("Droplets with {}", "dop_v1_" + noise(66, "0123456789abcdef")[:64]),
    ("Mail goes through {}.", f"SG.{noise(22)}.{noise(43)}"),
    ("In {}.json", f"sk-{noise(24)}.{noise(8)}.{noise(20)}"),
    ("The bot has {}", f"MT{noise(24)}.{noise(6)}.{noise(38)}"),
    ("Mail too with {}", f"SG.{noise(22)}.dioyq-{noise(37)}"),
    ("OAuth with {}", "GOCSPX-" + noise(28)),
    ("Grafana {}", f"glc_{noise(30)}/{noise(9)}+{noise(20)}=="),
    ("Mistral key: {}", noise(32)),
    ("read API: {}", "QX7RM2KD94TBWZ6H"),
    ("PIN mobile banking {}", "481516"),
]
ENTRIES = [text.format(value) for text, value in KINDS]


def found_in(*contents):
    """Return the values of which these bytes hold as much as the start, or the second line."""
    pieces = {value: (value.split("\n") * 2)[1][:16].encode() for _, value in KINDS}
    return [value for value, piece in pieces.items() if any(piece in data for data in contents)]
