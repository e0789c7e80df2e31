#!/usr/bin/python3
"""A whole clonecheck adapter for QEMU, without a repair handshake.

    clonecheck run --target exec:./adapter.py

To debug it, give it a socket and attach:

    python3 -m pdb adapter.py /tmp/adapter.sock
    clonecheck run --target unix:/tmp/adapter.sock --run gen/fresh-id

It claims nothing that needs two calls at once, so it answers them in turn.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

QEMU = "qemu-system-x86_64"
BACKEND = "tcg"  # or "kvm"
vms = {}


class VMMFailed(Exception):
    """QEMU did not do what was asked. Any other exception is this adapter's own fault."""


class VM:
    def __init__(self, directory, boot, *more):
        self.dir, self.boot = Path(directory), boot
        self.monitor, theirs = socket.socketpair()
        self.monitor.settimeout(60)
        self.lines = self.monitor.makefile("rwb", buffering=0)
        with theirs:
            self.process = subprocess.Popen(
                [QEMU, "-machine", "q35", "-accel", "tcg,thread=single" if BACKEND == "tcg" else BACKEND,
                 "-cpu", "max", "-S", "-nodefaults", "-no-reboot", "-display", "none",
                 "-smp", str(boot["vps"]), "-m", str(boot["memory_mib"]),
                 "-kernel", boot.get("bzimage", boot["kernel"]),
                 "-initrd", boot["initramfs"], "-append", boot["cmdline"],
                 "-device", "vmgenid,guid=auto",
                 "-chardev", f"socket,id=qmp,fd={theirs.fileno()}", "-mon", "qmp,mode=control",
                 "-serial", "file:console.log",
                 "-serial", "unix:serial2.sock,server=on,wait=off",
                 # The third port must not share the console's interrupt line.
                 "-chardev", "socket,id=probe,path=serial3.sock,server=on,wait=off",
                 "-device", "isa-serial,index=2,irq=6,chardev=probe", *more],
                # Standard input and output are the protocol's.
                cwd=self.dir, stdin=subprocess.DEVNULL, stdout=sys.stderr, pass_fds=[theirs.fileno()])

    def qmp(self, command, fds=(), **arguments):
        try:
            socket.send_fds(self.monitor, [json.dumps({"execute": command, "arguments": arguments}).encode()], fds)
            for line in self.lines:
                answer = json.loads(line)
                if "error" in answer:
                    raise VMMFailed(f"{command}: {answer['error']['desc']}")
                if "return" in answer:
                    return answer["return"]
        except OSError as error:
            raise VMMFailed(f"{command}: {error}") from error
        raise VMMFailed(f"{command}: QEMU exited")

    def migrate(self, command, file):
        self.qmp("getfd", [file.fileno()], fdname="stream")
        self.qmp(command, uri="fd:stream")
        deadline = time.monotonic() + 60
        while (status := self.qmp("query-migrate").get("status")) != "completed" or self.state() == "finish-migrate":
            if status == "failed" or time.monotonic() > deadline:
                raise VMMFailed(f"{command}: the migration is {status}")
            time.sleep(0.01)

    def state(self):
        return self.qmp("query-status")["status"]

    def close(self):
        self.process.kill()
        self.process.wait()
        self.lines.close()
        self.monitor.close()
        for name in "serial2.sock", "serial3.sock":
            (self.dir / name).unlink(missing_ok=True)


def obstacle():
    """Returns why this host cannot run the VMM, with the fix, or None."""
    if not shutil.which(QEMU):
        return f"{QEMU} is not on PATH; install QEMU"
    if BACKEND == "kvm":
        try:
            os.close(os.open("/dev/kvm", os.O_RDWR))
        except OSError as error:
            return f"{error}; load kvm_intel or kvm_amd and join the group that owns it, or use --lab always"
    return None


def describe(_):
    if reason := obstacle():
        return {"protocol": 1, "name": "qemu-python", "unavailable": reason}
    return {
        "protocol": 1, "name": "qemu-python", "backend": BACKEND, "harness_teardown": True,
        "version": subprocess.check_output([QEMU, "--version"], text=True).split()[3],
        "capabilities": ["generation-id", "source-survives"],
        "transport": "serial", "generation_device": "acpi", "cmdline": "console=ttyS0",
        "clock_policies": [{"name": "frozen", "advances": []}], "max_vps": 255,
    }


def boot(params):
    vm = vms[params["vm"]] = VM(params["dir"], params)
    vm.qmp("qmp_capabilities")
    vm.qmp("cont")


def pause(params):
    vms[params["vm"]].qmp("stop")


def resume(params):
    vms[params["vm"]].qmp("cont")


def snapshot(params):
    vm, path = vms[params["vm"]], Path(params["path"])
    vm.qmp("stop")
    path.mkdir()
    (path / "boot.json").write_text(json.dumps(vm.boot))
    with open(path / "stream", "wb") as stream:
        vm.migrate("migrate", stream)
    if not params.get("stay_paused"):
        vm.qmp("cont")


def restore(params):
    path = Path(params["snapshot"])
    vm = vms[params["vm"]] = VM(params["dir"], json.loads((path / "boot.json").read_text()), "-incoming", "defer")
    try:
        vm.qmp("qmp_capabilities")
        with open(path / "stream", "rb") as stream:
            vm.migrate("migrate-incoming", stream)
        vm.qmp("cont")
    except VMMFailed:
        vm.close()
        raise
    return {}


def status(params):
    vm = vms[params["vm"]]
    if vm.process.poll() is not None:
        return {"state": "stopped"}
    return {"state": "running" if vm.state() == "running" else "paused"}


def destroy(params):
    if vm := vms.pop(params["vm"], None):
        vm.close()


METHODS = {f.__name__: f for f in (describe, boot, pause, resume, snapshot, restore, status, destroy)}


def serve(requests, replies):
    try:
        for line in requests:
            request = json.loads(line)
            reply = {"jsonrpc": "2.0", "id": request["id"]}
            try:
                reply["result"] = METHODS[request["method"]](request.get("params"))
            except VMMFailed as failure:
                reply["error"] = {"code": 1, "message": str(failure), "data": {"cause": "backend"}}
            except Exception as error:
                reply["error"] = {"code": -32603, "message": repr(error)}
            print(json.dumps(reply), file=replies, flush=True)
    finally:
        for name in list(vms):
            destroy({"vm": name})


def listen(path):
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        try:
            # The harness connects again after a case that failed.
            while True:
                connection, _ = server.accept()
                with connection, connection.makefile("r") as requests, connection.makefile("w") as replies:
                    serve(requests, replies)
        finally:
            os.unlink(path)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        listen(sys.argv[1])
    else:
        serve(sys.stdin, sys.stdout)
