import os

print({field: os.environ.get(f"TRAINER_{field.upper()}") for field in ("warmup", "decay")})
