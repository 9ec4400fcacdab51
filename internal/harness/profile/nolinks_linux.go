package profile

import "golang.org/x/sys/unix"

// searchOnly opens a folder that the user may enter but not list.
const searchOnly = unix.O_PATH
