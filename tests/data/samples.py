"""One small ratings file, which the tests of reading respell."""

CLEAN = "user,item,rating\nu1,a,4.5\nu1,b,3\nu2,a,1\nu3,é,2\n"
BODY = CLEAN.split("\n", 1)[1]
EXPECTED = {("u1", "a"): 4.5, ("u1", "b"): 3, ("u2", "a"): 1, ("u3", "é"): 2}


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())
