package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"

	"quoll/schemas/plan"
)

// oldestABI is the first in which a file can be moved between directories.
const oldestABI = 2

// configs has, for each ABI, the refusal of all that it can: files, and later TCP, UDP, signals and abstract sockets.
var configs = []landlock.Config{
	2: landlock.V2, landlock.V3, landlock.V4, landlock.V5, landlock.V6, landlock.V7, landlock.V8, landlock.V9,
	landlock.V10, landlock.V11,
}

const (
	readRights  = ll.AccessFSReadFile | ll.AccessFSReadDir
	writeRights = ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSRefer | ll.AccessFSRemoveDir |
		ll.AccessFSRemoveFile | ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSym

	// fileRights are those that mean something for a path that is not a directory.
	fileRights = ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSExecute | ll.AccessFSTruncate |
		ll.AccessFSIoctlDev
)

var rightsOf = map[plan.Access]landlock.AccessFSSet{
	plan.Access_read:   readRights,
	plan.Access_load:   readRights | ll.AccessFSExecute,
	plan.Access_write:  readRights | writeRights,
	plan.Access_device: ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSIoctlDev,
}

// A grant is a path rule applied to one file or directory.
type grant struct {
	path   string
	access plan.Access
	isDir  bool

	// descriptor is zero unless the path is a descriptor's, under /proc/self/fd.
	descriptor int

	// optional says that the host may lack the path.
	optional bool
}

// findGrants returns a grant for the program, and for each path and descriptor of the policy that exists.
func findGrants(launch plan.Launch) ([]grant, error) {
	wanted := []grant{{path: launch.Path, access: plan.Access_load}}
	for _, rule := range launch.Jail.Paths {
		if rule.Path != "" {
			wanted = append(wanted, grant{path: rule.Path, access: rule.Access, optional: true})
		}
		for _, descriptor := range launch.Descriptors {
			if descriptor.Name == rule.Descriptor {
				path := fmt.Sprint("/proc/self/fd/", descriptor.Number)
				wanted = append(wanted, grant{path: path, access: rule.Access, descriptor: int(descriptor.Number)})
			}
		}
	}
	var found []grant
	for _, g := range wanted {
		info, err := os.Stat(g.path)
		if err != nil && g.optional {
			continue
		}
		if err != nil {
			return nil, err
		}
		g.isDir = info.IsDir()
		found = append(found, g)
	}
	return found, nil
}

// chooseABI returns the newest ABI that the kernel, the policy and this program all know.
func chooseABI(jail plan.Jail) (int, error) {
	kernelABI, _ := ll.LandlockGetABIVersion() // A kernel without Landlock gives an error and no version.
	abi := min(kernelABI, int(jail.LandlockABI), len(configs)-1)
	if abi < oldestABI {
		return 0, errors.New("this kernel lacks Landlock ABI 2; " +
			"Quoll needs Linux 5.19 or later, with landlock among its lsm= modules")
	}
	if least := int(jail.LeastLandlockABI); abi < least {
		return 0, fmt.Errorf("this kernel has Landlock ABI %d, and this machine's limits.toml requires %d", abi, least)
	}
	return abi, nil
}

// newRuleset returns the descriptor of a ruleset that is not yet in force, and the ABI that it uses.
func newRuleset(launch plan.Launch) (fd int, abi uint8, _ error) {
	version, err := chooseABI(launch.Jail)
	if err != nil {
		return -1, 0, err
	}
	grants, err := findGrants(launch)
	if err != nil {
		return -1, 0, err
	}
	config := configs[version]
	var rules []landlock.Rule
	for _, g := range grants {
		rights := rightsOf[g.access] & config.HandledAccessFS
		if !g.isDir {
			rights &= fileRights
		}
		rules = append(rules, landlock.PathAccess(rights, g.path))
	}
	fd, _, err = config.NewRulesetFD(rules...)
	if err != nil {
		return -1, 0, fmt.Errorf("making the Landlock ruleset: %w", err)
	}
	return fd, uint8(version), nil
}

//guard:landlock nil
func enforceRuleset(ruleset int) error {
	if err := setNoNewPrivs(); err != nil {
		return err
	}
	if err := ll.LandlockRestrictSelf(ruleset, 0); err != nil {
		return fmt.Errorf("enforcing Landlock: %w", err)
	}
	return nil
}
