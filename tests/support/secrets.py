"""Made-up secrets, built at run time so that no scanner trips on the repository."""

import random
import string

ALPHANUMERIC = string.ascii_letters + string.digits


def noise(length, alphabet=ALPHANUMERIC, seed=0):
    return "".join(random.Random(f"{seed} {length} {alphabet}").choices(alphabet, k=length))


OPENAI_KEY = "sk-" + "proj-" + noise(48)
AWS_KEY_ID = "AK" + "IA" + noise(16, string.ascii_uppercase + "234567")
JWT = "ey" + f"JhbGciOiJIUzI1NiJ9.eyJ{noise(40)}.{noise(43)}"
PEM_BODY = noise(64, seed=1)
PEM = f"-----BEGIN RSA {'PRIVATE'} KEY-----\n{PEM_BODY}\n-----END RSA {'PRIVATE'} KEY-----"
PASSWORD = "hunter" + "2pass"
