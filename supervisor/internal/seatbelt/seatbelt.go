// Package seatbelt builds the command that runs a program under its macOS profile.
package seatbelt

import (
	"fmt"
	"slices"

	"quoll/schemas/plan"
)

// Command adds to the profile a rule for each descriptor that the policy lets the program open.
// Paths go in as parameters, so that no name can be read as a rule.
func Command(launch plan.Launch, pathOf func(fd int) (string, error)) ([]string, error) {
	program := append([]string{launch.Path}, launch.Args...)
	if launch.Jail.DenyList {
		return program, nil // A process takes one profile for good, so the supervisor can have none.
	} else if launch.Jail.Seatbelt == "" {
		return nil, fmt.Errorf("%s has no Seatbelt profile", launch.Jail.Policy)
	}
	profile, command := launch.Jail.Seatbelt, []string{"/usr/bin/sandbox-exec", "-D", "PROGRAM=" + launch.Path}
	for _, rule := range launch.Jail.Paths {
		for _, d := range launch.Descriptors {
			if d.Name != rule.Descriptor {
				continue
			}
			path, err := pathOf(int(d.Number))
			if err != nil {
				return nil, fmt.Errorf("finding its %s: %w", d.Name, err)
			}
			grant := map[bool]string{false: "readable", true: "writable"}[rule.Access == plan.Access_write]
			profile += fmt.Sprintf("(%s (param \"FD%d\"))\n", grant, d.Number)
			command = append(command, "-D", fmt.Sprintf("FD%d=%s", d.Number, path))
		}
	}
	return slices.Concat(command, []string{"-p", profile}, program), nil
}
