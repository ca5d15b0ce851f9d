import subprocess


def fill(folder, files):
    """``files`` holds names with their texts, or only names."""
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(files[name] if isinstance(files, dict) else "")


def git(folder, *arguments):
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", *settings, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def commit(folder, files):
    """Makes the folder a checkout if it is none, and tracks all that is in it."""
    fill(folder, files)
    git(folder, "init")
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Add files")
