import configparser
from pathlib import Path

settings = configparser.ConfigParser()
settings.read(Path.home() / ".trainerrc")
print(settings.get("defaults", "precision", fallback="32"))
