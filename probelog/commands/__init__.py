"""One module for each command. They load on use, so that no command pays for another."""
