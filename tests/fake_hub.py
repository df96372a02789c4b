import hashlib
import json
import re
from urllib.parse import unquote_plus, urlsplit

from batchlab.course.bundled import SAMPLE


def like_the_hub(request):
    """Serves the sample's folders as the Hub serves dataset repositories."""
    hub_id = re.search(r"datasets/([^/]+/[^/?]+)", request)[1]
    root, commit = SAMPLE / hub_id, "a" * 40
    files = {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*.*")}
    entries = [{"type": "file", "path": n, "size": len(b), "oid": commit} for n, b in files.items()]
    folders = {name.rpartition("/")[0] for name in files} - {""}
    entries += [{"type": "directory", "path": name, "oid": commit} for name in folders]
    path = unquote_plus(urlsplit(request).path)
    name = path.partition("/resolve/")[2].partition("/")[2]
    if name in files:
        etag = hashlib.sha1(files[name]).hexdigest()
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'}, files[name]
    if "/resolve/" in path:
        return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
    if "/tree/" in path:
        folder = path.partition("/tree/")[2].partition("/")[2]
        deep = "recursive=true" in request.lower()
        answer = [e for e in entries if deep or e["path"].rpartition("/")[0] == folder]
    elif "/paths-info/" in path:
        answer = [e for e in entries if e["path"] in unquote_plus(request)]
    else:
        answer = {"id": hub_id, "sha": commit, "siblings": [{"rfilename": n} for n in files]}
    return 200, {"Content-Type": "application/json"}, json.dumps(answer).encode()
