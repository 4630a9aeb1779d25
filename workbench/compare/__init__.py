"""Two models side by side, and what other tools do to one."""
