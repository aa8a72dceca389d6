"""`sova doctor`: what is wrong with a config and its surroundings, or with an agent, and how to mend it."""
