with open("/usr/share/dict/words") as file:
    words = set(file.read().split())
print(len(words), [word for word in ["gradient", "descnet"] if word not in words])
