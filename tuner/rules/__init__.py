"""From a few tuned shapes to a rule for all. `tuner.commands.run.family` puts these steps in order."""
