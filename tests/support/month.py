"""A home after a month of use: four profiles, two machines, an archive and waiting writes."""

import os
import time

from support.chats import chatting, replace
from support.machines import Machine
from support.world import add_skill

PROFILES = ("garden", "study", "work")
USER = [
    "Prefers short, direct answers",
    "Lives in Surabaya",
    "Allergic to peanuts",
    "Drinks coffee without sugar",
    "Cycles to work, unless it rains",
    "Has a cat called Miso",
    "Is learning Japanese, and likes an example with each new word",
    "Plays chess on Thursday evenings",
]
MEMORY = [
    "The blog deploys with `make publish`",
    "Backups run at 02:00 to the attic disk",
    "The router's admin page is at 192.168.1.1",
    "Invoices go in Finance/2026, named by date",
    "The staging server needs the VPN",
]
CHORES = ("tax return", "bike service", "photo backup", "roof repair", "visa form", "desk order")
WEEKLY = (
    "Wants a window seat on trains",
    "Reads the news on paper, at weekends",
    "Keeps recipes in metric units",
    "Is saving for a greenhouse",
    "Dislikes calls before ten",
)


def live_a_month(world, monkeypatch):
    """Return the server, whose last sync is today's."""
    server, laptop = Machine(world.root, "server"), Machine(world.root, "laptop")
    profiles, now = [server.but(profile=name) for name in PROFILES], time.time()
    server.set_limits(MEMORY=20000)
    laptop.set_limits(MEMORY=20000)

    def days_ago(days):
        monkeypatch.setattr(time, "time", lambda: now - days * 86400)

    def job():
        for store in ("USER", "MEMORY"):
            os.utime(server.memory_file(store), (time.time(), time.time()))
        server.share("--all-profiles")

    days_ago(36)
    server.memory_file("SOUL").write_text("You are a calm, practical assistant.\n")
    server.learn(*USER[:4])
    server.learn(*MEMORY[:2], store="MEMORY")
    for profile in profiles:
        profile.learn(USER[0])
    job()
    laptop.share()
    for days, entry in zip(range(28, 0, -6), WEEKLY):
        days_ago(days)
        server.learn(entry)
        job()
    days_ago(3)
    stale = [f"The {chore} of {year} is finished" for chore in CHORES for year in range(2016, 2026)]
    bookings = [f"Badminton court booked for 2026-{month:02}-14" for month in range(1, 11)]
    server.learn(*stale, *bookings, store="MEMORY")
    job()
    days_ago(2)
    server.archive("archive", "MEMORY", *stale, "--reason", "finished work")
    server.archive("archive", "MEMORY", *bookings, "--reason", "the date has passed")
    server.learn(*MEMORY[2:4], store="MEMORY")
    add_skill(server.home / "skills", "water-plants", "description: Plan the week's watering")
    job()
    days_ago(1)
    laptop.learn(USER[4])
    laptop.share()
    server.revise("Surabaya", "Lives in Bandung")
    job()
    days_ago(0)
    server.learn(*USER[5:])
    server.learn(MEMORY[4], store="MEMORY")
    job()
    server.set_limits(USER=server.used() + 30, MEMORY=2200, more="  write_approval: true\n")
    with chatting(server) as chat:
        chat.turn(replace("coffee", "Drinks green tea in the afternoon"))
    server.edit("Thursday", "Friday")
    job()
    laptop.share()
    return server
