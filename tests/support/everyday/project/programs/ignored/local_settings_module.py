import runpy

print(runpy.run_path("local_settings.py")["WORKERS"])
