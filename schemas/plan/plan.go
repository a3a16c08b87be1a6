// Package plan has the messages of plan.capnp, which explains their fields, as plain structs.
package plan

import (
	"fmt"
)

// MaxMessage bounds every message here. A Plan holds a CA bundle and a command line.
const MaxMessage = 16 << 20

// The roles of a VM's processes.
const (
	Supervisor = "supervisor"
	Vmmd       = "vmmd"
	Hypervisor = "hypervisor"
	Netd       = "netd"
	Fsd        = "fsd"
	Credd      = "credd"
)

// Roles lists them all.
var Roles = []string{Supervisor, Vmmd, Hypervisor, Netd, Fsd, Credd}

// Place numbers the files as the policy says, and refuses any that it does not list.
func (j Jail) Place(files []File) ([]Descriptor, error) {
	next := map[string]int32{}
	for _, d := range j.Descriptors {
		next[d.Name] = d.Number
	}
	taken := map[int32]bool{}
	placed := make([]Descriptor, len(files))
	for i, file := range files {
		name := file.Name
		number, listed := next[name]
		if !listed || taken[number] {
			return nil, fmt.Errorf("%s has no place for a %q descriptor", j.Policy, name)
		}
		placed[i], next[name], taken[number] = Descriptor{name, number}, number+1, true
	}
	return placed, nil
}

// Arguments tells a program of ours where its descriptors are, in the form that link.Inherited reads.
func Arguments(descriptors []Descriptor) []string {
	args := make([]string, len(descriptors))
	for i, d := range descriptors {
		args[i] = fmt.Sprintf("%s=%d", d.Name, d.Number)
	}
	return args
}
