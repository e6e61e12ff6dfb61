"""Plan, start and supervise containers on hosts."""
