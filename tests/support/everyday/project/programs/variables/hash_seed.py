print(hash("token"), list({"a", "b", "c", "d"}))
