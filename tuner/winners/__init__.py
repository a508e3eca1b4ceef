"""What tuning leaves for serving: winners, rules, and the choice that they make for a call."""
