"""Everything that only the cpu backend needs. No other patch mentions it."""
