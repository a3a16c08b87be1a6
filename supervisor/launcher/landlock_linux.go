package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// oldestABI is the first in which a file can be moved between folders.
const oldestABI = 2

// configs refuse all that each ABI can: files, and later TCP, UDP, signals and abstract sockets.
var configs = []landlock.Config{
	2: landlock.V2, landlock.V3, landlock.V4, landlock.V5, landlock.V6, landlock.V7, landlock.V8, landlock.V9,
	landlock.V10, landlock.V11,
}

const (
	read  = ll.AccessFSReadFile | ll.AccessFSReadDir
	write = ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSRefer | ll.AccessFSRemoveDir |
		ll.AccessFSRemoveFile | ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSym

	// fileRights are those that mean something for a path that is no folder.
	fileRights = ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSExecute | ll.AccessFSTruncate | ll.AccessFSIoctlDev
)

var rights = map[plan.Access]landlock.AccessFSSet{
	plan.Access_read:   read,
	plan.Access_load:   read | ll.AccessFSExecute,
	plan.Access_write:  read | write,
	plan.Access_device: ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSIoctlDev,
}

// A grant is a path rule applied to one thing that exists.
type grant struct {
	path       string
	access     plan.Access
	folder     bool
	descriptor int // zero unless the path is a descriptor's, under /proc/self/fd
}

func grants(launch plan.Launch) ([]grant, error) {
	wanted := []grant{{path: launch.Path, access: plan.Access_load}}
	for _, rule := range launch.Jail.Paths {
		if rule.Path != "" {
			wanted = append(wanted, grant{path: rule.Path, access: rule.Access})
		}
		for _, d := range launch.Descriptors {
			if d.Name == rule.Descriptor {
				wanted = append(wanted, grant{path: fmt.Sprint("/proc/self/fd/", d.Number), access: rule.Access, descriptor: int(d.Number)})
			}
		}
	}
	var found []grant
	for i, g := range wanted {
		info, err := os.Stat(g.path)
		if err == nil {
			g.folder = info.IsDir()
			found = append(found, g)
		} else if i == 0 || g.descriptor != 0 {
			return nil, err
		}
	}
	return found, nil
}

func newRuleset(launch plan.Launch) (fd int, abi uint8, err error) {
	version, _ := ll.LandlockGetABIVersion() // A kernel without Landlock gives an error and no version.
	if version = min(version, int(launch.Jail.LandlockABI), len(configs)-1); version < oldestABI {
		return -1, 0, errors.New("this kernel lacks Landlock ABI 2; Quoll needs Linux 5.19 or later, with landlock among its lsm= modules")
	}
	if least := int(launch.Jail.LeastLandlockABI); version < least {
		return -1, 0, fmt.Errorf("this kernel has Landlock ABI %d, and this machine's limits.toml requires %d", version, least)
	}
	granted, err := grants(launch)
	if err != nil {
		return -1, 0, err
	}
	config := configs[version]
	var rules []landlock.Rule
	for _, g := range granted {
		access := rights[g.access] & config.HandledAccessFS
		if !g.folder {
			access &= fileRights
		}
		rules = append(rules, landlock.PathAccess(access, g.path))
	}
	if fd, _, err = config.NewRulesetFD(rules...); err != nil {
		return -1, 0, fmt.Errorf("making the Landlock ruleset: %w", err)
	}
	return fd, uint8(version), nil
}

func restrict(ruleset int) error {
	err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	if err == nil {
		err = ll.LandlockRestrictSelf(ruleset, 0)
	}
	if err != nil {
		return fmt.Errorf("enforcing Landlock: %w", err)
	}
	return nil
}
