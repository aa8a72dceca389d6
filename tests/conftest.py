import os

# Each node that a test starts would load the model. Tests that need it name it in their config.
os.environ["SOVA_SEARCH_MODEL"] = "none"
# No test asks the system's resolver for an agent's records.
os.environ["SOVA_NAME_SERVER"] = "none"
