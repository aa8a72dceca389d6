import os

# Each node that a test starts would load the model. Tests that need it name it in their config.
os.environ["SOVA_SEARCH_MODEL"] = "none"
