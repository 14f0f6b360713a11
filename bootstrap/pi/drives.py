"""Mounts USB sticks for the daily backup, on a system with no desktop to do that."""

from __future__ import annotations

from bootstrap.pi.layout import Layout, write_file

# The labels are those of a Raspberry Pi's boot partition, which may be on USB.
_MOUNT_RULE = (
    'ACTION=="add", SUBSYSTEM=="block", SUBSYSTEMS=="usb", ENV{{ID_FS_TYPE}}=="vfat|exfat", '
    'ENV{{ID_FS_LABEL}}!="bootfs|boot", RUN+="/usr/bin/systemd-mount --no-block --collect --automount=no '
    '--owner={user} --options=nosuid,nodev,noexec,umask=077 $devnode"\n'
)


def install_mount_rule(layout: Layout, user: str) -> None:
    write_file(layout.mount_rule_file, _MOUNT_RULE.format(user=user))
