import json
import zipfile

from click.testing import CliRunner

from compaction_audit.cli.main import main


def run(command, *arguments):
    scorer = ["--scorer", "lexical"] if command in ("audit", "memory", "checkup") else []
    result = CliRunner().invoke(main, [command, *scorer, *map(str, arguments)], catch_exceptions=False)
    assert "Traceback" not in result.stderr
    return result


def run_json(command, *arguments):
    result = run(command, *arguments, "--format", "json")
    return result.exit_code, json.loads(result.stdout)


def flowing(text):
    """Output without its line breaks."""
    return " ".join(text.split())


def zip_home(folder, target, prefix=""):
    """What `hermes backup` writes, from a closed home."""
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, prefix + path.relative_to(folder).as_posix())
    return target
