// Package spawn starts a program in its jail, by way of the launcher, with the descriptors that its policy lists.
// It trusts the launcher, and has no dealings with the program.
package spawn

import (
	"fmt"

	"quoll/schemas/plan"
)

// MaxMessage bounds every message of plan.capnp. A Plan holds a CA bundle and a command line.
const MaxMessage = 16 << 20

// Roles lists the roles of a VM's processes.
var Roles = []string{plan.Supervisor, plan.Vmmd, plan.Hypervisor, plan.Netd, plan.Fsd, plan.Credd}

// Place numbers the files as the jail's policy says, and refuses any that it does not list. Files that have the same
// name get consecutive numbers.
func Place(jail plan.Jail, files []File) ([]plan.Descriptor, error) {
	next := map[string]int32{}
	for _, descriptor := range jail.Descriptors {
		next[descriptor.Name] = descriptor.Number
	}
	taken := map[int32]bool{}
	placed := make([]plan.Descriptor, len(files))
	for i, file := range files {
		number, listed := next[file.Name]
		if !listed || taken[number] {
			return nil, fmt.Errorf("%s has no place for a %q descriptor", jail.Policy, file.Name)
		}
		placed[i] = plan.Descriptor{Name: file.Name, Number: number}
		taken[number] = true
		next[file.Name]++
	}
	return placed, nil
}

// Arguments tells a program of ours where its descriptors are, in the form that link.Inherited reads.
func Arguments(descriptors []plan.Descriptor) []string {
	args := make([]string, len(descriptors))
	for i, d := range descriptors {
		args[i] = fmt.Sprintf("%s=%d", d.Name, d.Number)
	}
	return args
}
