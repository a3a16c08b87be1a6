package caller

import "golang.org/x/sys/unix"

var signatures = map[int]signature{
	unix.SYS_STAT:       {kind: Stat},
	unix.SYS_LSTAT:      {kind: Stat},
	unix.SYS_NEWFSTATAT: {kind: Stat},
	unix.SYS_STATX:      {kind: Stat},
	unix.SYS_RMDIR:      {Remove, []int{0}},
	unix.SYS_UNLINKAT:   {Remove, []int{1}},
	unix.SYS_RENAME:     {Rename, []int{0, 1}},
	unix.SYS_RENAMEAT:   {Rename, []int{1, 3}},
	unix.SYS_RENAMEAT2:  {Rename, []int{1, 3}},
}
