// Package spawn starts a program in its jail, by way of the launcher, with the descriptors that its policy lists.
package spawn

import (
	"fmt"

	"quoll/schemas/plan"
)

// MaxMessage bounds every message here. A Plan holds a CA bundle and a command line.
const MaxMessage = 16 << 20

// Roles lists the roles of a VM's processes.
var Roles = []string{plan.Supervisor, plan.Vmmd, plan.Hypervisor, plan.Netd, plan.Fsd, plan.Credd}

// Place numbers the files as the policy says, and refuses any that it does not list.
func Place(j plan.Jail, files []File) ([]plan.Descriptor, error) {
	next := map[string]int32{}
	for _, d := range j.Descriptors {
		next[d.Name] = d.Number
	}
	taken := map[int32]bool{}
	placed := make([]plan.Descriptor, len(files))
	for i, file := range files {
		name := file.Name
		number, listed := next[name]
		if !listed || taken[number] {
			return nil, fmt.Errorf("%s has no place for a %q descriptor", j.Policy, name)
		}
		placed[i], next[name], taken[number] = plan.Descriptor{Name: name, Number: number}, number+1, true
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
