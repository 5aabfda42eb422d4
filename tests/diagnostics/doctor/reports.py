"""Running `tidegate doctor`, and reading its report."""

import json

from ruamel.yaml import YAML


class Report:
    def __init__(self, gateway, *arguments, **options):
        done = gateway.cli("doctor", "--json", *arguments, **options)
        assert "Traceback" not in done.stderr, done.stderr
        self.status, self.text = done.returncode, done.stdout + done.stderr
        self.findings, self.fine = json.loads(done.stdout).values()

    def about(self, subject):
        return {one["code"]: one for one in self.findings if one["subject"] == subject}

    def only(self, code):
        (found,) = self.all(code)
        return found

    def all(self, code):
        return [one for one in self.findings if one["code"] == code]

    def fine_about(self, subject):
        return " ".join(one["text"] for one in self.fine if one["subject"] == subject)


def paste(gateway, finding):
    """Merge the YAML of a finding's fix into the config."""
    fix = YAML(typ="safe").load(finding["fix"].partition("\n")[2])
    config = _merged(json.loads(gateway.config.read_text()), fix)
    gateway.configure(config.pop("servers"), **config)


def _merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
