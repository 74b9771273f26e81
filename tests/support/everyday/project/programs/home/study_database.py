import os
import sqlite3

study = sqlite3.connect(os.path.expanduser("~/studies/b.db"))
study.execute("pragma journal_mode=wal")
with study:
    study.execute("insert or replace into trials values (2, 0.25)")
print(study.execute("select * from trials").fetchall())
