"""`at_terminal.py PTY SCRIPT` runs the script with that pty as its controlling terminal.

It must start as the leader of a new session. Its standard streams stay as they are.
"""

import fcntl
import os
import sys
import termios

if __name__ == "__main__":
    terminal = os.open(sys.argv[1], os.O_RDWR)
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
