"""The command line: one file for each command.

To keep --help quick, a command imports what it needs when it runs, or takes it from `tg`, whose names load on use.
"""
