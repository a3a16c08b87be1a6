package main

import "quoll/schemas/plan"

// stdinOf returns the descriptor that a policy names "stdin", or else null.
func stdinOf(descriptors []plan.Descriptor, null int) int {
	for _, d := range descriptors {
		if d.Name == "stdin" {
			return int(d.Number)
		}
	}
	return null
}
