"""
The weekly erasure job
======================

Keep two models in folders, erase a spreadsheet of requests from both with one command,
and write the evidence. In your own job, these commands are lines of a shell script.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import StandardScaler

from skunlearn import NewtonUnlearnLogistic, adopt, store
from skunlearn.pipeline import make_pipeline

scratch = tempfile.TemporaryDirectory()
work = Path(scratch.name)


def skunlearn(arguments):
    command = [sys.executable, "-m", "skunlearn", *shlex.split(arguments)]
    result = subprocess.run(command, cwd=work, capture_output=True, text=True)
    print(f"$ skunlearn {arguments}\n{result.stdout}{result.stderr}", end="")
    print(f"(exit status {result.returncode})\n")


# %%
# One model is fitted with skunlearn. The other was trained before, and is adopted.
X, y = load_breast_cancer(return_X_y=True)
patients = [f"p-{row}" for row in range(len(y))]

triage = make_pipeline(StandardScaler(), NewtonUnlearnLogistic())
store.save(triage.fit(X, y, sample_ids=patients), work / "models/triage")

forest = RandomForestClassifier(20).fit(X, y)
store.save(adopt(forest, X, y, sample_ids=patients), work / "models/forest")

# %%
# The requests come as a spreadsheet saved them. Two patients share a ticket, one is in
# neither model, and one id was typed with a capital, which needs a person's attention.
requests = work / "requests.csv"
requests.write_text(
    "Erasure requests, week 12\n\n"
    "Ticket;Patient\nT-881;p-17\nT-881;p-18\nT-882;p-9000\nT-883;P-40\n"
)
erase = (
    "erase requests.csv models/forest models/triage --id-column patient "
    "--ticket-column ticket --receipts receipts.csv"
)
skunlearn(erase)

# %%
# Mend that line, and run the whole list again.
requests.write_text(requests.read_text().replace("P-40", "p-40"))
skunlearn(erase)

# %%
# Export a model for serving, check the file, and write the page for the auditor.
skunlearn("export models/triage triage.pkl")
skunlearn("verify triage.certificate.json triage.pkl")
skunlearn("report models/forest models/triage --output report.html")
scratch.cleanup()
