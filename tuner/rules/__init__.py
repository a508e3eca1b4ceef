"""From a few tuned shapes to a rule for all. `tuner.tuning.rule_builder` puts these steps in order."""
