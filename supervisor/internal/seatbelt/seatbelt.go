// Package seatbelt builds the command that runs a program under its macOS profile. It trusts no path to be
// free of the profile's syntax.
package seatbelt

import (
	"fmt"
	"slices"

	"quoll/schemas/plan"
)

// Command returns the arguments of sandbox-exec for a launch. It adds to the profile a rule for each descriptor
// that the policy lets the program open. Paths go in as parameters, so that no name can be read as a rule.
func Command(launch plan.Launch, pathOf func(fd int) (string, error)) ([]string, error) {
	program := append([]string{launch.Path}, launch.Args...)
	if launch.Jail.DenyList {
		return program, nil // Children cannot change an inherited profile, so the supervisor can have none.
	}
	profile := launch.Jail.Seatbelt
	if profile == "" {
		return nil, fmt.Errorf("%s has no Seatbelt profile", launch.Jail.Policy)
	}
	command := []string{"/usr/bin/sandbox-exec", "-D", "PROGRAM=" + launch.Path}
	for _, rule := range launch.Jail.Paths {
		grant := "readable"
		if rule.Access == plan.Access_write {
			grant = "writable"
		}
		for _, descriptor := range launch.Descriptors {
			if descriptor.Name != rule.Descriptor {
				continue
			}
			path, err := pathOf(int(descriptor.Number))
			if err != nil {
				return nil, fmt.Errorf("finding its %s: %w", descriptor.Name, err)
			}
			profile += fmt.Sprintf("(%s (param \"FD%d\"))\n", grant, descriptor.Number)
			command = append(command, "-D", fmt.Sprintf("FD%d=%s", descriptor.Number, path))
		}
	}
	return slices.Concat(command, []string{"-p", profile}, program), nil
}
