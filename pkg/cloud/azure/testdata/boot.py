"""Runs cloud-init's own boot stages on a directory, and prints what they found.

Usage: boot.py ROOT INSTANCE_ID [BASE64_USERDATA]

Only the part of the Azure data source that needs a network and hardware is replaced.
"""

import json
import os
import sys

from cloudinit import dmi, settings, sources, stages, util
from cloudinit.config import cc_runcmd
from cloudinit.config.modules import Modules
from cloudinit.sources import DataSourceAzure as azure

ROOT, INSTANCE_ID, USER_DATA = os.path.realpath(sys.argv[1]), sys.argv[2], "".join(sys.argv[3:])
AGENT = ROOT + "/var/lib/waagent"
# The argument that holds the path which each of these events changes.
CHANGES = {"os.mkdir": 0, "os.remove": 0, "os.rmdir": 0, "os.chmod": 0, "os.chown": 0, "os.rename": 1, "os.symlink": 1}


def confine(event, args):
    """Forbids the network, other programs, and any change outside ROOT."""
    if event.startswith("socket.") and event != "socket.gethostname" or event in ("subprocess.Popen", "os.system"):
        raise PermissionError(event)
    writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in CHANGES:
        path = args[CHANGES.get(event, 0)]
        if not isinstance(path, int) and not os.path.realpath(path).startswith(ROOT + "/"):
            raise PermissionError(f"{event} {path}")


class Offline(azure.DataSourceAzure):
    def ds_detect(self):
        return True

    def _get_data(self):
        self.metadata, self.userdata_raw, self.cfg, files = azure.load_azure_ds_dir(AGENT)
        self.metadata["instance-id"] = self._iid()
        self.metadata["imds"] = {"compute": {"userData": USER_DATA}}
        self.seed = AGENT
        azure.write_files(AGENT, files)
        return True


def main():
    sys.addaudithook(confine)
    dmi.read_dmi_data = lambda _key: INSTANCE_ID
    sources.list_sources = lambda *_: [Offline]
    stages.fetch_base_config = lambda *_, **__: {
        "system_info": {
            "distro": "debian",
            "paths": {"cloud_dir": ROOT + "/var/lib/cloud", "run_dir": ROOT + "/run/cloud-init"},
        },
    }

    init = stages.Init([sources.DEP_FILESYSTEM])
    init.initialize()
    init.fetch("check")
    init.instancify()
    init.update()
    provisioned, _ = init.cloudify().run("consume_data", init.consume_data, [settings.PER_INSTANCE], settings.PER_INSTANCE)
    if not provisioned:
        init.consume_data(settings.PER_ALWAYS)
    config = Modules(init).cfg
    if provisioned and "runcmd" in config:
        # The number of further arguments differs between versions.
        extra = [None] * (cc_runcmd.handle.__code__.co_argcount - 3)
        cc_runcmd.handle("runcmd", config, init.cloudify(), *extra)
    init.datasource.persist_instance_data()
    for name in ("status.json", "result.json"):
        util.write_file(ROOT + "/run/cloud-init/" + name, "{}")

    json.dump(
        {
            "newInstance": init.is_new_instance(),
            "provisioned": provisioned,
            "customData": util.decode_binary(init.datasource.userdata_raw),
            "bootCommands": len(config.get("bootcmd", [])),
            "hostname": init.datasource.metadata["local-hostname"],
            "user": init.datasource.cfg["system_info"]["default_user"]["name"],
        },
        sys.stdout,
    )


main()
