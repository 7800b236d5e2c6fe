"""Boots a directory with cloud-init's own stages, data source and modules.

Usage: boot.py ROOT Ec2|GCE METADATA_URL

It prints whether cloud-init took the instance for a new one. Only the hardware's identity and
the name lookup are replaced.
"""

import importlib
import json
import logging
import os
import sys
import tempfile
import urllib.parse

from cloudinit import dmi, settings, sources, stages, temp_utils, util
from cloudinit.config.modules import Modules

ROOT, SOURCE, URL = os.path.realpath(sys.argv[1]), sys.argv[2], sys.argv[3]
MOCK = ("127.0.0.1", urllib.parse.urlparse(URL).port)
# The argument that holds the path which each of these events changes.
CHANGES = {"os.mkdir": 0, "os.remove": 0, "os.rmdir": 0, "os.chmod": 0, "os.chown": 0, "os.rename": 1, "os.symlink": 1}


def inside(path):
    return os.path.realpath(os.fsdecode(path)).startswith(ROOT + "/")


def confine(event, args):
    """Allows no address but the mock's, no program but the guest's scripts, and no change outside ROOT."""
    if event in ("socket.connect", "socket.sendto"):
        allowed = tuple(args[1][:2]) == MOCK
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        allowed = args[0] == MOCK[0]
    elif event == "subprocess.Popen":
        allowed = inside(args[1][-1])
    elif event in CHANGES or event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR):
        path = args[CHANGES.get(event, 0)]
        allowed = isinstance(path, int) or path == os.devnull or inside(path)
    else:
        allowed = event != "os.system"
    if not allowed:
        raise PermissionError(f"{event} {args[:2]}")


def main():
    sys.addaudithook(confine)
    logging.basicConfig(level=logging.WARNING)
    module = importlib.import_module("cloudinit.sources.DataSource" + SOURCE)
    source = getattr(module, "DataSource" + SOURCE)
    sources.list_sources = lambda *_: [source]
    dmi.read_dmi_data = lambda _key: "Google Compute Engine"
    util.is_resolvable_url = lambda url: url.startswith(URL)
    # No default may name the real metadata service.
    if SOURCE == "Ec2":
        source.metadata_urls = [URL]
        module.identify_platform = lambda: "aws"
    else:
        module.MD_V1_URL = module.BUILTIN_DS_CONFIG["metadata_url"] = URL + "/computeMetadata/v1/"
    util.ensure_dir(ROOT + "/tmp")
    tempfile.tempdir = temp_utils._ROOT_TMPDIR = os.environ["TMPDIR"] = ROOT + "/tmp"
    stages.fetch_base_config = lambda *_, **__: {
        "datasource": {SOURCE: {"max_wait": 30, "retries": 0}},
        "modules": ["bootcmd", "runcmd", "scripts_per_once", "scripts_per_boot", "scripts_per_instance", "scripts_user"],
        "system_info": {
            "distro": "debian",
            "paths": {"cloud_dir": ROOT + "/var/lib/cloud", "run_dir": ROOT + "/run/cloud-init"},
        },
    }

    init = stages.Init([sources.DEP_FILESYSTEM, sources.DEP_NETWORK])
    init.initialize()
    init.fetch("check")
    init.instancify()
    init.update()
    ran, _ = init.cloudify().run("consume_data", init.consume_data, [settings.PER_INSTANCE], settings.PER_INSTANCE)
    if not ran:
        init.consume_data(settings.PER_ALWAYS)
    _, failures = Modules(init).run_section("modules")
    if failures:
        sys.exit(str(failures))
    init.datasource.persist_instance_data()
    for name in ("status.json", "result.json"):
        util.write_file(ROOT + "/run/cloud-init/" + name, "{}")
    json.dump(init.is_new_instance() or ran, sys.stdout)


main()
