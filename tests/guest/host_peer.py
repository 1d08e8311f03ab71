"""usage: host_peer.py COMMAND [ARGUMENT...]

Runs COMMAND, which starts the guest, and meanwhile plays the far side of the guest's PCI device.
The BAR begins with a mailbox. Once the guest has set its flag, the range that it names is replaced
by its bytes in reverse order, and the flag is cleared. See pci_test.cpp.
"""

import mmap
import os
import struct
import subprocess
import sys
import tempfile
import time

BAR_SIZE = 16 << 20
MAILBOX = struct.Struct("<QQQ")  # The flag, an offset in the BAR, and a length.


def main():
    with tempfile.NamedTemporaryFile(prefix="pinpool-bar-") as file:
        file.truncate(BAR_SIZE)
        bar = mmap.mmap(file.fileno(), BAR_SIZE)
        guest = subprocess.Popen(sys.argv[1:], env={**os.environ, "GUEST_BAR_FILE": file.name})
        while guest.poll() is None:
            if bar[0]:
                _, offset, length = MAILBOX.unpack_from(bar)
                bar[offset : offset + length] = bar[offset : offset + length][::-1]
                bar[0] = 0
            time.sleep(0.02)
        return guest.returncode


if __name__ == "__main__":
    sys.exit(main())
