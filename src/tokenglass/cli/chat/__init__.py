"""`tokenglass chat`: its options, its loop, its slash commands and what it shows."""

from tokenglass.cli.chat.command import main as main
